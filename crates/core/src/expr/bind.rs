//! Checks a parsed expression against the declared columns, and makes every conversion explicit.
//! Only the forms listed here are accepted.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::collections::BTreeSet;

use itertools::Itertools;
use sqlparser::ast::{self, BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr as Sql, UnaryOperator};
use sqlparser::ast::{AccessExpr, CeilFloorKind, DateTimeField, Subscript};

use super::cast::common_type;
use super::typed::{Bound, Typed, typed, unify};
use super::{Expr, Node, Operator, Scope, functions, interval};
use crate::aggregate::Function;
use crate::value::{MAX_PRECISION, TimeFormat, Type, Value};

const MAX_DEPTH: usize = 100;

/// BETWEEN and CASE repeat their operand, so nesting them multiplies an expression's size.
const MAX_NODES: usize = 100_000;

fn boolean(node: Node, negated: bool) -> Bound {
    typed(if negated { Node::Not(Box::new(node)) } else { node }, Type::Bool)
}

fn pair(nodes: Vec<Node>) -> Box<[Node; 2]> {
    nodes.try_into().expect("two operands were bound")
}

impl Scope {
    pub(super) fn bind(&self, tree: &Sql) -> Result<Expr, String> {
        let refusal = "must be a whole item of an aggregate input's `select`, or be in a rollup's; a metric has `agg`";
        self.bind_with(tree, &mut |_, call| Err(format!("`{call}` {refusal}")))
    }

    pub(super) fn bind_with(&self, tree: &Sql, aggregate: OnAggregate<'_>) -> Result<Expr, String> {
        let mut binder = Binder { scope: self, aggregate, depth: 0, nodes: 0, columns: BTreeSet::new() };
        let Typed { node, of } = binder.bind(tree)?;
        let of = of.ok_or("a bare NULL has no type; write CAST(NULL AS type)")?;
        Ok(Expr { node, of, sql: tree.to_string(), columns: binder.columns })
    }
}

/// Gives the place in the record where an aggregate's result will be, and its type.
pub(super) type OnAggregate<'a> = &'a mut dyn FnMut(&'static Function, &ast::Function) -> Result<(usize, Type), String>;

pub(super) struct Binder<'a> {
    pub scope: &'a Scope,
    aggregate: OnAggregate<'a>,
    depth: usize,
    nodes: usize,
    columns: BTreeSet<usize>,
}

