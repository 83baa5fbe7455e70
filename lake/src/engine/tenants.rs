//! Who is asking, and which tenants there are.

use std::fmt;
use std::sync::Arc;

use super::catalog::Statement;
use super::{Lake, Result, Shared};

/// Whose tables and templates these are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tenant(pub(super) Arc<str>);

impl Default for Tenant {
    fn default() -> Self {
        Tenant(Tenant::DEFAULT.into())
    }
}

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whom a request was authenticated as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// Whose tables it may see.
    pub tenant: Tenant,
    /// A JWT's subject, or else `bearer` or `anonymous`.
    pub subject: String,
    /// A JWT's `email` claim.
    pub email: Option<String>,
}

impl Default for Caller {
    fn default() -> Self {
        Caller { tenant: Tenant::default(), subject: "anonymous".into(), email: None }
    }
}

impl Tenant {
    /// The id of the tenant that a request has if it names none.
    pub const DEFAULT: &str = "default";
    /// What [`Tenant::new`] takes, in words.
    pub const RULE: &str = "1 to 128 letters, digits, `_` or `-`";

    /// The tenant of this id, if it is one. Case matters.
    pub fn new(id: &str) -> Option<Self> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        ((1..=128).contains(&id.len()) && id.bytes().all(is_allowed)).then(|| Tenant(id.into()))
    }

    /// Its id.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Lake {
    /// Whether `tenant` has one of `most` places, or one is free. It changes nothing.
    pub fn could_enrol(&self, tenant: &Tenant, most: u32) -> Result<bool> {
        self.shared.places(tenant).map(|(has_one, taken)| has_one || taken < most.into())
    }
}

impl Shared {
    /// Gives `tenant` one of `most` places, unless it has one. False if they are all taken.
    pub(super) fn enrol(&self, tenant: &Tenant, most: u32) -> Result<bool> {
        // Processes that count at the same time choose the same number, and only one of them can insert it.
        const TAKE: &str = "INSERT INTO needle_tenants SELECT $1, highest + 1 \
                            FROM (SELECT COALESCE(max(place), 0) AS highest, count(*) AS taken FROM needle_tenants) AS places \
                            WHERE taken < $2 ON CONFLICT DO NOTHING";
        loop {
            match self.places(tenant)? {
                (true, _) => return Ok(true),
                (false, taken) if taken >= most.into() => return Ok(false),
                _ => self.catalog.change(Statement::new(TAKE).bind(tenant.as_str()).bind(i64::from(most)))?,
            };
        }
    }

    /// Whether `tenant` has a place, and how many are taken.
    fn places(&self, tenant: &Tenant) -> Result<(bool, i64)> {
        const COUNT: &str = "SELECT count(CASE WHEN tenant = $1 THEN 1 END), count(*) FROM needle_tenants";
        let counts = self.catalog.select::<(i64, i64)>(Statement::new(COUNT).bind(tenant.as_str()))?;
        Ok(counts.first().map_or((false, 0), |(own, taken)| (*own > 0, *taken)))
    }
}
