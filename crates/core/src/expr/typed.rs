//! A part of an expression with its type, and its conversion to others.

use super::Node;
use super::cast::{Cast, common_type};
use crate::calendar::Calendar;
use crate::value::{Type, Value};

pub struct Typed {
    pub node: Node,
    /// `None` for NULL, which fits every type.
    pub of: Option<Type>,
}

pub type Bound = Result<Typed, String>;

pub fn typed(node: Node, of: Type) -> Bound {
    Ok(Typed { node, of: Some(of) })
}

impl Typed {
    pub fn integer(number: i64) -> Self {
        Self { node: Node::Literal(Value::Int(number)), of: Some(Type::Int) }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self { node: Node::Literal(Value::text(text)), of: Some(Type::Text) }
    }

    /// What stands between the quotes, if it is quoted text.
    pub fn as_quoted(&self) -> Option<&str> {
        if let Node::Literal(Value::Text(text)) = &self.node { Some(text) } else { None }
    }

    /// Its type where a date or a time is expected, which quoted text then is.
    pub fn type_as_time(&self) -> Option<Type> {
        self.as_quoted().map(|text| if text.len() > 10 { Type::Timestamp } else { Type::Date }).or(self.of)
    }

    pub fn cast(self, to: Type, calendar: Calendar) -> Bound {
        let Some(from) = self.of.filter(|from| *from != to) else { return typed(self.node, to) };
        let cast = Cast::new(from, to, calendar)?;
        match self.node {
            Node::Literal(value) => typed(Node::Literal(cast.apply(value)?), to),
            node => typed(Node::Cast(Box::new(node), cast), to),
        }
    }

    pub fn try_cast(self, to: Type, calendar: Calendar) -> Bound {
        let Some(from) = self.of.filter(|from| *from != to) else { return typed(self.node, to) };
        typed(Node::TryCast(Box::new(self.node), Cast::new(from, to, calendar)?), to)
    }
}

/// Gives the operands one type. Quoted text takes that of a date or time beside it.
pub fn unify(operands: Vec<Typed>, calendar: Calendar) -> Result<(Vec<Node>, Option<Type>), String> {
    let has_time = operands.iter().any(|operand| operand.of.is_some_and(Type::is_time));
    let mut common: Option<Type> = None;
    for of in operands.iter().filter_map(|operand| if has_time { operand.type_as_time() } else { operand.of }) {
        let so_far = common.unwrap_or(of);
        common = Some(common_type(so_far, of).ok_or_else(|| format!("{so_far} and {of} do not go together"))?);
    }
    let convert = |operand: Typed| match common {
        Some(to) => operand.cast(to, calendar).map(|cast| cast.node),
        None => Ok(operand.node),
    };
    Ok((operands.into_iter().map(convert).collect::<Result<_, _>>()?, common))
}