impl Binder<'_> {
    pub fn bind(&mut self, sql: &Sql) -> Bound {
        (self.depth, self.nodes) = (self.depth + 1, self.nodes + 1);
        if self.nodes > MAX_NODES {
            return Err(format!("the expression has more than {MAX_NODES} parts"));
        }
        if self.depth > MAX_DEPTH {
            return Err(format!("the expression nests deeper than {MAX_DEPTH}; IN (...) can replace a chain of ORs"));
        }
        let bound = self.bind_form(sql);
        self.depth -= 1;
        bound
    }

    fn bind_form(&mut self, sql: &Sql) -> Bound {
        let constant = |value| Sql::value(value);
        match sql {
            Sql::Nested(inner) | Sql::UnaryOp { op: UnaryOperator::Plus, expr: inner } => self.bind(inner),
            Sql::Identifier(name) => {
                let hint = if name.quote_style == Some('"') { " (text takes single quotes)" } else { "" };
                let column = self.scope.find(&name.value).map_err(|why| why + hint)?;
                self.columns.insert(column);
                typed(Node::Column(column), self.scope.columns[column].1)
            }
            Sql::Value(value) => self.literal(&value.value),
            Sql::TypedString(text) => {
                let literal = self.literal(&text.value.value)?;
                self.cast(literal, sql_type(&text.data_type)?)
            }
            Sql::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, format: None, .. } => {
                let inner = self.bind(expr)?;
                self.cast(inner, sql_type(data_type)?)
            }
            Sql::Cast { kind: CastKind::TryCast, expr, data_type, format: None, .. } => {
                self.bind(expr)?.try_cast(sql_type(data_type)?, self.scope.calendar)
            }
            Sql::UnaryOp { op: UnaryOperator::Not, expr } => boolean(self.expect(expr, Type::Bool)?, true),
            Sql::UnaryOp { op: UnaryOperator::Minus, expr } => {
                let operand = self.bind(expr)?;
                let is_constant = matches!(operand.node, Node::Literal(_));
                let Typed { node, of } = self.calculate(Operator::Subtract, Typed::integer(0), operand)?;
                Ok(Typed { node: if is_constant { Node::Literal(node.eval(&[])?.to_static()) } else { node }, of })
            }
            Sql::BinaryOp { op, .. } if is_bitwise(op) => self.bitwise(sql),
            Sql::BinaryOp { left, op, right } => self.binary(left, op, right),
            Sql::IsNull(inner) => self.same(inner, &constant(ast::Value::Null), false),
            Sql::IsNotNull(inner) => self.same(inner, &constant(ast::Value::Null), true),
            Sql::IsTrue(inner) => self.same(inner, &constant(ast::Value::Boolean(true)), false),
            Sql::IsNotTrue(inner) => self.same(inner, &constant(ast::Value::Boolean(true)), true),
            Sql::IsFalse(inner) => self.same(inner, &constant(ast::Value::Boolean(false)), false),
            Sql::IsNotFalse(inner) => self.same(inner, &constant(ast::Value::Boolean(false)), true),
            Sql::IsNotDistinctFrom(left, right) => self.same(left, right, false),
            Sql::IsDistinctFrom(left, right) => self.same(left, right, true),
            Sql::InList { expr, list, negated } => {
                let (mut nodes, _) = self.alike(std::iter::once(&**expr).chain(list))?;
                boolean(Node::In(Box::new(nodes.remove(0)), nodes), *negated)
            }
            Sql::Between { expr, negated, low, high } => {
                let bounds = [self.compare(expr, low, &[Equal, Greater])?, self.compare(expr, high, &[Less, Equal])?];
                boolean(Node::And(Box::new(bounds)), *negated)
            }
            Sql::Like { negated, any: false, expr, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr, pattern, escape_char } => {
                let ignores_case = matches!(sql, Sql::ILike { .. });
                let regex = like_regex(pattern, escape_char.as_ref(), ignores_case)?;
                let text = Typed { node: self.expect(expr, Type::Text)?, of: Some(Type::Text) };
                let text = if ignores_case { self.apply("lower", vec![text])?.node } else { text.node };
                boolean(Node::Like(Box::new(text), regex), *negated)
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                let null = constant(ast::Value::Null);
                let results =
                    conditions.iter().map(|when| &when.result).chain([else_result.as_deref().unwrap_or(&null)]);
                let (mut results, of) = self.alike(results)?;
                let otherwise = results.pop().expect("ELSE was added");
                let mut branches = Vec::new();
                for (when, result) in conditions.iter().zip(results) {
                    let test = match operand {
                        Some(operand) => self.compare(operand, &when.condition, &[Equal])?,
                        None => self.expect(&when.condition, Type::Bool)?,
                    };
                    branches.push([test, result]);
                }
                Ok(Typed { node: Node::Case(branches, Box::new(otherwise)), of })
            }
            Sql::Trim { expr, trim_where: None, trim_what: None, trim_characters: None } => {
                self.call("trim", [&**expr])
            }
            Sql::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.call("floor", [&**expr])
            }
            Sql::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.call("ceil", [&**expr])
            }
            Sql::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                self.call("substr", [&**expr, from].into_iter().chain(substring_for.as_deref()))
            }
            Sql::Extract { field, expr, .. } => {
                let arguments = vec![Typed::text(field.to_string().trim_matches('\'')), self.bind(expr)?];
                self.apply("extract", arguments)
            }
            Sql::CompoundFieldAccess { root, access_chain } => self.deeper(access_chain.len(), |binder| {
                access_chain.iter().try_fold(binder.bind(root)?, |whole, access| binder.subscript(whole, access, sql))
            }),
            Sql::Interval(_) => Err(format!("`{sql}` can only be added to, or taken from, a date or a timestamp")),
            Sql::Function(call) => {
                if let Some(function) = Function::in_sql(&call.name.to_string()) {
                    return (self.aggregate)(function, call).and_then(|(place, of)| typed(Node::Column(place), of));
                }
                let (name, arguments) = plain_call(call)?;
                functions::require(&name)?;
                self.call(&name, arguments)
            }
            _ => Err(format!("`{sql}` is not supported")),
        }
    }

    fn literal(&self, value: &ast::Value) -> Bound {
        let (text, of) = match value {
            ast::Value::Null => return Ok(Typed { node: Node::Literal(Value::Null), of: None }),
            ast::Value::Boolean(value) => return typed(Node::Literal(Value::Bool(*value)), Type::Bool),
            ast::Value::SingleQuotedString(text) => (text, Type::Text),
            ast::Value::Number(text, _) if text.parse::<i64>().is_ok() => (text, Type::Int),
            ast::Value::Number(text, _) if text.contains(['e', 'E']) => (text, Type::Float),
            ast::Value::Number(text, _) => {
                let places = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                (text, Type::wide_decimal(places.min(MAX_PRECISION.into()) as u8))
            }
            _ => return Err(format!("`{value}` is not supported")),
        };
        typed(Node::Literal(of.parse(text.clone().into(), &TimeFormat::Iso, &self.scope.calendar)?), of)
    }

    fn cast(&self, inner: Typed, to: Type) -> Bound {
        inner.cast(to, self.scope.calendar)
    }

    fn expect(&mut self, sql: &Sql, wanted: Type) -> Result<Node, String> {
        match self.bind(sql)? {
            Typed { of: Some(of), .. } if of != wanted => Err(format!("`{sql}` is of type {of}, not {wanted}")),
            bound => Ok(bound.node),
        }
    }

    /// Binds operands that must have one type.
    fn alike<'s>(&mut self, operands: impl IntoIterator<Item = &'s Sql>) -> Result<(Vec<Node>, Option<Type>), String> {
        let bound = operands.into_iter().map(|sql| self.bind(sql)).collect::<Result<_, _>>()?;
        unify(bound, self.scope.calendar)
    }

    fn same(&mut self, left: &Sql, right: &Sql, negated: bool) -> Bound {
        // sqlparser takes all that follows IS DISTINCT FROM as its operand, which SQL does not.
        if matches!(right, Sql::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. }) {
            return Err("before AND or OR, put `a IS DISTINCT FROM b` in parentheses".to_owned());
        }
        boolean(Node::Same(pair(self.alike([left, right])?.0)), negated)
    }

    fn compare(&mut self, left: &Sql, right: &Sql, wanted: &'static [Ordering]) -> Result<Node, String> {
        let bound = vec![self.bind(left)?, self.bind(right)?];
        let (nodes, _) = unify(bound, self.scope.calendar).map_err(|why| format!("`{left}` and `{right}`: {why}"))?;
        Ok(match (&nodes[..], wanted) {
            ([Node::Column(column), Node::Literal(Value::Text(text))], [Equal]) => {
                Node::TextIs(*column, text.to_string())
            }
            _ => Node::Compare(pair(nodes), wanted),
        })
    }

    fn binary(&mut self, left: &Sql, operator: &BinaryOperator, right: &Sql) -> Bound {
        let wanted: &[Ordering] = match operator {
            BinaryOperator::Eq => &[Equal],
            BinaryOperator::NotEq => &[Less, Greater],
            BinaryOperator::Lt => &[Less],
            BinaryOperator::LtEq => &[Less, Equal],
            BinaryOperator::Gt => &[Greater],
            BinaryOperator::GtEq => &[Equal, Greater],
            BinaryOperator::And | BinaryOperator::Or => {
                let both = Box::new([self.expect(left, Type::Bool)?, self.expect(right, Type::Bool)?]);
                return boolean(if *operator == BinaryOperator::And { Node::And(both) } else { Node::Or(both) }, false);
            }
            BinaryOperator::StringConcat => return self.call("||", [left, right]),
            BinaryOperator::Plus => return self.arithmetic(Operator::Add, left, right),
            BinaryOperator::Minus => return self.arithmetic(Operator::Subtract, left, right),
            BinaryOperator::Multiply => return self.arithmetic(Operator::Multiply, left, right),
            BinaryOperator::Divide => return self.arithmetic(Operator::Divide, left, right),
            BinaryOperator::Modulo => return self.arithmetic(Operator::Remainder, left, right),
            _ => return Err(format!("the operator {operator} is not supported")),
        };
        boolean(self.compare(left, right, wanted)?, false)
    }

    fn arithmetic(&mut self, operator: Operator, left: &Sql, right: &Sql) -> Bound {
        let sign = match operator {
            Operator::Add => Some("+"),
            Operator::Subtract => Some("-"),
            _ => None,
        };
        match (sign, interval::is_one(left), interval::is_one(right)) {
            (Some(sign), false, true) => return self.shift(left, sign, right),
            (Some("+"), true, false) => return self.shift(right, "+", left),
            _ => {}
        }
        let (left, right) = (self.bind(left)?, self.bind(right)?);
        match sign.filter(|_| [left.of, right.of].iter().flatten().any(|of| of.is_time())) {
            Some(sign) => self.apply(sign, vec![left, right]).map_err(|_| {
                "a date takes + or - a number of days, or - a date; for a timestamp, use INTERVAL or date_diff".into()
            }),
            None => self.calculate(operator, left, right),
        }
    }

    pub fn calculate(&self, operator: Operator, left: Typed, right: Typed) -> Bound {
        let (a, b) = (left.of.unwrap_or(Type::Int), right.of.unwrap_or(Type::Int));
        let common = common_type(a, b).filter(|of| of.is_number());
        let common = common.ok_or_else(|| format!("arithmetic needs numbers, not {a} and {b}"))?;
        let [left_as, right_as, result] = match (operator, common) {
            (Operator::Divide, _) => [Type::Float; 3],
            (Operator::Multiply, Type::Decimal { .. }) if a.scale() + b.scale() > MAX_PRECISION => {
                return Err(format!("the product has more than {MAX_PRECISION} decimal places"));
            }
            (Operator::Multiply, Type::Decimal { .. }) => {
                [a.scale(), b.scale(), a.scale() + b.scale()].map(Type::wide_decimal)
            }
            (_, Type::Decimal { scale, .. }) => [common, common, Type::wide_decimal(scale)],
            _ => [common; 3],
        };
        let operands = [self.cast(left, left_as)?.node, self.cast(right, right_as)?.node];
        typed(Node::Arithmetic(operator, Box::new(operands)), result)
    }

    /// From left to right, since DuckDB ranks `&`, `|`, `<<` and `>>` alike and the parser does not.
    fn bitwise(&mut self, chain: &Sql) -> Bound {
        let (mut waiting, mut operands) = (vec![(None, chain)], Vec::new());
        while let Some((before, sql)) = waiting.pop() {
            match sql {
                Sql::BinaryOp { left, op, right } if is_bitwise(op) => {
                    waiting.extend([(Some(op), &**right), (before, &**left)]);
                }
                operand => operands.push((before, operand)),
            }
        }
        self.deeper(operands.len() - 1, |binder| {
            let mut others = operands.iter().filter_map(|(before, operand)| Some(((*before)?, operand)));
            others.try_fold(binder.bind(operands[0].1)?, |left, (operator, right)| {
                let right = binder.bind(right)?;
                binder.apply(&operator.to_string(), vec![left, right])
            })
        })
    }

    /// For a chain that is bound in a loop, and evaluated by recursion.
    fn deeper(&mut self, links: usize, bind: impl FnOnce(&mut Self) -> Bound) -> Bound {
        self.depth += links;
        let bound = bind(self);
        self.depth -= links;
        bound
    }

    fn subscript(&mut self, whole: Typed, access: &AccessExpr, sql: &Sql) -> Bound {
        let mut bound = |end: &Option<Sql>, open| end.as_ref().map_or(Ok(Typed::integer(open)), |end| self.bind(end));
        let (name, arguments) = match access {
            AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }) => {
                ("[:]", vec![whole, bound(lower_bound, 1)?, bound(upper_bound, -1)?])
            }
            AccessExpr::Subscript(Subscript::Index { index }) => ("[]", vec![whole, self.bind(index)?]),
            _ => return Err(format!("`{sql}` is not supported")),
        };
        self.apply(name, arguments)
    }

    fn call<'s>(&mut self, name: &str, arguments: impl IntoIterator<Item = &'s Sql>) -> Bound {
        let arguments = arguments.into_iter().map(|sql| self.bind(sql)).collect::<Result<_, _>>()?;
        self.apply(name, arguments)
    }

    pub fn apply(&self, name: &str, arguments: Vec<Typed>) -> Bound {
        functions::bind(name, arguments, self.scope.calendar)
    }
}

