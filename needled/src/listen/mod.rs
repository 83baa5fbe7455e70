//! What every port shares: the bind policy, TLS, bearer tokens, limits, deadlines and shutdown.
//!
//! A port is a [`Handler`]. It owns its routes and the shape of its errors; the [`Server`] owns its connections.
//! Nothing here sets a timer, reads a clock or takes a shared lock for a request that is answered at once.

mod activity;
mod auth;
mod body;
mod browser;
mod connection;
mod linger;
mod options;
#[cfg(test)]
mod tests;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use needle::Budget;
use prometheus::{IntCounter, IntCounterVec, IntGaugeVec};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[cfg(feature = "lake")]
pub use auth::Token;
pub use auth::{Denial, TokenFlags, Tokens};
pub use body::{BodyError, BodyReader, charged};
pub use browser::PageGuard;
pub use options::{Endpoint, ListenFlags};

use crate::metrics::Metrics;
use connection::Port;

/// Connections past the cap that may wait for their 503 at one time. Any more are closed unanswered.
const MAX_REFUSING: usize = 128;
const BACKLOG: u32 = 4096;
/// How long the 503s of requests cut off by a shutdown get to reach their clients.
const LAST_WRITES: Duration = Duration::from_millis(500);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// One port's protocol.
pub trait Handler: Send + Sync + 'static {
    /// What a request asks for.
    type Route: Copy + Send + Sync;
    /// The body of a response.
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static;

    /// Classifies a request, whether it will be handled or refused.
    fn route(&self, request: &Request<Incoming>) -> Self::Route;

    /// Answers a request. The future is dropped if the client hangs up, and that must stop its work.
    fn handle(
        &self,
        route: Self::Route,
        request: Request<Incoming>,
    ) -> impl Future<Output = Response<Self::Body>> + Send;

    /// Words a refusal as this port's clients expect it.
    fn refuse(&self, route: Self::Route, refusal: Refusal) -> Response<Self::Body>;
}

impl<H: Handler> Handler for Arc<H> {
    type Route = H::Route;
    type Body = H::Body;

    fn route(&self, request: &Request<Incoming>) -> H::Route {
        H::route(self, request)
    }

    fn handle(&self, route: H::Route, request: Request<Incoming>) -> impl Future<Output = Response<H::Body>> + Send {
        H::handle(self, route, request)
    }

    fn refuse(&self, route: H::Route, refusal: Refusal) -> Response<H::Body> {
        H::refuse(self, route, refusal)
    }
}

/// Why the server answers in a handler's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The port has `--max-connections` already.
    TooManyConnections,
    /// The process is stopping.
    ShuttingDown,
    /// The handler panicked.
    Panicked,
}

/// Among a response's extensions, lifts `--client-timeout-secs` from reading it. Its body must keep a deadline itself.
#[derive(Clone)]
#[cfg_attr(not(feature = "lake"), allow(dead_code))]
pub struct Unhurried;

/// All the ports of a process.
pub struct Server(Arc<Shared>);

struct Shared {
    flags: ListenFlags,
    tls: Option<tls::Tls>,
    budget: Budget,
    meters: Meters,
    tasks: TaskTracker,
    /// Cancelled when no more requests are taken.
    draining: CancellationToken,
    /// Cancelled when those still running are cut off.
    aborting: CancellationToken,
}

struct Meters {
    accepted: IntCounterVec,
    refused: IntCounterVec,
    timeouts: IntCounterVec,
    failed_handshakes: IntCounter,
    open: IntGaugeVec,
    in_flight: IntGaugeVec,
}

/// An address that is ours, but takes no connections yet.
pub struct Bound {
    name: &'static str,
    socket: TcpSocket,
}

