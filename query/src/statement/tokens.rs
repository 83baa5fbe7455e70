//! What can be told from a statement's tokens alone.

use std::fmt::Write;

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

use super::at;
use crate::{Error, Result};

const MAX_TEXT_BYTES: usize = 1 << 20;
/// Words and operators. The values and commas of a long `IN` list do not count.
const MAX_TERMS: usize = 20_000;
const MAX_VALUES: usize = 50_000;
const MAX_LITERAL_BYTES: usize = 64 << 10;
const MAX_BRACKETS: usize = 40;
/// The parser recurses for each of these with no limit of its own.
pub const MAX_JOINS: usize = 64;
const MAX_TYPE_PARTS: usize = 64;
/// A name is repeated in the names of all that is computed from it.
const MAX_WORD_BYTES: usize = 1024;

/// The tokenizer ends a comment only at LF, so in text whose lines end with CR it would take the rest for comment.
fn hides_a_line(token: &Token) -> bool {
    matches!(token, Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) if comment.trim_end().contains('\r'))
}

/// The tokens of `sql`, if it is within the limits.
pub fn read(sql: &str) -> Result<Vec<TokenWithSpan>> {
    if sql.len() > MAX_TEXT_BYTES {
        return Err(Error::invalid(format!("the statement is over {MAX_TEXT_BYTES} bytes")));
    }
    let sql = sql.strip_prefix('\u{feff}').unwrap_or(sql);
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().map_err(Error::invalid)?;
    if tokens.iter().any(|token| hides_a_line(&token.token)) {
        return read(&sql.replace("\r\n", "\n").replace('\r', "\n"));
    }
    let (mut terms, mut values, mut brackets, mut joins, mut type_parts) = (0, 0, 0_usize, 0, 0);
    let mut previous = &Token::EOF;
    for TokenWithSpan { token, span } in significant(&tokens) {
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => brackets += 1,
            Token::RParen | Token::RBracket | Token::RBrace => brackets = brackets.saturating_sub(1),
            Token::Comma => {}
            Token::Number(..) | Token::SingleQuotedString(_) => values += 1,
            _ => terms += 1,
        }
        joins += usize::from(keyword(token) == Keyword::JOIN);
        type_parts += usize::from(match (keyword(previous), token) {
            (Keyword::ARRAY | Keyword::STRUCT | Keyword::MAP, Token::Lt) => true,
            (Keyword::INTERVAL, _) => keyword(token) == Keyword::INTERVAL,
            _ => matches!((previous, token), (Token::RBracket, Token::LBracket)),
        });
        let (word, literal) = match token {
            Token::Word(word) => (word.value.len(), 0),
            Token::Number(digits, _) => (digits.len(), 0),
            Token::SingleQuotedString(text) => (0, text.len()),
            // Only the rarer kinds of literal can be long.
            _ if span.start.line == span.end.line && span.end.column - span.start.column < 100 => (0, 0),
            _ => (0, token.to_string().len()),
        };
        let limits = [
            (terms, MAX_TERMS, "words and operators"),
            (values, MAX_VALUES, "values"),
            (brackets, MAX_BRACKETS, "brackets nested in each other"),
            (joins, MAX_JOINS, "joins"),
            (type_parts, MAX_TYPE_PARTS, "nested types and subscripts"),
            (word, MAX_WORD_BYTES, "bytes in a name or a number"),
            (literal, MAX_LITERAL_BYTES, "bytes in a literal"),
        ];
        if let Some((_, limit, what)) = limits.iter().find(|(count, limit, _)| count > limit) {
            return Err(Error::invalid(format!("the statement has more than {limit} {what}{}", at(*span))));
        }
        previous = token;
    }
    Ok(tokens)
}

/// Refuses all that does not start as a query does, so that no other kind of statement is even parsed.
pub fn check_is_one_query(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut rest = significant(tokens).skip_while(|next| next.token == Token::SemiColon).peekable();
    let mut skip = |wanted| rest.next_if(|next| keyword(&next.token) == wanted).is_some();
    if skip(Keyword::EXPLAIN) {
        skip(Keyword::ANALYZE);
        skip(Keyword::VERBOSE);
        if skip(Keyword::FORMAT) {
            rest.next();
        }
    }
    let Some(TokenWithSpan { token, span }) = rest.next() else {
        return Err(Error::invalid("the statement is empty; send one SELECT"));
    };
    let starts = [Keyword::SELECT, Keyword::WITH, Keyword::VALUES, Keyword::FROM];
    if *token != Token::LParen && !starts.contains(&keyword(token)) {
        return Err(Error::invalid(format!("expected SELECT, found {token}{}; SQL only reads here", at(*span))));
    }
    match rest.skip_while(|next| next.token != Token::SemiColon).find(|next| next.token != Token::SemiColon) {
        Some(next) => Err(Error::invalid(format!("a second statement starts{}; send only one", at(next.span)))),
        None => Ok(()),
    }
}

/// A text that no other list of tokens has, but for the case of unquoted words where that means nothing.
pub fn normalize(tokens: &[TokenWithSpan]) -> String {
    // The fields of a struct keep the case that they are written in.
    let makes_struct = |next: &TokenWithSpan| match &next.token {
        Token::Word(word) => ["struct", "named_struct"].iter().any(|name| word.value.eq_ignore_ascii_case(name)),
        token => *token == Token::LBrace,
    };
    let (mut text, ignores_case) = (String::new(), !tokens.iter().any(makes_struct));
    for TokenWithSpan { token, .. } in significant(tokens) {
        match token {
            Token::SemiColon => continue,
            Token::Word(word) if word.quote_style.is_none() && ignores_case => {
                text.extend(word.value.chars().map(|c| c.to_ascii_lowercase()));
            }
            // `Debug` escapes what it quotes, and starts with a capital.
            _ => write!(text, "{token:?}").expect("a string takes all that is written"),
        }
        text.push(' ');
    }
    text
}

fn significant(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &TokenWithSpan> {
    tokens.iter().filter(|next| !matches!(next.token, Token::Whitespace(_)))
}

fn keyword(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}
