//! SQL text to a syntax tree, in which a declared column's name is never taken for a keyword.

use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::Scope;
use super::functions::Unit;

const MAX_SQL_BYTES: usize = 64 << 10;

/// A chain of operators is parsed in a loop, into a tree that is as deep, and is printed and dropped by recursion.
const MAX_TOKENS_OUTSIDE_LISTS: usize = 4000;

/// The grammar needs these, so a column of such a name takes double quotes.
pub const RESERVED: [Keyword; 21] = {
    use Keyword::*;
    [
        AND, AS, BETWEEN, CASE, DISTINCT, ELSE, END, ESCAPE, FALSE, FROM, ILIKE, IN, IS, LIKE, NOT, NULL, OR, THEN,
        TRUE, WHEN, WHERE,
    ]
};

impl Scope {
    pub(super) fn parse_whole<T>(
        &self,
        sql: &str,
        parse: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError>,
    ) -> Result<T, String> {
        if sql.len() > MAX_SQL_BYTES {
            return Err(format!("an expression may have at most {MAX_SQL_BYTES} bytes"));
        }
        let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location();
        let mut tokens = tokens.map_err(|error| ParserError::from(error).to_string())?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        let is_outside_lists = |pair: &&[TokenWithSpan]| pair.iter().all(|token| token.token != Token::Comma);
        if tokens.windows(2).filter(is_outside_lists).count() >= MAX_TOKENS_OUTSIDE_LISTS {
            return Err(format!(
                "an expression may have at most {MAX_TOKENS_OUTSIDE_LISTS} words and signs outside lists"
            ));
        }
        self.mark_columns(&mut tokens);
        let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens);
        let parsed = parse(&mut parser).and_then(|parsed| parser.expect_token(&Token::EOF).map(|_| parsed));
        parsed.map_err(|error| error.to_string())
    }

    /// The parser gives hundreds of words a meaning, among them `user`, `interval` and `current_date`.
    fn mark_columns(&self, tokens: &mut [TokenWithSpan]) {
        let mut names_a_type = false;
        for at in 0..tokens.len() {
            let next = tokens.get(at + 1).map(|next| &next.token);
            let starts_call_or_literal =
                matches!(next, Some(Token::LParen | Token::SingleQuotedString(_) | Token::Number(..)));
            let follows_amount = at > 0
                && matches!(tokens[at - 1].token, Token::RParen | Token::SingleQuotedString(_) | Token::Number(..));
            let Token::Word(word) = &mut tokens[at].token else {
                names_a_type = tokens[at].token == Token::DoubleColon;
                continue;
            };
            let is_unit = follows_amount && word.value.parse::<Unit>().is_ok();
            let is_grammar = names_a_type || is_unit || starts_call_or_literal || RESERVED.contains(&word.keyword);
            names_a_type = word.keyword == Keyword::AS;
            if !is_grammar && self.columns.iter().any(|(name, _)| name.eq_ignore_ascii_case(&word.value)) {
                word.keyword = Keyword::NoKeyword;
            }
        }
    }
}
