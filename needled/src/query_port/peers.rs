//! What involves other query processes: the SQL routes that may spread, shards, and a worker's gRPC.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::Args;
use http::{HeaderMap, StatusCode};
use hyper::body::Incoming;
use lake::engine::{Caller, Pin, Tenant};
use query::distributed::{self, Cluster, FanOut};
use query::{Engine, Format, Placement, Request};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{Call, QueryError, QueryPort, Response, sql};
use crate::listen::{Token, Tokens, Unhurried};
use crate::metrics::Metrics;
use crate::text;

/// Its calls stream both ways, so the port hands them to [`Peers::serve`] unread.
pub const WORKER_PATH: &str = "/worker.WorkerService/{method}";

/// How SQL is spread over processes.
#[derive(Args, Clone)]
#[command(next_help_heading = "Distributed SQL")]
pub struct PeerFlags {
    /// The query listeners of the workers to spread large queries over, with commas between
    #[arg(long, env = "NEEDLE_QUERY_PEERS", value_name = "URLS", value_delimiter = ',')]
    query_peers: Vec<String>,

    /// The token that query processes show each other, the same on all; prefer the variable
    #[arg(long, env = "NEEDLE_PEER_TOKEN", value_name = "TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    peer_token: Option<String>,

    /// A private CA's certificates (PEM), trusted for peers in place of the system's
    #[arg(long, env = "NEEDLE_PEER_CA", value_name = "FILE")]
    peer_ca: Option<PathBuf>,

    /// The estimated rows from which /api/v1/sql spreads a query
    #[arg(long, env = "NEEDLE_FAN_OUT_ROWS", value_name = "N", default_value_t = 10_000_000)]
    fan_out_rows: u64,
}

/// [`PeerFlags`] that have been checked.
pub struct PeerSettings {
    peers: distributed::Peers,
    token: Option<Tokens>,
}

/// This process among its peers.
pub struct Peers {
    cluster: Cluster,
    token: Option<Tokens>,
}

impl PeerFlags {
    /// With `insecure`, a peer off loopback may go without TLS.
    pub fn load(&self, insecure: bool) -> anyhow::Result<PeerSettings> {
        let read_ca = |path: &PathBuf| {
            let pem = text::read_file(path).context("cannot read --peer-ca")?.into_bytes();
            ensure!(CertificateDer::from_pem_slice(&pem).is_ok(), "--peer-ca {} has no certificate", path.display());
            Ok(pem)
        };
        let token = self.peer_token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        let accepted = Tokens::of(Token::new(token.unwrap_or_default())?);
        let peers = distributed::Peers::new(distributed::Options {
            peers: self.query_peers.clone(),
            token: token.map(str::to_owned),
            ca: self.peer_ca.as_ref().map(read_ca).transpose()?,
            insecure,
            fan_out_rows: self.fan_out_rows,
        })?;
        Ok(PeerSettings { peers, token: accepted })
    }
}

impl PeerSettings {
    pub fn start(self, engine: &Engine, metrics: &Metrics) -> anyhow::Result<Peers> {
        Ok(Peers { cluster: Cluster::new(engine.clone(), self.peers, metrics.registry())?, token: self.token })
    }
}

impl Peers {
    /// Who sent a request, if it is a peer.
    pub(super) fn caller(&self, headers: &HeaderMap) -> Option<Caller> {
        self.token.as_ref()?.check(headers).ok()?;
        Some(Caller { subject: "bearer".into(), ..Caller::default() })
    }

    /// Answers a call to this process as a worker. Its body is a stream that lasts as long as the query.
    pub(super) async fn serve(&self, request: http::Request<Incoming>) -> Result<Response, QueryError> {
        if self.caller(request.headers()).is_none() {
            return Err(QueryError::new(StatusCode::UNAUTHORIZED, "this path takes only this process's --peer-token"));
        }
        let mut response = self.cluster.serve(request).await?;
        // A join reads one of its inputs only after the other.
        response.extensions_mut().insert(Unhurried);
        Ok(response)
    }
}

pub async fn anywhere(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    submit(port, &call, Request::parse(&call.body)?, FanOut::IfLarge).await
}

pub async fn explain(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    let request = Request { dry_run: true, ..Request::parse(&call.body)? };
    let placement = port.peers.cluster.placement(&request, FanOut::IfLarge)?;
    sql::answer(port, &call, request, placement).await
}

pub async fn distributed(port: &QueryPort, call: Call) -> Result<Response, QueryError> {
    submit(port, &call, Request::parse(&call.body)?, FanOut::Always).await
}

async fn submit(port: &QueryPort, call: &Call, request: Request, fan_out: FanOut) -> Result<Response, QueryError> {
    let placement = port.peers.cluster.placement(&request, fan_out)?;
    sql::submit(port, call, request, placement).await
}

pub async fn shard(port: &QueryPort, mut call: Call) -> Result<Response, QueryError> {
    let invalid = |message: String| QueryError::new(StatusCode::BAD_REQUEST, message);
    let mut fields = Request::fields(&call.body)?;
    if let Some(tenant) = fields.remove("tenant") {
        if port.peers.caller(&call.head.headers).is_none() {
            return Err(QueryError::new(StatusCode::FORBIDDEN, "`tenant` needs --peer-token as the bearer token"));
        }
        let malformed = || invalid("tenant: give 1 to 128 letters, digits, `_` or `-`".into());
        call.caller.tenant = tenant.as_str().and_then(Tenant::new).ok_or_else(malformed)?;
    }
    let pin = fields.remove("pin").map(serde_json::from_value::<Pin>).transpose();
    let pin = pin.map_err(|error| invalid(format!("pin: {error}")))?;
    fields.retain(|key, _| ["query", "shard", "priority"].contains(&key.as_str()));
    let request = Request { format: Format::Arrow, ..Request::from_fields(fields)? };
    let placement: Option<Arc<dyn Placement>> = match pin {
        Some(pin) => Some(Arc::new(port.peers.cluster.pins().placement(&call.caller.tenant, &pin).await?)),
        None => None,
    };
    sql::answer(port, &call, request, placement).await
}
