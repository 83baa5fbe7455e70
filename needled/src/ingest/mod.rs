//! The way into the lake: what every write goes through, and the HTTP port of `docs/ingest-api.md`.
//!
//! A write is admitted by its headers, read, inflated, parsed, appended and only then answered. All the memory it
//! holds between those steps counts against the bytes in flight, so overload shows as 503 and not as growth.

mod admission;
mod compression;
mod line;
mod meters;
mod port;
mod rate;
mod refused;
mod route;
mod stream;
mod tenancy;
mod write;

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use clap::Args;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Body, Incoming};
use lake::engine::{Lake, Tenant};
use needle::Budget;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use admission::Write;
pub use compression::Compression;
pub use port::IngestPort;
pub use refused::Refused;

use crate::auth::Authenticator;
use crate::flags;
use crate::listen::{BodyReader, Endpoint, Server};
use crate::metrics::Metrics;
use line::Line;
use meters::Meters;
use rate::RateLimit;
use stream::Stream;
use tenancy::{Tenancy, TenancyFlags};

/// Writes are refused once a quarter of `--max-inflight-bytes` is in use, which leaves room for reads.
const BYTES_IN_FLIGHT_DIVISOR: u64 = 4;

/// How writes are taken.
#[derive(Args, Clone)]
#[command(next_help_heading = "Ingest")]
pub struct IngestFlags {
    /// The address for bulk and OTLP over HTTP; any but loopback needs TLS and a token
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8088", requires = "lake")]
    ingest_bind: String,

    /// The largest body of a write, after decompression
    #[arg(long, env = "NEEDLE_INGEST_MAX_BODY_BYTES", value_name = "BYTES", default_value = "16MiB", value_parser = body_bytes)]
    ingest_max_body_bytes: usize,

    /// Writes a second for each tenant; further ones get 429 (0 or off: no limit)
    #[arg(long, env = "NEEDLE_INGEST_RATE", value_name = "N", default_value = "off", value_parser = rate::per_second)]
    ingest_rate: f64,

    #[command(flatten)]
    tenancy: TenancyFlags,
}

fn body_bytes(text: &str) -> Result<usize, &'static str> {
    let bytes = flags::bytes(text)?;
    if (1..=1 << 30).contains(&bytes) { Ok(bytes as usize) } else { Err("give from 1 byte to 1GiB") }
}

impl IngestFlags {
    /// The HTTP port.
    pub fn endpoint(&self, auth: &Authenticator) -> Endpoint<'_> {
        let credentials = "a token (--ingest-token or NEEDLE_INGEST_TOKEN) or --oidc-issuer";
        let missing_credentials = auth.is_open().then_some(credentials);
        Endpoint { name: "ingest", flag: "--ingest-bind", address: &self.ingest_bind, missing_credentials }
    }
}

/// Takes writes, for the HTTP and gRPC ports alike.
#[derive(Clone)]
pub struct Intake(Arc<Shared>);

struct Shared {
    lake: Lake,
    tenancy: Tenancy,
    rate: Option<RateLimit>,
    max_body_bytes: usize,
    line: Line,
    bodies: BodyReader,
    budget: Budget,
    /// One for each core. What a parser holds while it runs is not in the budget, so this bounds it.
    parsers: Semaphore,
    stream: Stream,
    aborting: CancellationToken,
    metrics: Metrics,
    meters: Meters,
}

impl Intake {
    pub fn new(
        flags: &IngestFlags,
        auth: Authenticator,
        lake: Lake,
        server: &Server,
        metrics: &Metrics,
    ) -> anyhow::Result<Self> {
        let budget = server.budget().share(BYTES_IN_FLIGHT_DIVISOR);
        let cores = std::thread::available_parallelism()?.get();
        Ok(Intake(Arc::new(Shared {
            tenancy: Tenancy::new(auth, flags.tenancy.clone(), lake.clone()),
            lake,
            rate: RateLimit::new(flags.ingest_rate),
            max_body_bytes: flags.ingest_max_body_bytes,
            line: Line::new(cores),
            bodies: server.body_reader().within(budget.clone()),
            budget,
            parsers: Semaphore::new(cores),
            stream: Stream::new(server.draining()),
            aborting: server.aborting(),
            metrics: metrics.clone(),
            meters: Meters::new(metrics),
        })))
    }

    /// A response that sends the tenant's rows as they are stored.
    pub fn events(&self, tenant: Tenant) -> http::Response<UnsyncBoxBody<Bytes, Infallible>> {
        self.0.stream.listen(tenant).into_response()
    }

    /// Reads a whole body, which may pass the cap by its protocol's `framing_bytes`.
    pub async fn read(&self, body: Incoming, framing_bytes: usize) -> Result<Bytes, Refused> {
        let max_bytes = self.0.max_body_bytes + framing_bytes;
        // One that claims too much is refused without a wait.
        let length = body.size_hint().exact().map(|length| if length > max_bytes as u64 { 0 } else { length });
        Ok(self.0.line.read(length, self.0.bodies.read(body, max_bytes)).await?)
    }
}