impl Server {
    /// Loads the certificate, if there is one. Must be called inside a runtime.
    pub fn new(flags: ListenFlags, metrics: &Metrics) -> anyhow::Result<Self> {
        let budget =
            if flags.max_inflight_bytes == 0 { Budget::default() } else { Budget::new(flags.max_inflight_bytes) };
        let watched = budget.clone();
        metrics.watch("needled_inflight_bytes", "Bytes held for requests and responses.", move || watched.used());
        let port = &["listener"];
        let meters = Meters {
            accepted: metrics.counters("needled_connections_total", "Connections accepted.", port),
            refused: metrics.counters("needled_connections_refused_total", "Connections past the cap.", port),
            timeouts: metrics.counters("needled_client_timeouts_total", "Clients that were too slow.", &["phase"]),
            failed_handshakes: metrics.counter("needled_tls_handshake_failures_total", "TLS handshakes that failed."),
            open: metrics.gauges("needled_open_connections", "Connections open now.", port),
            in_flight: metrics.gauges("needled_requests_in_flight", "Requests being answered now.", port),
        };
        for phase in activity::Phase::ALL {
            meters.timeouts.with_label_values(&[phase.label()]);
        }
        let renewals = metrics.counter("needled_tls_reloads_total", "Renewed certificates picked up.");
        let tls = flags.certificate().map(|files| tls::Tls::load(files, renewals)).transpose()?;
        let (tasks, draining, aborting) = Default::default();
        Ok(Server(Arc::new(Shared { flags, tls, budget, meters, tasks, draining, aborting })))
    }

    /// The bytes in flight, over all ports.
    pub fn budget(&self) -> &Budget {
        &self.0.budget
    }

    /// Cancelled when no more requests are taken. A response that has no end of its own must end then.
    #[cfg(feature = "lake")]
    pub fn draining(&self) -> CancellationToken {
        self.0.draining.child_token()
    }

    /// Cancelled when running requests are cut off. A handler that answers at once then is heard in place of the 503.
    #[cfg(feature = "lake")]
    pub fn aborting(&self) -> CancellationToken {
        self.0.aborting.clone()
    }

    /// Reads request bodies within the server's limits.
    pub fn body_reader(&self) -> BodyReader {
        let timeouts = self.0.meters.timeouts.with_label_values(&[activity::Phase::Body.label()]);
        BodyReader { budget: self.0.budget.clone(), patience: self.0.flags.client_timeout, timeouts }
    }

    /// Claims an address that the bind policy allows, so that a mistake shows before any slow work.
    pub fn bind(&self, endpoint: &Endpoint) -> anyhow::Result<Bound> {
        let address = self.0.flags.admit(endpoint)?;
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(address).map(|()| socket)
        };
        let socket =
            bind().with_context(|| format!("cannot listen on {address} (change it with {})", endpoint.flag))?;
        Ok(Bound { name: endpoint.name, socket })
    }

    /// Starts taking connections, and gives the URL.
    pub fn serve<H: Handler>(&self, bound: Bound, handler: H) -> anyhow::Result<String> {
        let address: SocketAddr = bound.socket.local_addr()?;
        let listener = bound.socket.listen(BACKLOG).with_context(|| format!("cannot listen on {address}"))?;
        let port = Arc::new(Port::new(self.0.clone(), bound.name, handler));
        self.0.tasks.spawn(accept(self.0.clone(), listener, bound.name, port));
        let url = format!("{}://{address}", if self.0.tls.is_some() { "https" } else { "http" });
        tracing::info!("{} port: listening on {url}", bound.name);
        Ok(url)
    }

    /// Stops accepting, and lets running requests finish until `--shutdown-secs` pass or `hurry` completes.
    pub async fn shut_down(&self, hurry: impl Future) {
        let shared = &self.0;
        shared.draining.cancel();
        shared.tasks.close();
        tokio::select! {
            () = shared.tasks.wait() => return,
            _ = tokio::time::timeout(shared.flags.shutdown, hurry) => {}
        }
        tracing::warn!("cutting off the requests that are still running");
        shared.aborting.cancel();
        let _ = tokio::time::timeout(LAST_WRITES, shared.tasks.wait()).await;
    }
}

async fn accept<H: Handler>(shared: Arc<Shared>, listener: TcpListener, name: &str, port: Arc<Port<H>>) {
    let serving = Arc::new(Semaphore::new(shared.flags.max_connections as usize));
    let refusing = Arc::new(Semaphore::new(MAX_REFUSING));
    let accepted = shared.meters.accepted.with_label_values(&[name]);
    let refused = shared.meters.refused.with_label_values(&[name]);
    while let Some(connection) = shared.draining.run_until_cancelled(listener.accept()).await {
        let stream = match connection {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Out of descriptors, most likely. The connection stays in the backlog, so trying at once would spin.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        accepted.inc();
        if let Ok(place) = serving.clone().try_acquire_owned() {
            shared.tasks.spawn(port.clone().connect(stream, place, None));
        } else {
            refused.inc();
            if let Ok(place) = refusing.clone().try_acquire_owned() {
                shared.tasks.spawn(port.clone().connect(stream, place, Some(Refusal::TooManyConnections)));
            }
        }
    }
}
