//! An OpenID Connect provider: its discovery document, and its keys as they change.
//!
//! One task does all the fetching. A token with an unknown key asks it for a fetch and waits for one that began after
//! it came, so a new key works at once, and no flood of tokens makes fetches more frequent than [`PAUSE`] allows.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jsonwebtoken::get_current_timestamp;
use reqwest::{Client, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::Identity;
use super::jwt::{self, KeySet, Rules};
use crate::listen::Denial;
use crate::text;

/// The least time between fetches.
const PAUSE: Duration = Duration::from_secs(2);
/// The most.
const REFRESH: Duration = Duration::from_secs(60);
/// How long keys are trusted while the provider does not answer.
const TRUST: Duration = Duration::from_secs(15 * 60);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

/// Verifies a provider's tokens.
#[derive(Clone)]
pub struct Provider {
    state: watch::Receiver<State>,
    wanted: Arc<Notify>,
}

#[derive(Clone, Default)]
struct State {
    /// The keys, and the Unix second in which trust in them ends.
    keys: Option<(Arc<KeySet>, u64)>,
    /// When the last fetch began, and whether it worked.
    fetch: Option<(Instant, bool)>,
}

impl State {
    fn keys(&self, now: u64) -> Option<&Arc<KeySet>> {
        self.keys.as_ref().filter(|(_, until)| now < *until).map(|(keys, _)| keys)
    }
}

/// Reads `--oidc-issuer`.
pub fn issuer(text: &str) -> Result<String, &'static str> {
    let url = trusted_url(text)?;
    if url.query().is_some() || url.fragment().is_some() || !url.username().is_empty() || url.password().is_some() {
        return Err("an issuer has no query, fragment or user");
    }
    Ok(text.to_owned())
}

/// A URL whose answers nobody on the network can change.
fn trusted_url(text: &str) -> Result<Url, &'static str> {
    let is_trusted = |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url));
    Url::parse(text).ok().filter(is_trusted).ok_or("give an https:// URL; http:// is for loopback only")
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
}

impl Provider {
    /// Starts fetching on the current runtime. A provider that is down does not hold up the start.
    pub fn start(issuer: String, rules: Rules) -> anyhow::Result<Self> {
        let mut http = Client::builder().redirect(reqwest::redirect::Policy::none());
        if is_loopback(&Url::parse(&issuer)?) {
            http = http.no_proxy();
        }
        let fetcher = Fetcher { http: http.build()?, issuer, rules: Arc::new(rules) };
        let ((publish, state), wanted) = (watch::channel(State::default()), Arc::new(Notify::new()));
        tokio::spawn(fetcher.run(publish, wanted.clone()));
        Ok(Provider { state, wanted })
    }

    /// Whose token this is.
    pub(super) async fn verify(&self, token: &[u8]) -> Result<Arc<Identity>, Denial> {
        let now = get_current_timestamp();
        let remembered = self.state.borrow().keys(now).and_then(|keys| keys.remembered(token, now));
        match remembered {
            Some(identity) => Ok(identity),
            // Boxed, so that every lookup's future does not carry this one's size.
            None => Box::pin(self.verify_anew(token)).await,
        }
    }

    async fn verify_anew(&self, token: &[u8]) -> Result<Arc<Identity>, Denial> {
        let (header, came, mut states) = (jwt::header(token)?, Instant::now(), self.state.clone());
        loop {
            let (state, now) = (states.borrow_and_update().clone(), get_current_timestamp());
            if let Some(outcome) = state.keys(now).and_then(|keys| keys.verify(token, &header, now)) {
                return outcome;
            }
            match state.fetch.filter(|(began, _)| *began >= came) {
                Some((_, true)) => return Err(Denial::Rejected("none of the issuer's keys signed the token")),
                Some((_, false)) => return Err(Denial::Unavailable),
                None => self.wanted.notify_one(),
            }
            states.changed().await.map_err(|_| Denial::Unavailable)?;
        }
    }
}

struct Fetcher {
    http: Client,
    issuer: String,
    rules: Arc<Rules>,
}

impl Fetcher {
    async fn run(self, publish: watch::Sender<State>, wanted: Arc<Notify>) {
        while !publish.is_closed() {
            let began = Instant::now();
            let fetched = timeout(FETCH_TIMEOUT, self.fetch()).await.unwrap_or_else(|late| Err(late.into()));
            if let Err(error) = &fetched {
                tracing::warn!("cannot fetch the keys of {}: {}", self.issuer, text::printable(&text::causes(error)));
            }
            publish.send_modify(|state| {
                state.fetch = Some((began, fetched.is_ok()));
                if let Ok(keys) = fetched {
                    state.keys = Some((Arc::new(keys), get_current_timestamp() + TRUST.as_secs()));
                }
            });
            sleep(PAUSE).await;
            let _ = timeout(REFRESH - PAUSE, wanted.notified()).await;
        }
    }

    async fn fetch(&self) -> anyhow::Result<KeySet> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
            jwks_uri: String,
        }
        #[derive(Deserialize)]
        struct Jwks {
            keys: Vec<serde_json::Value>,
        }
        let base = self.issuer.trim_end_matches('/');
        let Discovery { issuer, jwks_uri } = self.get(&format!("{base}/.well-known/openid-configuration")).await?;
        ensure!(issuer.trim_end_matches('/') == base, "it calls itself {issuer}; give that as --oidc-issuer");
        let Jwks { keys } = self.get(&jwks_uri).await?;
        Ok(KeySet::new(issuer, self.rules.clone(), keys))
    }

    async fn get<T: DeserializeOwned>(&self, url: &str) -> anyhow::Result<T> {
        let trusted = trusted_url(url).ok().with_context(|| format!("{url} is neither https:// nor on loopback"))?;
        let (mut response, mut body) = (self.http.get(trusted).send().await?, Vec::new());
        ensure!(response.status().is_success(), "{url} answered {}", response.status());
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= MAX_DOCUMENT_BYTES, "{url} is larger than 1 MiB");
        }
        serde_json::from_slice(&body).with_context(|| format!("{url} is not the document that it should be"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_alone() {
        for good in ["https://id.example/realms/a", "http://127.0.0.1:9", "http://[::1]/", "http://LOCALHOST:9"] {
            assert!(issuer(good).is_ok(), "{good}");
        }
        let remote = ["http://id.example", "http://127.0.0.1.id.example", "http://localhost@id.example"];
        for bad in remote.into_iter().chain(["", "id.example", "file:///keys", "https://id.example?a=1"]) {
            assert!(issuer(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn keys_that_cannot_be_fetched_again_are_not_trusted_for_ever() {
        let rules = Arc::new(Rules { audience: "needle".into(), tenant_claim: None });
        let state = State { keys: Some((Arc::new(KeySet::new("issuer".into(), rules, vec![])), 100)), fetch: None };
        assert_eq!([99, 100].map(|now| state.keys(now).is_some()), [true, false]);
    }
}
