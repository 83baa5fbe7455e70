//! Leases: the right of one process to do one piece of work.
//!
//! The database's clock decides when another may take over. Safety rests on the token alone, which the
//! [fence](Lease::fence) checks inside the transaction that ends the work.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use needle::Result;
use needle::store::block_on;
use tokio::task::AbortHandle;

use super::{Catalog, Statement};
use crate::engine::layout::unique_name;
use crate::engine::{Shared, millis};

const HELD: &str = "name = $1 AND token = $2 AND expires_ms > $now";

/// A lease that is renewed in the background, and given up when this is dropped.
pub(in crate::engine) struct Lease {
    catalog: Catalog,
    name: String,
    token: String,
    lost: Arc<AtomicBool>,
    renewing: AbortHandle,
}

impl Shared {
    /// Names this process to others, by its data folder. It is the same after a restart.
    pub(in crate::engine) fn holder(&self) -> String {
        self.wal.id().to_string()
    }

    /// Takes the lease `name`, unless it is held. One that an earlier run of this data folder held is free.
    pub(in crate::engine) fn lease(&self, name: &str) -> Result<Option<Lease>> {
        const TAKE: &str = "INSERT INTO needle_leases VALUES ($1, $2, $3, $4, $now, $now + $5) \
            ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, run = excluded.run, token = excluded.token, \
                taken_ms = excluded.taken_ms, expires_ms = excluded.expires_ms \
            WHERE needle_leases.expires_ms <= excluded.taken_ms \
                OR (needle_leases.holder = excluded.holder AND needle_leases.run <> excluded.run)";
        let (token, length) = (unique_name(), self.options.lease);
        let take = Statement::new(TAKE).bind(name).bind(self.holder()).bind(&self.run).bind(&token);
        let taken = self.catalog.change(take.bind(millis(length)))? > 0;
        Ok(taken.then(|| Lease::keep(self.catalog.clone(), name.into(), token, length)))
    }
}

impl Lease {
    fn keep(catalog: Catalog, name: String, token: String, length: Duration) -> Lease {
        let renew = Statement::new(format!("UPDATE needle_leases SET expires_ms = $now + $3 WHERE {HELD}"));
        let renew = renew.bind(&name).bind(&token).bind(millis(length));
        let (pool, now, lost) = (catalog.pool.clone(), catalog.dialect.now, Arc::new(AtomicBool::new(false)));
        let renewing = {
            let lost = lost.clone();
            async move {
                while !lost.load(Relaxed) {
                    tokio::time::sleep(length / 3).await;
                    // With no answer it may still be held, and the next try will tell.
                    let renewed = tokio::time::timeout(length, renew.clone().execute_alone(pool.clone(), now)).await;
                    lost.store(matches!(renewed, Ok(Ok(0))), Relaxed);
                }
            }
        };
        let renewing = block_on(async { tokio::spawn(renewing).abort_handle() });
        Lease { catalog, name, token, lost, renewing }
    }

    /// Fails its transaction if the lease has lapsed, and keeps others from taking it until that ends.
    pub fn fence(&self) -> Statement {
        let lock = Statement::new(format!("UPDATE needle_leases SET token = token WHERE {HELD}"));
        lock.bind(&self.name).bind(&self.token).required()
    }

    /// Takes the lease `name` from whoever holds it.
    pub fn revoke(name: &str) -> Statement {
        Statement::new("DELETE FROM needle_leases WHERE name = $1").bind(name)
    }

    /// Whether a renewal has found it lapsed. It does not block.
    pub fn is_lost(&self) -> bool {
        self.lost.load(Relaxed)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.renewing.abort();
        let release = Statement::new("DELETE FROM needle_leases WHERE name = $1 AND token = $2");
        if let Err(error) = self.catalog.change(release.bind(&self.name).bind(&self.token)) {
            tracing::debug!("the lease {} is left to lapse: {error}", self.name);
        }
    }
}
