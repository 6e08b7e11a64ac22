//! SQL text to a syntax tree, in which a declared column's name is never taken for a keyword.

use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::Scope;

const MAX_SQL_BYTES: usize = 64 << 10;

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
        let whole = || {
            let mut tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location()?;
            tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
            self.mark_columns(&mut tokens);
            let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens);
            let parsed = parse(&mut parser)?;
            parser.expect_token(&Token::EOF).map(|_| parsed)
        };
        whole().map_err(|error| error.to_string())
    }

    /// The parser gives hundreds of words a meaning, among them `user`, `interval` and `current_date`.
    fn mark_columns(&self, tokens: &mut [TokenWithSpan]) {
        let mut names_a_type = false;
        for at in 0..tokens.len() {
            let next = tokens.get(at + 1).map(|next| &next.token);
            let starts_call_or_literal = matches!(next, Some(Token::LParen | Token::SingleQuotedString(_)));
            let Token::Word(word) = &mut tokens[at].token else {
                names_a_type = tokens[at].token == Token::DoubleColon;
                continue;
            };
            let is_grammar = names_a_type || starts_call_or_literal || RESERVED.contains(&word.keyword);
            names_a_type = word.keyword == Keyword::AS;
            if !is_grammar && self.columns.iter().any(|(name, _)| name.eq_ignore_ascii_case(&word.value)) {
                word.keyword = Keyword::NoKeyword;
            }
        }
    }
}
