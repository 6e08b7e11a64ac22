//! One item of a `select`: an expression or an aggregate, and its name.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{self, Expr as Sql, SelectItem};

use super::{Expr, Scope, bind};
use crate::aggregate::{Accumulator, Function};
use crate::value::Type;

/// A column of a `select`.
pub struct Selected {
    pub name: String,
    pub of: Type,
    pub aggregate: Option<(&'static Function, Accumulator)>,
    /// The expression, or the aggregate's arguments. Every aggregate skips a null first argument.
    pub arguments: Vec<Expr>,
}

impl Selected {
    fn plain(name: String, expr: Expr) -> Self {
        Self { name, of: expr.of, aggregate: None, arguments: vec![expr] }
    }
}

impl Scope {
    /// The expression that is just this column.
    pub fn column(&self, index: usize) -> Expr {
        let name = ast::Ident::new(&self.columns[index].0);
        self.bind(&Sql::Identifier(name)).expect("the column is declared")
    }

    /// Every declared column, which leaves out `_time`.
    pub fn select_all(&self) -> Vec<Selected> {
        (0..self.columns.len() - 1).map(|at| Selected::plain(self.columns[at].0.clone(), self.column(at))).collect()
    }

    /// Compiles one item, which is one column unless it is `*`.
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
        let call = if let Sql::Function(call) = &tree { Some(call) } else { None };
        let Some((function, call)) = call.and_then(|call| Function::in_sql(&call.name.to_string())).zip(call) else {
            return Ok(vec![Selected::plain(name, self.bind(&tree)?)]);
        };
        let arguments = self.aggregate_arguments(function, call)?;
        let of = arguments[0].of;
        let (accumulator, of) = function.accumulator.bind(of).map_err(|need| format!("{need}, not {of}"))?;
        Ok(vec![Selected { name, of, aggregate: Some((function, accumulator)), arguments }])
    }

    fn aggregate_arguments(&self, function: &Function, call: &ast::Function) -> Result<Vec<Expr>, String> {
        let bare = ast::Function { filter: None, ..call.clone() };
        let mut arguments: Vec<Sql> = match bare.to_string().eq_ignore_ascii_case("count(*)") {
            true => vec![Sql::value(ast::Value::Boolean(true))],
            false => bind::plain_call(&bare)?.1.into_iter().cloned().collect(),
        };
        if arguments.len() != function.arity {
            let wanted = if function.arity == 1 { "one argument" } else { "two arguments" };
            return Err(format!("{} takes {wanted}", function.sql.unwrap_or_default()));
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
