//! What an entry of the table says: which arguments a function takes, and how a call of it is made.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;

use crate::calendar::Calendar;
use crate::expr::Node;
use crate::expr::typed::{Bound, Typed, typed};
use crate::value::{Type, Value};

/// A function's value, or why it has none.
pub type Outcome = Result<Value<'static>, String>;

#[derive(Clone, Copy, PartialEq)]
pub enum Parameter {
    Any,
    Bool,
    Int,
    /// Any number, as a float.
    Float,
    /// Any number, in its own type.
    Number,
    Text,
    /// Text that the config spells out, so that it is read once and no record can choose it.
    Quoted,
    Date,
    /// A date or a timestamp.
    Time,
    List,
    Map,
    /// No parameter: those after it may be left out.
    Optional,
    /// No parameter: any number of arguments may follow.
    More,
}

impl Parameter {
    /// The type in which it takes the argument, if it does.
    fn admit(self, argument: &Typed) -> Option<Option<Type>> {
        let given = if matches!(self, Self::Date | Self::Time) { argument.type_as_time() } else { argument.of };
        let of = match (self, given) {
            (Self::Any | Self::More, of) => return Some(of),
            (Self::Bool, None | Some(Type::Bool)) => Type::Bool,
            (Self::Int, None | Some(Type::Int)) | (Self::Number, None) => Type::Int,
            (Self::Float, of) if of.is_none_or(Type::is_number) => Type::Float,
            (Self::Number, Some(of)) if of.is_number() => of,
            (Self::Text, None | Some(Type::Text)) => Type::Text,
            (Self::Quoted, _) if argument.as_quoted().is_some() => Type::Text,
            (Self::Date | Self::Time, None | Some(Type::Date)) => Type::Date,
            (Self::Time, Some(of @ Type::Timestamp))
            | (Self::List, Some(of @ Type::List(_)))
            | (Self::Map, Some(of @ Type::Map(_))) => of,
            _ => return None,
        };
        Some(Some(of))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Any => "any value",
            Self::Bool => "bool",
            Self::Int => "int64",
            Self::Float | Self::Number => "number",
            Self::Text => "string",
            Self::Quoted => "'quoted text'",
            Self::Date => "date",
            Self::Time => "date or timestamp",
            Self::List => "list",
            Self::Map => "map",
            Self::Optional | Self::More => "...",
        }
    }
}

pub struct Function {
    pub name: &'static str,
    parameters: &'static [Parameter],
    body: Body,
}

