//! What the lookup port serves: the indexes that it was given, or a lake's tables.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use http::request::Parts;
#[cfg(feature = "lake")]
use lake::engine::{self, Lake, Tenant, View};
use needle::{Answer, Control, Explanation, Snapshot, Stats};
use serde_json::Value;
#[cfg(feature = "lake")]
use tokio::task::spawn_blocking;

use super::error::ApiError;
#[cfg(feature = "lake")]
use crate::auth::Authenticator;
use crate::listen::{PageGuard, Tokens};
use crate::render::Lookup;
use crate::serve::Served;

/// The indexes, and what guards them.
pub enum Indexes {
    /// The first is the default.
    Listed(Vec<Arc<Served>>, Option<Tokens>, PageGuard),
    #[cfg(feature = "lake")]
    Lake(Lake, Authenticator),
}

/// The indexes that one caller may see.
pub enum Visible<'a> {
    Listed(&'a [Arc<Served>]),
    #[cfg(feature = "lake")]
    Lake(&'a Lake, Tenant),
}

/// One version of an index.
#[derive(Clone)]
pub enum Version {
    Listed(Arc<Served>, Arc<Snapshot>),
    #[cfg(feature = "lake")]
    Table(Arc<View>),
}

/// Runs the same call on either kind.
macro_rules! on_rows {
    ($version:expr, $rows:ident => $call:expr) => {
        match $version {
            Version::Listed(_, $rows) => $call,
            #[cfg(feature = "lake")]
            Version::Table($rows) => $call,
        }
    };
}

impl Indexes {
    /// Checks a request's credentials. There is no other way to an index.
    pub async fn visible_to(&self, head: &Parts) -> Result<Visible<'_>, ApiError> {
        match self {
            Indexes::Listed(indexes, tokens, pages) => {
                tokens.as_ref().map_or_else(|| pages.check_host(head), |tokens| tokens.check(&head.headers))?;
                Ok(Visible::Listed(indexes))
            }
            #[cfg(feature = "lake")]
            Indexes::Lake(lake, auth) => Ok(Visible::Lake(lake, auth.tenant(head).await?)),
        }
    }

    pub async fn check_ready(&self) -> Result<(), ApiError> {
        match self {
            Indexes::Listed(indexes, ..) if indexes.iter().all(|index| index.is_ready()) => Ok(()),
            Indexes::Listed(..) => Err(ApiError::Unavailable("an index cannot be refreshed; /v1/indexes says why")),
            #[cfg(feature = "lake")]
            Indexes::Lake(lake, _) => {
                let lake = lake.clone();
                Ok(spawn_blocking(move || lake.check_catalog()).await??)
            }
        }
    }
}

impl Visible<'_> {
    /// The current version of the index that a request names.
    pub async fn current(&self, name: Option<&str>) -> Result<Version, ApiError> {
        match self {
            Visible::Listed(indexes) => {
                let index = indexes.iter().find(|index| name.is_none_or(|name| index.name() == name));
                index.map(|index| Version::Listed(index.clone(), index.snapshot())).ok_or(ApiError::NO_SUCH_INDEX)
            }
            #[cfg(feature = "lake")]
            Visible::Lake(lake, tenant) => {
                let name = name.ok_or_else(|| ApiError::BadRequest("index is required on a lake".into()))?;
                let known = |view| Version::Table(Arc::new(view));
                if let Some(view) = lake.known_view(tenant, name) {
                    return Ok(known(view));
                }
                let (lake, tenant, name) = (Lake::clone(lake), tenant.clone(), name.to_owned());
                Ok(known(spawn_blocking(move || lake.view(&tenant, &name)).await??))
            }
        }
    }

    /// The items of `/v1/indexes`.
    pub async fn describe(&self) -> Result<Vec<Value>, ApiError> {
        match self {
            Visible::Listed(indexes) => Ok(indexes.iter().map(|index| index.describe()).collect()),
            #[cfg(feature = "lake")]
            Visible::Lake(lake, tenant) => {
                let (lake, tenant) = (Lake::clone(lake), tenant.clone());
                Ok(spawn_blocking(move || describe_tables(&lake, &tenant)).await??)
            }
        }
    }
}

#[cfg(feature = "lake")]
fn describe_tables(lake: &Lake, tenant: &Tenant) -> engine::Result<Vec<Value>> {
    let mut items = Vec::new();
    for config in lake.indexes(tenant)? {
        let view = match lake.view(tenant, &config.index_id) {
            Err(engine::Error::NotFound(_)) => continue,
            view => view?,
        };
        let mut item = serde_json::json!(view.summary());
        item["name"] = config.index_id.into();
        item["index"] = view.status().location.into();
        items.push(item);
    }
    Ok(items)
}

impl Version {
    /// The value of `index_version`.
    pub fn name(&self) -> &str {
        on_rows!(self, rows => rows.version())
    }

    /// The keys as rows hold them. A lake stores ids in lower case, however they were sent.
    fn keys<'a>(&self, lookup: &'a Lookup) -> Vec<Cow<'a, str>> {
        let as_stored = |key: &'a String| match self {
            Version::Listed(..) => Cow::from(key),
            #[cfg(feature = "lake")]
            Version::Table(view) => view.config().doc_mapping.as_stored(lookup.query.by.as_deref(), key),
        };
        lookup.keys.iter().map(as_stored).collect()
    }

    pub fn lookup(&self, lookup: &Lookup, control: &Control) -> needle::Result<Answer> {
        on_rows!(self, rows => rows.lookup(&self.keys(lookup), &lookup.query, control))
    }

    pub fn lookup_if_quick(&self, lookup: &Lookup, control: &Control) -> needle::Result<Option<Answer>> {
        on_rows!(self, rows => rows.lookup_if_quick(&self.keys(lookup), &lookup.query, control))
    }

    pub fn explain(&self, lookup: &Lookup, control: &Control) -> needle::Result<Explanation> {
        on_rows!(self, rows => rows.explain(&self.keys(lookup)[0], &lookup.query, control))
    }

    pub async fn stats(self) -> Result<Stats, ApiError> {
        match self {
            Version::Listed(_, snapshot) => Ok(snapshot.stats()),
            #[cfg(feature = "lake")]
            Version::Table(view) => Ok(spawn_blocking(move || view.stats().map_err(engine::Error::from)).await??),
        }
    }

    /// Fails if its rows can no longer be vouched for.
    pub fn check_fresh(&self) -> needle::Result<()> {
        self.followed().map_or(Ok(()), |(index, _)| index.check_fresh())
    }

    /// A version in which a changed file is indexed again, if one comes before `deadline`.
    pub async fn catch_up(&self, deadline: Instant) -> Option<Version> {
        let (index, stale) = self.followed()?;
        Some(Version::Listed(index.clone(), index.catch_up(stale, deadline).await?))
    }

    /// An index of files that others write. A lake's own never change.
    fn followed(&self) -> Option<(&Arc<Served>, &Snapshot)> {
        match self {
            Version::Listed(index, snapshot) => Some((index, snapshot)),
            #[cfg(feature = "lake")]
            Version::Table(_) => None,
        }
    }
}
