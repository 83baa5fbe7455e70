//! What every call between peers says about its query.

use http::{HeaderMap, HeaderValue};
use lake::engine::Pin;
use serde::{Deserialize, Serialize};
use url::Url;
use uuid::Uuid;

use crate::{Error, Result};

const BRIEF: &str = "needle-query";
const VERSION: &str = "needle-version";
const CALLED: &str = "needle-peer";
/// Plans have no stable form, and one that is misread could give a wrong answer.
const THIS_VERSION: &str = env!("CARGO_PKG_VERSION");

/// The same on every process that takes part in a query.
#[derive(Serialize, Deserialize)]
pub(super) struct Brief {
    pub id: Uuid,
    pub tenant: String,
    /// The time that was left when the query was planned. Clocks need not agree.
    pub millis: u32,
    pub max_rows_scanned: u64,
    /// One for each table.
    pub pins: Vec<Pin>,
}

impl Brief {
    /// Adds this to a call to the peer at `url`.
    pub fn write(&self, url: &Url, headers: &mut HeaderMap) -> Result<()> {
        let json = serde_json::to_string(self).map_err(Error::internal)?;
        for (name, value) in [(BRIEF, json.as_str()), (VERSION, THIS_VERSION), (CALLED, url.as_str())] {
            headers.insert(name, HeaderValue::from_str(value).map_err(Error::internal)?);
        }
        Ok(())
    }

    /// A call's brief, and the URL by which its peers know this process.
    pub fn read(headers: &HeaderMap) -> Result<(Brief, Url)> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        if text(VERSION) != THIS_VERSION {
            return Err(Error::internal(format!("a peer runs version {:?}, not {THIS_VERSION}", text(VERSION))));
        }
        let (brief, url) = (serde_json::from_str(text(BRIEF)).ok(), text(CALLED).parse().ok());
        brief.zip(url).ok_or_else(|| Error::invalid("this path is for calls between query peers"))
    }
}
