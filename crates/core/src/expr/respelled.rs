//! Tells whether two settings, as a checkpoint describes them, differ only in parentheses that change nothing.

use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

/// A part of a description, which is SQL or else any words.
#[derive(PartialEq)]
enum Piece {
    Sql(Box<ast::Expr>),
    Words(Vec<Token>),
}

/// Parentheses inside other forms stay, and so count as a difference.
fn drop_parentheses(expr: &mut ast::Expr) {
    use ast::Expr::*;
    while let Nested(inner) = expr {
        *expr = std::mem::replace(inner, ast::Expr::value(ast::Value::Null));
    }
    let operands: Vec<&mut ast::Expr> = match expr {
        BinaryOp { left, right, .. } | IsDistinctFrom(left, right) | IsNotDistinctFrom(left, right) => {
            vec![left, right]
        }
        Like { expr, pattern, .. } | ILike { expr, pattern, .. } => vec![expr, pattern],
        UnaryOp { expr, .. } | Cast { expr, .. } | IsNull(expr) | IsNotNull(expr) => vec![expr],
        Between { expr, low, high, .. } => vec![expr, low, high],
        InList { expr, list, .. } => list.iter_mut().chain([&mut **expr]).collect(),
        Case { operand, conditions, else_result, .. } => {
            let branches = conditions.iter_mut().flat_map(|when| [&mut when.condition, &mut when.result]);
            branches.chain(operand.as_deref_mut()).chain(else_result.as_deref_mut()).collect()
        }
        Function(ast::Function { args: FunctionArguments::List(list), .. }) => {
            let plain = |argument| {
                if let &mut FunctionArg::Unnamed(FunctionArgExpr::Expr(ref mut expr)) = argument {
                    Some(expr)
                } else {
                    None
                }
            };
            list.args.iter_mut().filter_map(plain).collect()
        }
        _ => Vec::new(),
    };
    operands.into_iter().for_each(drop_parentheses);
}

fn piece(tokens: &[Token]) -> Piece {
    // The parser would skip it, but in a description it is part of a name, as in `events--1`.
    let is_comment = |token: &Token| matches!(token, Token::Whitespace(_));
    let mut parser = Parser::new(&GenericDialect).with_tokens(tokens.to_vec());
    match parser.parse_expr() {
        Ok(mut expr) if parser.peek_token().token == Token::EOF && !tokens.iter().any(is_comment) => {
            drop_parentheses(&mut expr);
            Piece::Sql(expr.into())
        }
        _ => Piece::Words(tokens.to_vec()),
    }
}

/// Its pieces, and apart from them the name of a metric's array. `None` if it is not even made of SQL's words.
fn pieces(description: &str) -> Option<(Vec<Piece>, Vec<Token>)> {
    let mut tokens = Tokenizer::new(&GenericDialect, description).tokenize().ok()?;
    tokens.retain(|token| *token != Token::Whitespace(Whitespace::Space));
    let keyword =
        |at: usize| if let Some(Token::Word(word)) = tokens.get(at) { word.keyword } else { Keyword::NoKeyword };
    let (mut all, mut array, mut start, mut depth) = (Vec::new(), Vec::new(), 0, 0);
    for at in 0..=tokens.len() {
        let token = tokens.get(at);
        let is_joint =
            token == Some(&Token::Comma) || [Keyword::WHERE, Keyword::BY, Keyword::WITH].contains(&keyword(at));
        let starts_types = token == Some(&Token::LParen) && keyword(at + 1) == Keyword::OVER;
        if token.is_none() || (depth == 0 && (is_joint || starts_types)) {
            match &tokens[start..at] {
                [Token::Comma, name @ ..] if keyword(start + 1) == Keyword::IN => array = name.to_vec(),
                [joint, rest @ ..] if start > 0 && *joint != Token::LParen => {
                    all.extend([Piece::Words(vec![joint.clone()]), piece(rest)])
                }
                whole => all.push(piece(whole)),
            }
            start = at;
        }
        depth += i32::from(token == Some(&Token::LParen)) - i32::from(token == Some(&Token::RParen));
    }
    Some((all, array))
}

/// How two descriptions of one setting compare.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Likeness {
    Same,
    /// Of metrics that differ only in that name.
    OtherArray,
    Different,
}

/// When in doubt, they are different.
pub fn likeness(a: &str, b: &str) -> Likeness {
    match (a != b).then(|| pieces(a).zip(pieces(b))) {
        None => Likeness::Same,
        Some(Some((a, b))) if a == b => Likeness::Same,
        Some(Some((a, b))) if a.0 == b.0 => Likeness::OtherArray,
        _ => Likeness::Different,
    }
}

#[cfg(test)]
mod tests {
    use super::Likeness::*;

    #[test]
    fn only_parentheses_that_change_nothing_are_passed_over() {
        for (a, b, expected) in [
            ("a = 1 AND b = 2 (over a int64, b int64)", "((a = 1) AND (b = 2)) (over a int64, b int64)", Same),
            ("a = 1 (over a int64)", "(a = 1) (over a float64)", Different),
            ("a OR b AND c", "(a OR b) AND c", Different),
            (
                "sum(a * 2) by c where NOT b, in x (over a int64)",
                "sum((a) * 2) by (c) where NOT (b), in x (over a int64)",
                Same,
            ),
            ("sum(a - b - c), in x", "sum(a - (b - c)), in x", Different),
            ("count(*) where a, in x (over a bool)", "count(*) where (a), in y (over a bool)", OtherArray),
            ("count(*) where a", "count(*) by a", Different),
            ("last(a) where b = 'x, in y'", "last(a) where b = 'x, in z'", Different),
            ("b = 'x where (y) where z'", "b = 'x where y where z'", Different),
            ("events--1", "events--2", Different),
        ] {
            assert_eq!(super::likeness(a, b), expected, "{a} and {b}");
        }
    }
}
