//! Who is asking, and which tenants there are.

use super::Tenant;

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
