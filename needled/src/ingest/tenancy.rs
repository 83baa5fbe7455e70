//! Which tenant a request on the ingest ports is for, and whether it may be.

use std::collections::HashSet;

use clap::Args;
use http::HeaderMap;
use http::request::Parts;
use lake::engine::{Lake, Tenant};
use parking_lot::RwLock;

use super::Refused;
use crate::auth::Authenticator;

/// Which tenants may write.
#[derive(Args, Clone)]
#[command(next_help_heading = "Tenants")]
pub struct TenancyFlags {
    /// Let a writer choose its tenant with the X-Scope-OrgID header
    #[arg(long, requires = "lake")]
    trust_scope_header: bool,

    /// The only tenants that may write, with commas between
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = tenant, requires = "lake")]
    allowed_tenants: Vec<Tenant>,

    /// How many tenants besides `default` may write; further ones get 403
    #[arg(long, value_name = "N", default_value_t = 1000, requires = "lake")]
    max_tenants: u32,
}

fn tenant(text: &str) -> Result<Tenant, String> {
    Tenant::new(text.trim()).ok_or_else(|| format!("a tenant's id is {}", Tenant::RULE))
}

pub struct Tenancy {
    auth: Authenticator,
    flags: TenancyFlags,
    lake: Lake,
    /// Tenants that are allowed and have their place, so that their writes need no catalog.
    admitted: RwLock<HashSet<Tenant>>,
}

impl Tenancy {
    pub fn new(auth: Authenticator, flags: TenancyFlags, lake: Lake) -> Self {
        Tenancy { auth, flags, lake, admitted: RwLock::default() }
    }

    /// Checks the caller's credentials, and gives its tenant.
    pub async fn identify(&self, head: &Parts) -> Result<Tenant, Refused> {
        let deny = |reason, message| Err(self.auth.deny(reason, message).into());
        let tenant = match (self.auth.claimed_tenant(head).await?, scope(&head.headers)?) {
            (Some(claimed), Some(named)) if claimed != named => {
                return deny("header_mismatch", "X-Scope-OrgID is not the token's tenant; leave it out");
            }
            (None, Some(named)) if !self.flags.trust_scope_header && named != Tenant::default() => {
                return deny(
                    "header_not_trusted",
                    "X-Scope-OrgID is not trusted here; leave it out, or send `default`",
                );
            }
            (claimed, named) => claimed.or(named).unwrap_or_default(),
        };
        if self.admitted.read().contains(&tenant) {
            return Ok(tenant);
        }
        if !self.flags.allowed_tenants.is_empty() && !self.flags.allowed_tenants.contains(&tenant) {
            return deny("not_allowed", "this tenant is not one of --allowed-tenants");
        }
        if let Some((tenant, most)) = self.place_for(&tenant)
            && !tokio::task::block_in_place(|| self.lake.could_enrol(&tenant, most))?
        {
            return Err(self.at_capacity());
        }
        Ok(tenant)
    }

    /// The place under `--max-tenants` that a write must take, unless its tenant is known to need none.
    pub fn place_for(&self, tenant: &Tenant) -> Option<(Tenant, u32)> {
        let needs_none = tenant.as_str() == Tenant::DEFAULT || self.admitted.read().contains(tenant);
        (!needs_none).then(|| (tenant.clone(), self.flags.max_tenants))
    }

    /// Notes that a tenant that was identified has its place.
    pub fn admit(&self, tenant: Tenant) {
        self.admitted.write().insert(tenant);
    }

    pub fn at_capacity(&self) -> Refused {
        self.auth.deny("at_capacity", "this tenant is new, and the lake already has --max-tenants").into()
    }
}

/// The tenant in `X-Scope-OrgID`.
fn scope(headers: &HeaderMap) -> Result<Option<Tenant>, Refused> {
    let mut values = headers.get_all("x-scope-orgid").iter();
    let Some(first) = values.next() else { return Ok(None) };
    // A proxy that adds its header to the client's must not leave the choice to the client.
    if values.any(|other| other != first) {
        return Err(Refused::bad_request("the request has X-Scope-OrgID headers that differ; send one"));
    }
    let tenant = first.to_str().ok().and_then(Tenant::new);
    tenant.map(Some).ok_or_else(|| Refused::bad_request(format!("X-Scope-OrgID must be {}", Tenant::RULE)))
}
