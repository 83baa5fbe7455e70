//! Who a request to a lake comes from: nobody in particular, the holder of a token, or a JWT's subject.
//!
//! Each listener has an [`Authenticator`]. It runs before anything is read or made, so no cache is ever asked on behalf
//! of a caller who is then refused. `docs/auth.md` has the rules.

mod jwt;
mod offered;
mod provider;

use std::sync::Arc;

use clap::Args;
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use http::request::Parts;
use lake::engine::{Caller, Tenant};
use prometheus::IntCounterVec;

use crate::listen::{Denial, PageGuard, Token, Tokens};
use crate::metrics::Metrics;
use offered::Offered;
use provider::Provider;

/// The credentials that a lake's listeners ask for.
#[derive(Args, Clone)]
#[command(next_help_heading = "Authentication")]
pub struct AuthFlags {
    /// Tokens that writers may send, with commas between; other users can see a flag, so prefer the variable
    #[arg(long, env = "NEEDLE_INGEST_TOKEN", value_name = "TOKENS", hide_env_values = true)]
    #[arg(allow_hyphen_values = true)]
    ingest_token: Option<String>,

    /// Bearer tokens, with commas between, for --query-bind and for lookups; prefer the variable
    #[arg(long, env = "NEEDLE_QUERY_TOKEN", value_name = "TOKENS", hide_env_values = true, allow_hyphen_values = true)]
    query_token: Option<String>,

    /// Take JWTs from this OpenID Connect provider on every listener, in place of tokens
    #[arg(long, value_name = "URL", value_parser = provider::issuer, requires_all = ["oidc_audience", "lake"])]
    oidc_issuer: Option<String>,

    /// What a JWT's `aud` must hold
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new(), requires = "oidc_issuer")]
    oidc_audience: Option<String>,

    /// The claim that names a JWT's tenant
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new(), requires = "oidc_issuer")]
    oidc_tenant_claim: Option<String>,
}

/// The authenticators of a lake's listeners.
pub struct Auth {
    /// For HTTP and gRPC alike.
    pub ingest: Authenticator,
    pub query: Authenticator,
    pub lookup: Authenticator,
}

/// Checks the requests of one listener.
#[derive(Clone)]
pub struct Authenticator {
    proof: Proof,
    listener: Listener,
    denied: IntCounterVec,
}

#[derive(Clone, Copy, PartialEq)]
enum Listener {
    Ingest,
    Query,
    Lookup,
}

/// What a request must show.
#[derive(Clone)]
enum Proof {
    Nothing(PageGuard, Arc<Identity>),
    Token(Arc<Tokens>, Arc<Identity>),
    Jwt(Provider),
}

/// What a request's credentials say.
struct Identity {
    subject: String,
    email: Option<String>,
    claim: Claim,
}

/// The tenant that credentials name.
enum Claim {
    /// No `--oidc-tenant-claim` is set. It holds the default tenant.
    NotAsked(Tenant),
    Named(Tenant),
    Missing,
    Invalid,
}

