//! What a run leaves in the lake before its end is written: its result, if it has one, and then its outcome.
//!
//! So whoever finds an outcome finds its result too, and can end the job in its executor's place.

use needle::Error;
use needle::store::{Location, Reader};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{JobStore, Outcome};
use crate::engine::{Result, layout};

const FORMAT: i64 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: i64,
    outcome: Outcome,
}

impl JobStore {
    /// Durably stores how a run went.
    pub fn save(&self, id: Uuid, outcome: &Outcome, result: Option<&[u8]>) -> Result<()> {
        if let Some(result) = result {
            layout::put(&self.file(id, "result")?, result)?;
        }
        let stored = serde_json::json!(Stored { format: FORMAT, outcome: outcome.clone() });
        Ok(layout::put(&self.file(id, "outcome")?, stored.to_string().as_bytes())?)
    }

    /// The outcome that a run has saved.
    pub fn saved(&self, id: Uuid) -> Result<Option<Outcome>> {
        let file = self.file(id, "outcome")?;
        let Some((bytes, _)) = file.read_all()? else { return Ok(None) };
        let stored: Stored = serde_json::from_slice(&bytes).map_err(|error| Error::unreadable(&file, error))?;
        layout::check_format(&file, stored.format, FORMAT)?;
        Ok(Some(stored.outcome))
    }

    /// The result of a job that has succeeded, and its length.
    pub fn result(&self, id: Uuid) -> Result<(Reader, u64)> {
        let file = self.file(id, "result")?;
        let version = file.stat()?.ok_or_else(|| Error::unreadable(&file, "it is missing"))?;
        Ok((file.open(Some(&version))?, version.size))
    }

    /// Deletes what a run has saved.
    pub fn discard(&self, id: Uuid) -> Result<()> {
        Ok(["outcome", "result"].into_iter().try_for_each(|part| self.file(id, part)?.delete())?)
    }

    fn file(&self, id: Uuid, part: &str) -> needle::Result<Location> {
        self.0.shared.root.join(&format!("jobs/{id}.{part}.json"))
    }
}
