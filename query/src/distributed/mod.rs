//! SQL over several processes. `datafusion-distributed` cuts a plan into stages and moves the rows between them.
//!
//! ```text
//! coordinator: stages (plan, with pins and its WAL's rows) --calls--> worker: pinned views -> task -> leaf
//!              tally  <-------------- rows, refusals, reports --------/   \--calls--> other workers
//! ```
//!
//! A worker reads only the generations that the coordinator pinned, and never its own uncommitted rows. So each row is
//! read once, whatever is committed meanwhile. Any failure fails the query: nothing is skipped or tried again.

mod brief;
mod calls;
mod coordinator;
mod dial;
mod leaf;
mod refusal;
mod rehearsal;
mod stages;
mod tally;
mod task;
mod worker;
mod wrapper;

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::Registry;
use url::Url;
use uuid::Uuid;

pub use self::coordinator::FanOut;
pub use self::dial::PeerError;
use crate::Engine;
use crate::pins::Pins;

/// How a process works with its peers.
pub struct Options {
    /// The query listeners of its workers. With none, it is only a worker for others.
    pub peers: Vec<String>,
    /// What it shows to them.
    pub token: Option<String>,
    /// The certificates, as PEM, that it trusts in place of the system's.
    pub ca: Option<Vec<u8>>,
    /// Whether a peer off loopback may go without TLS.
    pub insecure: bool,
    /// The estimated rows from which a query is spread unasked.
    pub fan_out_rows: u64,
}

/// [`Options`] that have been checked.
pub struct Peers {
    dialer: Arc<dial::Dialer>,
    urls: Vec<Url>,
    fan_out_rows: u64,
}

/// A process's part in spread queries, as a coordinator and as a worker. Clones share it.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    engine: Engine,
    peers: Peers,
    pins: Pins,
    /// The queries that this process coordinates, and so has admitted already.
    coordinated: Mutex<HashSet<Uuid>>,
    served: worker::Served,
}

impl Peers {
    /// It calls nobody, so the workers may start later.
    pub fn new(options: Options) -> Result<Self, PeerError> {
        let dialer = dial::Dialer::new(options.token.as_deref(), options.ca.as_deref(), options.insecure);
        let addresses = options.peers.iter().filter(|address| !address.trim().is_empty());
        let mut urls = addresses.map(|address| dialer.admit(address)).collect::<Result<Vec<_>, _>>()?;
        urls.sort();
        urls.dedup();
        if !urls.is_empty() && dialer.authorization.is_none() {
            return Err(PeerError::NoToken);
        }
        Ok(Peers { dialer: Arc::new(dialer), urls, fan_out_rows: options.fan_out_rows })
    }
}

impl Cluster {
    /// Runs its queries and its peers' tasks on `engine`.
    pub fn new(engine: Engine, peers: Peers, registry: &Registry) -> prometheus::Result<Self> {
        let (pins, (coordinated, served)) = (Pins::new(engine.lake().clone(), registry)?, Default::default());
        Ok(Cluster(Arc::new(Shared { engine, peers, pins, coordinated, served })))
    }

    /// Resolves the pins of `/sql/shard`.
    pub fn pins(&self) -> &Pins {
        &self.0.pins
    }
}
