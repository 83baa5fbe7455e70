//! What a request's headers decide, before its body is read.

use std::time::{Instant, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use lake::engine::{CommitMode, Tenant};

use super::{Intake, Refused};
use crate::listen::{Tokens, refuse_web_pages};

const MAX_TENANT_BYTES: usize = 128;

/// A write that may go ahead.
pub struct Write {
    pub(super) tenant: Tenant,
    pub(super) commit: CommitMode,
    /// The index that an OTLP request names.
    pub(super) index: Option<String>,
    pub(super) arrival: SystemTime,
}

impl Intake {
    /// Admits a write. `commit` is the URL's parameter, which wins over the header.
    pub fn admit(&self, headers: &HeaderMap, commit: Option<&str>) -> Result<Write, Refused> {
        let tenant = self.identify(headers)?;
        let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let commit = match commit.or(text("x-siglake-commit").as_deref()) {
            Some(mode) => mode.parse().map_err(Refused::bad_request)?,
            None => CommitMode::default(),
        };
        if let Some(Err(wait)) = self.0.rate.as_ref().map(|rate| rate.take(&tenant, Instant::now())) {
            let refused = Refused::new(StatusCode::TOO_MANY_REQUESTS, "too many writes a second; send larger batches");
            return Err(Refused { retry_after_secs: Some(wait.as_secs_f64().ceil() as u64), ..refused });
        }
        self.0.lake.check_room()?;
        let index = text("x-siglake-index").filter(|index| !index.is_empty()).map(Into::into);
        Ok(Write { tenant, commit, index, arrival: SystemTime::now() })
    }

    /// Checks the caller's credentials, and gives its tenant.
    pub(super) fn identify(&self, headers: &HeaderMap) -> Result<Tenant, Refused> {
        if self.0.tokens.as_ref().is_some_and(|tokens| !is_authorized(tokens, headers)) {
            let message = "send an ingest token as `Authorization: Bearer`, as the Basic password or as an ApiKey";
            return Err(Refused::new(StatusCode::UNAUTHORIZED, message));
        }
        refuse_web_pages(self.0.tokens.as_ref(), headers).map_err(|why| Refused::new(StatusCode::FORBIDDEN, why))?;
        let tenant = Tenant::default();
        for named in headers.get_all("x-scope-orgid").iter().map(|value| value.as_bytes()) {
            let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
            if !(1..=MAX_TENANT_BYTES).contains(&named.len()) || !named.iter().all(is_allowed) {
                return Err(Refused::bad_request("X-Scope-OrgID must be 1 to 128 letters, digits, `_` or `-`"));
            }
            if named != tenant.to_string().as_bytes() {
                self.0.meters.untrusted_headers.inc();
                let message = format!("X-Scope-OrgID is not trusted here; leave it out, or send `{tenant}`");
                return Err(Refused::new(StatusCode::FORBIDDEN, message));
            }
        }
        Ok(tenant)
    }
}

/// Many shippers can send only a user and a password, or an Elasticsearch API key, so those carry the token too.
fn is_authorized(tokens: &Tokens, headers: &HeaderMap) -> bool {
    let header = headers.get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
    let (scheme, credentials) = split_once(header, b' ').unwrap_or_default();
    let credentials = credentials.trim_ascii();
    let holds_password = || {
        let pair = BASE64_STANDARD.decode(credentials).unwrap_or_default();
        split_once(&pair, b':').is_some_and(|(_, password)| tokens.has(password))
    };
    if scheme.eq_ignore_ascii_case(b"basic") {
        holds_password()
    } else if scheme.eq_ignore_ascii_case(b"apikey") {
        tokens.has(credentials) | holds_password()
    } else {
        tokens.check(headers).is_ok()
    }
}

fn split_once(bytes: &[u8], mark: u8) -> Option<(&[u8], &[u8])> {
    bytes.iter().position(|byte| *byte == mark).map(|at| (&bytes[..at], &bytes[at + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_passes_as_bearer_as_a_password_and_as_an_api_key() {
        let tokens = Tokens::new("old, n:ew").unwrap().unwrap();
        let passes =
            |value: &str| is_authorized(&tokens, &HeaderMap::from_iter([(AUTHORIZATION, value.parse().unwrap())]));
        let encoded = |scheme, pair| format!("{scheme} {}", BASE64_STANDARD.encode(pair));
        let right = [encoded("Basic", "any:old"), encoded("basic", ":n:ew"), encoded("ApiKey", "id:old")];
        for value in right.iter().map(String::as_str).chain(["Bearer old", "bearer n:ew", "APIKEY  old"]) {
            assert!(passes(value), "{value}");
        }
        let wrong = [encoded("Basic", "old:"), encoded("Basic", "old"), encoded("Bearer", "id:old")];
        for value in wrong.iter().map(String::as_str).chain(["", "old", "Basic old", "ApiKey ", "Bearer old, n:ew"]) {
            assert!(!passes(value), "{value}");
        }
        assert!(!is_authorized(&tokens, &HeaderMap::new()));
    }
}