impl AuthFlags {
    /// Starts fetching the provider's keys, if there is one. `lookup_token` opens the lookup listener alone.
    pub fn load(&self, lookup_token: Option<Token>, pages: PageGuard, metrics: &Metrics) -> anyhow::Result<Auth> {
        let listed = |list: &Option<String>| Tokens::new(list.as_deref().unwrap_or_default());
        let (ingest, query) = (listed(&self.ingest_token)?, listed(&self.query_token)?);
        let lookup = Tokens::of(query.iter().flat_map(Tokens::each).chain(lookup_token));
        let provider = self.oidc_issuer.clone().zip(self.oidc_audience.clone()).map(|(issuer, audience)| {
            if ingest.is_some() || lookup.is_some() {
                tracing::warn!("--oidc-issuer replaces tokens, so the ones that are set open nothing");
            }
            Provider::start(issuer, jwt::Rules { audience, tenant_claim: self.oidc_tenant_claim.clone() })
        });
        let provider = provider.transpose()?;

        let authenticator = |tokens: Option<Tokens>, listener, denied: &IntCounterVec| {
            let proof = match (&provider, tokens) {
                (Some(provider), _) => Proof::Jwt(provider.clone()),
                (None, Some(tokens)) => Proof::Token(Arc::new(tokens), Identity::nameless("bearer")),
                (None, None) => Proof::Nothing(pages, Identity::nameless("anonymous")),
            };
            Authenticator { proof, listener, denied: denied.clone() }
        };
        let denials = |name, help, reasons: &[&str]| {
            let denied = metrics.counters(name, help, &["reason"]);
            for reason in ["claim_missing", "claim_invalid"].iter().chain(reasons) {
                denied.with_label_values(&[reason]);
            }
            denied
        };
        let of_writers = ["header_not_trusted", "header_mismatch", "not_allowed", "at_capacity"];
        let writes = denials("siglake_ingest_tenant_denied_total", "Writers refused their tenant.", &of_writers);
        let reads = denials("siglake_query_tenant_denied_total", "Readers refused their tenant.", &[]);
        Ok(Auth {
            ingest: authenticator(ingest, Listener::Ingest, &writes),
            query: authenticator(query, Listener::Query, &reads),
            lookup: authenticator(lookup, Listener::Lookup, &reads),
        })
    }
}

impl Identity {
    fn nameless(subject: &str) -> Arc<Self> {
        Arc::new(Identity { subject: subject.into(), email: None, claim: Claim::NotAsked(Tenant::default()) })
    }
}

impl Authenticator {
    /// Whether the listener asks for no credentials.
    pub fn is_open(&self) -> bool {
        matches!(self.proof, Proof::Nothing(..))
    }

    /// Who sent this request.
    pub async fn caller(&self, head: &Parts) -> Result<Caller, Denial> {
        let identity = self.identify(head).await?;
        let tenant = self.tenant_of(&identity)?;
        Ok(Caller { tenant, subject: identity.subject.clone(), email: identity.email.clone() })
    }

    /// The caller's tenant alone, which allocates nothing.
    pub async fn tenant(&self, head: &Parts) -> Result<Tenant, Denial> {
        self.tenant_of(&*self.identify(head).await?)
    }

    /// The caller's tenant, if its credentials are what decides that.
    pub async fn claimed_tenant(&self, head: &Parts) -> Result<Option<Tenant>, Denial> {
        let identity = self.identify(head).await?;
        if matches!(identity.claim, Claim::NotAsked(_)) { Ok(None) } else { self.tenant_of(&identity).map(Some) }
    }

    /// Refuses a caller its tenant, and counts that under `reason`.
    pub fn deny(&self, reason: &str, message: &'static str) -> Denial {
        self.denied.with_label_values(&[reason]).inc();
        Denial::Forbidden(message)
    }

    async fn identify(&self, head: &Parts) -> Result<Arc<Identity>, Denial> {
        let offered = || Offered::of(&head.headers, self.listener == Listener::Ingest);
        match &self.proof {
            // A lookup changes nothing, and a page cannot read another site's answers.
            Proof::Nothing(pages, anonymous) if self.listener == Listener::Lookup => {
                pages.check_host(head).map(|()| anonymous.clone())
            }
            Proof::Nothing(pages, anonymous) => pages.check_origin(head).map(|()| anonymous.clone()),
            Proof::Token(tokens, bearer) => offered()?.is_one_of(tokens).then(|| bearer.clone()).ok_or(Denial::Wrong),
            Proof::Jwt(provider) => provider.verify(offered()?.jwt()).await,
        }
    }

    fn tenant_of(&self, identity: &Identity) -> Result<Tenant, Denial> {
        match &identity.claim {
            Claim::NotAsked(tenant) | Claim::Named(tenant) => Ok(tenant.clone()),
            Claim::Missing => Err(self.deny("claim_missing", "the token lacks the claim of --oidc-tenant-claim")),
            Claim::Invalid => Err(self.deny(
                "claim_invalid",
                "the token's tenant claim must be a string of 1 to 128 letters, digits, `_` or `-`",
            )),
        }
    }
}
