//! The token in an `Authorization` header.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;
use http::header::AUTHORIZATION;

use crate::listen::{Denial, Tokens};

/// What may be the token. An `ApiKey` can be read both ways, and an empty one matches nothing.
pub struct Offered<'a> {
    plain: &'a [u8],
    password: Vec<u8>,
}

impl<'a> Offered<'a> {
    /// Many shippers can send only a user and a password, or an Elasticsearch API key, so those carry their token too.
    pub fn of(headers: &'a HeaderMap, for_shippers: bool) -> Result<Self, Denial> {
        let header = headers.get(AUTHORIZATION).ok_or(Denial::Missing)?;
        let (scheme, credentials) = split_once(header.as_bytes(), b' ').ok_or(Denial::Wrong)?;
        let plain = credentials.trim_ascii();
        let password = || {
            let pair = BASE64_STANDARD.decode(plain).unwrap_or_default();
            split_once(&pair, b':').unwrap_or_default().1.to_vec()
        };
        if scheme.eq_ignore_ascii_case(b"bearer") {
            Ok(Offered { plain, password: Vec::new() })
        } else if for_shippers && scheme.eq_ignore_ascii_case(b"basic") {
            Ok(Offered { plain: b"", password: password() })
        } else if for_shippers && scheme.eq_ignore_ascii_case(b"apikey") {
            Ok(Offered { plain, password: password() })
        } else {
            Err(Denial::Wrong)
        }
    }

    pub fn is_one_of(&self, tokens: &Tokens) -> bool {
        tokens.has(self.plain) | tokens.has(&self.password)
    }

    /// A JWT has dots, so it is never read as base64 by mistake.
    pub fn jwt(&self) -> &[u8] {
        if self.password.is_empty() { self.plain } else { &self.password }
    }
}

fn split_once(bytes: &[u8], mark: u8) -> Option<(&[u8], &[u8])> {
    bytes.iter().position(|byte| *byte == mark).map(|at| (&bytes[..at], &bytes[at + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shippers_token_passes_as_bearer_as_a_password_and_as_an_api_key() {
        let tokens = Tokens::new("old, n:ew").unwrap().unwrap();
        let passes = |value: &str, for_shippers| {
            let headers = HeaderMap::from_iter([(AUTHORIZATION, value.parse().unwrap())]);
            Offered::of(&headers, for_shippers).is_ok_and(|offered| offered.is_one_of(&tokens))
        };
        let encoded = |scheme, pair| format!("{scheme} {}", BASE64_STANDARD.encode(pair));
        let right = [encoded("Basic", "any:old"), encoded("basic", ":n:ew"), encoded("ApiKey", "id:old")];
        for value in right.iter().map(String::as_str).chain(["APIKEY  old"]) {
            assert!(passes(value, true) && !passes(value, false), "{value}");
        }
        assert!(passes("Bearer old", true) && passes("bearer  n:ew", false));
        let wrong = [encoded("Basic", "old:"), encoded("Basic", "old"), encoded("Bearer", "id:old")];
        for value in wrong.iter().map(String::as_str).chain(["", "old", "Basic old", "ApiKey ", "Bearer old, n:ew"]) {
            assert!(!passes(value, true), "{value}");
        }
    }
}
