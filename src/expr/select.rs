//! One item of a `select`: an expression or an aggregate, and its name.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{self, Expr as Sql, SelectItem};

use super::{Expr, Scope, bind};
use crate::value::Type;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AggregateFunction {
    Count,
    Sum,
    Min,
    Max,
    MinBy,
    MaxBy,
}

const AGGREGATES: [(&str, AggregateFunction); 6] = [
    ("count", AggregateFunction::Count),
    ("sum", AggregateFunction::Sum),
    ("min", AggregateFunction::Min),
    ("max", AggregateFunction::Max),
    ("min_by", AggregateFunction::MinBy),
    ("max_by", AggregateFunction::MaxBy),
];

impl AggregateFunction {
    pub(super) fn named(name: &str) -> Option<Self> {
        AGGREGATES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, function)| *function)
    }

    pub fn name(self) -> &'static str {
        AGGREGATES.iter().find(|(_, function)| *function == self).expect("all are listed").0
    }

    pub fn arity(self) -> usize {
        if matches!(self, Self::MinBy | Self::MaxBy) { 2 } else { 1 }
    }
}

pub struct Selected {
    pub name: String,
    pub of: Type,
    pub aggregate: Option<AggregateFunction>,
    /// The expression, or the aggregate's arguments. Every aggregate skips a null first argument.
    pub arguments: Vec<Expr>,
}

impl Scope {
    pub fn column(&self, index: usize) -> Expr {
        let name = ast::Ident::new(&self.columns[index].0);
        self.bind(&Sql::Identifier(name)).expect("the column is declared")
    }

    /// Every declared column, which leaves out `_time`.
    pub fn select_all(&self) -> Vec<Selected> {
        let item = |(index, (name, of)): (usize, &(String, Type))| Selected {
            name: name.clone(),
            of: *of,
            aggregate: None,
            arguments: vec![self.column(index)],
        };
        self.columns[..self.columns.len() - 1].iter().enumerate().map(item).collect()
    }

    pub fn select(&self, sql: &str) -> Result<Vec<Selected>, String> {
        let (tree, name) = match self.parse_whole(sql, |parser| parser.parse_select_item())? {
            item @ SelectItem::Wildcard(_) if item.to_string() == "*" => return Ok(self.select_all()),
            SelectItem::ExprWithAlias { expr, alias } => (expr, alias.value),
            SelectItem::UnnamedExpr(Sql::Identifier(name)) => {
                let declared = self.columns[self.find(&name.value)?].0.clone();
                (Sql::Identifier(name), declared)
            }
            SelectItem::UnnamedExpr(_) => return Err(format!("give the column a name: \"{sql} as NAME\"")),
            other => return Err(format!("`{other}` is not supported")),
        };
        let call = if let Sql::Function(call) = &tree {
            AggregateFunction::named(&call.name.to_string()).map(|function| (function, call))
        } else {
            None
        };
        let Some((function, call)) = call else {
            let expr = self.bind(&tree)?;
            return Ok(vec![Selected { name, of: expr.of, aggregate: None, arguments: vec![expr] }]);
        };
        let arguments = self.aggregate_arguments(function, call)?;
        let of = match (function, arguments[0].of) {
            (AggregateFunction::Count, _) => Type::Int,
            (AggregateFunction::Sum, Type::Decimal { scale, .. }) => Type::wide_decimal(scale),
            (AggregateFunction::Sum, of) if !of.is_number() => return Err(format!("sum needs a number, not {of}")),
            (_, of) => of,
        };
        Ok(vec![Selected { name, of, aggregate: Some(function), arguments }])
    }

    fn aggregate_arguments(&self, function: AggregateFunction, call: &ast::Function) -> Result<Vec<Expr>, String> {
        let bare = ast::Function { filter: None, ..call.clone() };
        let mut arguments: Vec<Sql> = match bare.to_string().eq_ignore_ascii_case("count(*)") {
            true => vec![Sql::value(ast::Value::Boolean(true))],
            false => bind::plain_call(&bare)?.1.into_iter().cloned().collect(),
        };
        if arguments.len() != function.arity() {
            return Err(format!(
                "{} takes {}",
                function.name(),
                if function.arity() == 1 { "one argument" } else { "two arguments" }
            ));
        }
        if let Some(condition) = &call.filter {
            arguments[0] = Sql::Case {
                case_token: AttachedToken::empty(),
                end_token: AttachedToken::empty(),
                operand: None,
                conditions: vec![ast::CaseWhen { condition: (**condition).clone(), result: arguments[0].clone() }],
                else_result: None,
            };
        }
        arguments.iter().map(|argument| self.bind(argument)).collect()
    }
}
