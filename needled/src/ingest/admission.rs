//! What a request's headers decide, before its body is read.

use std::time::{Instant, SystemTime};

use http::StatusCode;
use http::request::Parts;
use lake::engine::{CommitMode, Tenant};

use super::{Intake, Refused};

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
    pub async fn admit(&self, head: &Parts, commit: Option<&str>) -> Result<Write, Refused> {
        let tenant = self.0.tenancy.identify(head).await?;
        let text = |name| head.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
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
}