enum Body {
    Simple(Type, fn(Arguments<'_>) -> Outcome),
    Bitwise(Bitwise),
    Generic(fn(Call) -> Bound),
}

/// Of one or two integers, with a result for all of them. An argument that was left out is 0.
pub type Bitwise = fn(i64, i64) -> i64;

/// A function whose result is always `of`.
pub const fn simple(
    name: &'static str,
    parameters: &'static [Parameter],
    of: Type,
    apply: fn(Arguments<'_>) -> Outcome,
) -> Function {
    Function { name, parameters, body: Body::Simple(of, apply) }
}

/// A function that is also applied to whole columns.
pub const fn bitwise(name: &'static str, parameters: &'static [Parameter], apply: Bitwise) -> Function {
    Function { name, parameters, body: Body::Bitwise(apply) }
}

/// A function that first looks at its arguments' types, its quoted arguments or the time zone.
pub const fn generic(name: &'static str, parameters: &'static [Parameter], bind: fn(Call) -> Bound) -> Function {
    Function { name, parameters, body: Body::Generic(bind) }
}

impl Function {
    /// The parameter of each argument, for as many as it takes.
    fn places(&self) -> impl Iterator<Item = Parameter> {
        let times = |parameter| match parameter {
            Parameter::Optional => 0,
            Parameter::More => usize::MAX,
            _ => 1,
        };
        self.parameters.iter().flat_map(move |parameter| std::iter::repeat_n(*parameter, times(*parameter)))
    }

    fn required(&self) -> usize {
        self.parameters
            .iter()
            .take_while(|parameter| !matches!(parameter, Parameter::Optional | Parameter::More))
            .count()
    }

    pub fn takes(&self, arguments: &[Typed]) -> bool {
        let admitted = arguments.iter().zip(self.places()).filter_map(|(argument, place)| place.admit(argument));
        arguments.len() >= self.required() && admitted.count() == arguments.len()
    }

    /// Such as `(string, int64[, int64])`.
    pub fn usage(&self) -> String {
        let (required, others) = self.parameters.split_at(self.required());
        let others = others.iter().filter(|other| **other != Parameter::Optional);
        let others = others.map(|other| format!("[, {}]", other.name())).join("");
        format!("({}{others})", required.iter().map(|parameter| parameter.name()).join(", "))
    }

    /// For arguments that it [takes](Self::takes).
    pub fn bind(&self, arguments: Vec<Typed>, calendar: Calendar) -> Bound {
        let convert = |(argument, place): (Typed, Parameter)| match place.admit(&argument).flatten() {
            Some(to) => argument.cast(to, calendar),
            None => Ok(argument),
        };
        let call = Call { arguments: arguments.into_iter().zip(self.places()).map(convert).try_collect()?, calendar };
        match self.body {
            Body::Simple(of, apply) => call.gives(of, apply),
            Body::Bitwise(bitwise) => {
                let apply = Arc::new(move |x: Arguments<'_>| Ok(Value::Int(bitwise(x.int(0), x.int(1)))));
                call.with(Kernel { apply, takes_nulls: false, bitwise: Some(bitwise) }, Type::Int)
            }
            Body::Generic(bind) => bind(call),
        }
    }
}

/// A call that is being bound. Its arguments have the types of its parameters.
pub struct Call {
    pub arguments: Vec<Typed>,
    pub calendar: Calendar,
}

impl Call {
    pub fn type_of(&self, at: usize) -> Type {
        self.arguments[at].of.unwrap_or_default()
    }

    /// Takes a quoted argument out of those that are evaluated for each record. One that was left out is empty.
    pub fn take_quoted(&mut self, at: usize) -> String {
        let argument = (at < self.arguments.len()).then(|| self.arguments.remove(at));
        argument.as_ref().and_then(Typed::as_quoted).unwrap_or_default().to_owned()
    }

    /// Takes an integer out likewise. One that was left out is 0, and one that is no constant `None`.
    pub fn take_integer(&mut self, at: usize) -> Option<i64> {
        match (at < self.arguments.len()).then(|| self.arguments.remove(at).node) {
            Some(Node::Literal(Value::Int(number))) => Some(number),
            Some(_) => None,
            None => Some(0),
        }
    }

    pub fn cast_all(mut self, to: Type) -> Result<Self, String> {
        self.arguments = self.arguments.into_iter().map(|argument| argument.cast(to, self.calendar)).try_collect()?;
        Ok(self)
    }

    /// `apply` is given no null: the result is null then.
    pub fn gives(self, of: Type, apply: impl Fn(Arguments<'_>) -> Outcome + Send + Sync + 'static) -> Bound {
        self.with(Kernel { apply: Arc::new(apply), takes_nulls: false, bitwise: None }, of)
    }

    /// `apply` is given nulls too.
    pub fn always_gives(self, of: Type, apply: impl Fn(Arguments<'_>) -> Outcome + Send + Sync + 'static) -> Bound {
        self.with(Kernel { apply: Arc::new(apply), takes_nulls: true, bitwise: None }, of)
    }

    fn with(self, kernel: Kernel, of: Type) -> Bound {
        typed(Node::Call(kernel, self.arguments.into_iter().map(|argument| argument.node).collect()), of)
    }
}

/// What a bound call does for each record.
#[derive(Clone)]
pub struct Kernel {
    apply: Arc<dyn Fn(Arguments<'_>) -> Outcome + Send + Sync>,
    /// Otherwise a null argument gives null.
    pub takes_nulls: bool,
    pub bitwise: Option<Bitwise>,
}

impl Kernel {
    #[inline]
    pub fn apply(&self, values: &[Value<'_>]) -> Outcome {
        (self.apply)(Arguments(values))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Kernel")
    }
}

/// A call's values for one record. Binding has checked their types.
#[derive(Clone, Copy)]
pub struct Arguments<'a>(pub &'a [Value<'a>]);

impl<'a> Arguments<'a> {
    /// An integer, or a date's or a timestamp's number. One that was left out is 0.
    pub fn int(self, at: usize) -> i64 {
        match self.0.get(at) {
            Some(Value::Int(number)) => *number,
            Some(Value::Date(day)) => day.0.into(),
            Some(Value::Time(time)) => time.0,
            _ => 0,
        }
    }

    pub fn float(self, at: usize) -> f64 {
        if let Value::Float(number) = self.0[at] { number } else { 0.0 }
    }

    pub fn unscaled(self, at: usize) -> i128 {
        if let Value::Decimal(number) = self.0[at] { number } else { 0 }
    }

    /// Empty for null.
    pub fn text(self, at: usize) -> &'a str {
        if let Value::Text(text) = &self.0[at] { text } else { "" }
    }

    pub fn list(self, at: usize) -> &'a [Value<'static>] {
        if let Value::List(elements) = &self.0[at] { elements } else { &[] }
    }

    pub fn map(self, at: usize) -> &'a [(String, Value<'static>)] {
        if let Value::Map(entries) = &self.0[at] { entries } else { &[] }
    }
}