fn is_bitwise(operator: &BinaryOperator) -> bool {
    use BinaryOperator::{BitwiseAnd, BitwiseOr, PGBitwiseShiftLeft, PGBitwiseShiftRight};
    matches!(operator, BitwiseAnd | BitwiseOr | PGBitwiseShiftLeft | PGBitwiseShiftRight)
}

/// The lower-case name and the arguments of a call with no DISTINCT, FILTER, OVER or the like.
pub fn plain_call(call: &ast::Function) -> Result<(String, Vec<&Sql>), String> {
    let unsupported = || format!("`{call}` is not supported");
    let ast::FunctionArguments::List(list) = &call.args else { return Err(unsupported()) };
    let arguments = list.args.iter().map(|argument| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(sql)) => Some(sql),
        _ => None,
    });
    let arguments: Vec<&Sql> = arguments.collect::<Option<_>>().ok_or_else(unsupported)?;
    // Comparing the text catches every decoration, also those that a later sqlparser learns.
    let bare = format!("{}({})", call.name, arguments.iter().join(", "));
    if bare == call.to_string() { Ok((call.name.to_string().to_lowercase(), arguments)) } else { Err(unsupported()) }
}

fn sql_type(name: &DataType) -> Result<Type, String> {
    if let DataType::Decimal(digits) | DataType::Numeric(digits) = name {
        return match digits {
            ExactNumberInfo::None => Err("a decimal needs its precision and scale, such as decimal(10,2)".to_owned()),
            digits => format!("decimal{digits}").parse(),
        };
    }
    match name.to_string().to_lowercase().as_str() {
        "boolean" => Ok(Type::Bool),
        "int" | "integer" | "bigint" => Ok(Type::Int),
        "float" | "double" | "double precision" => Ok(Type::Float),
        "timestamptz" | "timestamp with time zone" => Ok(Type::Timestamp),
        "text" | "varchar" => Ok(Type::Text),
        other => other.parse(),
    }
}

fn like_regex(pattern: &Sql, escape: Option<&ast::ValueWithSpan>, lower: bool) -> Result<regex_lite::Regex, String> {
    let text = |value: &ast::ValueWithSpan| value.value.clone().into_string();
    let pattern = if let Sql::Value(value) = pattern { text(value) } else { None };
    let pattern = pattern.ok_or("LIKE needs a pattern in single quotes")?;
    let escape = escape.and_then(text).and_then(|escape| escape.chars().next());
    let mut regex = String::from("(?s)^");
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let literal = match character {
            _ if Some(character) == escape => {
                characters.next().ok_or("the LIKE pattern ends in its escape character")?
            }
            '%' | '_' => {
                regex += if character == '%' { ".*" } else { "." };
                continue;
            }
            _ => character,
        };
        regex += &regex_lite::escape(&if lower { literal.to_lowercase().to_string() } else { literal.to_string() });
    }
    regex_lite::Regex::new(&(regex + "$")).map_err(|error| error.to_string())
}
