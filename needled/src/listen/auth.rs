//! Bearer tokens.

use std::path::PathBuf;

use anyhow::{bail, ensure};
use clap::Args;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use subtle::ConstantTimeEq;

use crate::text;

/// Where the lookup port's token comes from.
#[derive(Args, Clone)]
pub struct TokenFlags {
    /// The bearer token that clients must send; other users can see a flag, so prefer the variable or a file
    #[arg(long, env = "NEEDLED_TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    token: Option<String>,

    /// A file that holds the token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl TokenFlags {
    /// How to name these flags to someone who gave none of them.
    pub const NAMES: &str = "a token (--token, --token-file or NEEDLED_TOKEN)";

    /// The token, if there is one.
    pub fn load(&self) -> anyhow::Result<Option<Token>> {
        let given = Token::new(self.token.as_deref().unwrap_or_default())?;
        let Some(path) = &self.token_file else { return Ok(given) };
        if given.is_some() {
            bail!("both --token-file and --token (or NEEDLED_TOKEN) are set; give one");
        }
        let token = Token::new(&text::read_file(path)?)?;
        if token.is_none() {
            tracing::warn!("{} is empty, so no token is required", path.display());
        }
        Ok(token)
    }
}

/// A secret that is never empty. It has no `Debug` or `Display`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Token(Box<[u8]>);

/// One or more tokens, any of which lets a request in.
pub struct Tokens(Vec<Token>);

/// Why a request is not let in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    /// It has no `Authorization` header.
    #[error("send a token as `Authorization: Bearer <token>`")]
    Missing,
    /// Its header holds something else.
    #[error("invalid token")]
    Wrong,
    /// Its JWT has this fault.
    #[cfg(feature = "lake")]
    #[error("{0}")]
    Rejected(&'static str),
    /// Its credentials, if it needs any, are good.
    #[error("{0}")]
    Forbidden(&'static str),
    /// Its JWT cannot be checked now.
    #[cfg(feature = "lake")]
    #[error("the identity provider's keys cannot be fetched; try again shortly")]
    Unavailable,
}

#[cfg(feature = "lake")]
impl Denial {
    pub fn status(self) -> http::StatusCode {
        match self {
            Denial::Missing | Denial::Wrong | Denial::Rejected(_) => http::StatusCode::UNAUTHORIZED,
            Denial::Forbidden(_) => http::StatusCode::FORBIDDEN,
            Denial::Unavailable => http::StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl Token {
    /// The token in `text`. Space around it cannot travel in a header, so it is no part of it.
    pub fn new(text: &str) -> anyhow::Result<Option<Self>> {
        let text = text.trim();
        ensure!(!text.contains(char::is_control), "the token must be one line, with no control characters");
        Ok((!text.is_empty()).then(|| Token(text.as_bytes().into())))
    }

    /// Takes a time that depends on the length of `offered` alone.
    fn is(&self, offered: &[u8]) -> bool {
        let same_length = offered.len().ct_eq(&self.0.len());
        offered.iter().zip(self.0.iter().cycle()).fold(same_length, |same, (a, b)| same & a.ct_eq(b)).into()
    }
}

impl Tokens {
    /// The tokens in a list with commas, unless it has none.
    #[cfg(feature = "lake")]
    pub fn new(list: &str) -> anyhow::Result<Option<Self>> {
        let tokens = list.split(',').filter_map(|text| Token::new(text).transpose());
        Ok(Tokens::of(tokens.collect::<anyhow::Result<Vec<_>>>()?))
    }

    /// These tokens, unless there are none.
    pub fn of(tokens: impl IntoIterator<Item = Token>) -> Option<Self> {
        Some(Tokens(tokens.into_iter().collect())).filter(|tokens| !tokens.0.is_empty())
    }

    #[cfg(feature = "lake")]
    pub fn each(&self) -> impl Iterator<Item = Token> {
        self.0.iter().cloned()
    }

    /// Checks a request's `Authorization` header.
    pub fn check(&self, headers: &HeaderMap) -> Result<(), Denial> {
        let header = headers.get(AUTHORIZATION).ok_or(Denial::Missing)?.as_bytes();
        match header.split_at_checked("bearer ".len()) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") && self.has(token.trim_ascii()) => Ok(()),
            _ => Err(Denial::Wrong),
        }
    }

    /// Compares with all, so that the time does not tell which one matched.
    pub fn has(&self, offered: &[u8]) -> bool {
        self.0.iter().fold(false, |found, token| found | token.is(offered))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_token_under_the_bearer_scheme_passes() {
        let token = Tokens::of(Token::new(" abc\r\n").unwrap()).unwrap();
        let check = |value: &str| token.check(&HeaderMap::from_iter([(AUTHORIZATION, value.parse().unwrap())]));
        for right in ["Bearer abc", "bEARER abc", "Bearer   abc"] {
            assert_eq!(check(right), Ok(()), "{right}");
        }
        for wrong in ["", "abc", "Bearer", "Bearer ", "Bearer ab", "Bearer abcabc", "Bearer ABC", "Basic  abc"] {
            assert_eq!(check(wrong), Err(Denial::Wrong), "{wrong}");
        }
        assert_eq!(token.check(&HeaderMap::new()), Err(Denial::Missing));
    }
}
