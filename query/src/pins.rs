//! Reading a named generation of a table, for `/sql/shard` and for a worker's tasks.

use async_trait::async_trait;
use lake::engine::{Lake, Pin, PinError, Tenant, View};
use prometheus::{IntCounter, IntCounterVec, Opts, Registry};
use serde_json::json;

use crate::{Error, ErrorKind, Placement, Result};

/// Resolves pins, and counts how that went.
#[derive(Clone)]
pub struct Pins {
    lake: Lake,
    pinned: IntCounter,
    missed: IntCounter,
}

/// Runs a query here, with one table at a pinned generation.
pub struct Pinned(View);

impl Pins {
    pub(crate) fn new(lake: Lake, registry: &Registry) -> prometheus::Result<Self> {
        let options = Opts::new("siglake_query_shard_pin_total", "Pins that were resolved, or missed.");
        let outcomes = IntCounterVec::new(options, &["outcome"])?;
        let [pinned, missed] = ["pinned", "miss"].map(|outcome| outcomes.with_label_values(&[outcome]));
        registry.register(Box::new(outcomes))?;
        Ok(Pins { lake, pinned, missed })
    }

    /// The place for a query that is to read `pin`.
    pub async fn placement(&self, tenant: &Tenant, pin: &Pin) -> Result<Pinned> {
        self.view(tenant, pin).await.map(Pinned)
    }

    pub(crate) async fn view(&self, tenant: &Tenant, pin: &Pin) -> Result<View> {
        if pin.empty == Some(true) && pin.snapshot_id.is_some() {
            return Err(Error::invalid("pin: `empty` means no snapshot, so it cannot go with `snapshot_id`"));
        }
        let (lake, tenant, wanted) = (self.lake.clone(), tenant.clone(), pin.clone());
        match tokio::task::spawn_blocking(move || lake.pinned_view(&tenant, &wanted)).await? {
            Ok(view) => {
                self.pinned.inc();
                Ok(view)
            }
            Err(PinError::Lake(error)) => Err(error.into()),
            Err(missing) => {
                self.missed.inc();
                let echo = json!({"table": pin.table, "snapshot_id": pin.snapshot_id, "schema_id": pin.schema_id});
                Err(Error::new(ErrorKind::Unavailable, missing)
                    .with("reason", "shard_pin_unresolved")
                    .with("pin", echo))
            }
        }
    }
}

#[async_trait]
impl Placement for Pinned {
    async fn view(&self, _: &Tenant, index: &str) -> Result<Option<View>> {
        Ok((self.0.config().index_id == index).then(|| self.0.clone()))
    }
}
