//! One item of a `select`: an expression or an aggregate, and its name.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{self, Expr as Sql, SelectItem};

use super::{Expr, RECORD_TIME, Scope, bind};
use crate::aggregate::{Call, Function};
use crate::value::Type;

/// A column of a `select`.
pub struct Selected {
    pub name: String,
    pub of: Type,
    pub aggregate: Option<Call>,
    /// The expression, or the aggregate's arguments. Every aggregate skips a null first argument.
    pub arguments: Vec<Expr>,
}

/// An aggregate within an expression.
pub(crate) struct Aggregated {
    pub sql: String,
    pub call: Call,
    pub arguments: Vec<Expr>,
    pub filter: Option<Expr>,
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
        let declared = self.columns.iter().enumerate().filter(|(_, (name, _))| name != RECORD_TIME);
        declared.map(|(at, (name, _))| Selected::plain(name.clone(), self.column(at))).collect()
    }

    /// Whether the item is `*`.
    pub fn is_wildcard(sql: &str) -> bool {
        sql.trim() == "*"
    }

    /// Compiles an item that is neither `*` nor an aggregate, and gives its name too.
    pub fn select_value(&self, sql: &str) -> Result<(String, Expr), String> {
        match <[Selected; 1]>::try_from(self.select(sql)?) {
            Ok([Selected { name, aggregate: None, mut arguments, .. }]) => Ok((name, arguments.remove(0))),
            _ => Err("expected a value of one row; to aggregate events, add a metric".to_owned()),
        }
    }

    /// An item's tree and name; `None` for `*`.
    fn parse_item(&self, sql: &str) -> Result<Option<(Sql, String)>, String> {
        match self.parse_whole(sql, |parser| parser.parse_select_item())? {
            item @ SelectItem::Wildcard(_) if item.to_string() == "*" => Ok(None),
            SelectItem::ExprWithAlias { expr, alias } => Ok(Some((expr, alias.value))),
            SelectItem::UnnamedExpr(Sql::Identifier(name)) => {
                let declared = self.columns[self.find(&name.value)?].0.clone();
                Ok(Some((Sql::Identifier(name), declared)))
            }
            SelectItem::UnnamedExpr(_) => Err(format!("give the column a name: \"{sql} as NAME\"")),
            other => Err(format!("`{other}` is not supported")),
        }
    }

    /// Compiles one item, which is one column unless it is `*`.
    pub fn select(&self, sql: &str) -> Result<Vec<Selected>, String> {
        let Some((tree, name)) = self.parse_item(sql)? else { return Ok(self.select_all()) };
        let call = if let Sql::Function(call) = &tree { Some(call) } else { None };
        let Some((function, call)) = call.and_then(|call| Function::in_sql(&call.name.to_string())).zip(call) else {
            return Ok(vec![Selected::plain(name, self.bind(&tree)?)]);
        };
        let (call, arguments) = self.aggregate(function, call)?;
        Ok(vec![Selected { name, of: call.of, aggregate: Some(call), arguments }])
    }

    /// Compiles an item over this scope and over aggregates of the `rows`, whose results follow the scope's columns.
    pub(crate) fn select_over(&self, rows: &Self, sql: &str) -> Result<(String, Expr, Vec<Aggregated>), String> {
        let both = Self { columns: [&self.columns[..], &rows.columns].concat(), calendar: self.calendar };
        let (tree, name) = both.parse_item(sql)?.ok_or("expected a column to group by, or an aggregate")?;
        let mut all = Vec::new();
        let expr = self.bind_with(&tree, &mut |function, whole| {
            let (call, arguments) = rows.aggregate(function, &ast::Function { filter: None, ..whole.clone() })?;
            let filter = whole.filter.as_ref().map(|filter| rows.bind(filter)?.into_condition()).transpose()?;
            all.push(Aggregated { sql: whole.to_string(), call, arguments, filter });
            Ok((self.columns.len() + all.len() - 1, call.of))
        })?;
        Ok((name, expr, all))
    }

    fn aggregate(&self, function: &'static Function, call: &ast::Function) -> Result<(Call, Vec<Expr>), String> {
        let (function, call) = without_distinct(function, call)?;
        let mut arguments = self.aggregate_arguments(function, &call)?;
        let parameter = function.parameter.map_or(Ok(0.0), |parameter| {
            let given = arguments.pop().and_then(|last| last.as_literal()?.to_text(last.of)).unwrap_or_default();
            parameter.parse(&given).map_err(|why| format!("{why} as the last argument of {}", call.name))
        })?;
        let takes = arguments[0].of;
        Ok((Call::new(function, takes, parameter).map_err(|need| format!("{need}, not {takes}"))?, arguments))
    }

    fn aggregate_arguments(&self, function: &Function, call: &ast::Function) -> Result<Vec<Expr>, String> {
        let bare = ast::Function { filter: None, ..call.clone() };
        let mut arguments: Vec<Sql> = match bare.to_string().eq_ignore_ascii_case("count(*)") {
            true => vec![Sql::value(ast::Value::Boolean(true))],
            false => bind::plain_call(&bare)?.1.into_iter().cloned().collect(),
        };
        let arity = function.arity + usize::from(function.parameter.is_some());
        if arguments.len() != arity {
            let wanted = if arity == 1 { "one argument" } else { "two arguments" };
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

/// `count(distinct x)` is an aggregate of its own.
fn without_distinct(
    function: &'static Function,
    call: &ast::Function,
) -> Result<(&'static Function, ast::Function), String> {
    let mut bare = call.clone();
    let ast::FunctionArguments::List(list) = &mut bare.args else { return Ok((function, bare)) };
    if list.duplicate_treatment.take() != Some(ast::DuplicateTreatment::Distinct) {
        return Ok((function, bare));
    }
    let is_count = function.sql == Some("count") && list.to_string() != "*";
    let counting = Function::in_sql("count_distinct").filter(|_| is_count);
    Ok((counting.ok_or_else(|| format!("`{call}` is not supported; DISTINCT goes only in count(distinct x)"))?, bare))
}
