//! One connection, from its handshake to its close.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, Version};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::graceful::GracefulConnection;
use prometheus::IntGauge;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::activity::{Activity, Exchange, Phase, Watchdog};
use super::linger::Lingering;
use super::{Handler, Refusal, Shared, Unhurried};

/// The request line and headers together.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// A connection keeps its read buffer, and no budget counts that.
const MAX_BUFFER_BYTES: usize = 2 * MAX_HEAD_BYTES;
const MAX_STREAMS: u32 = 128;
/// How long a connection past the cap gets to ask for its 503.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);

/// A handler, and what all of its connections share.
pub struct Port<H> {
    shared: Arc<Shared>,
    handler: H,
    http1: http1::Builder,
    http2: http2::Builder<TokioExecutor>,
    open: IntGauge,
    in_flight: IntGauge,
}

struct Connection<H> {
    port: Arc<Port<H>>,
    /// The answer to every request, on a connection past the cap.
    refusal: Option<Refusal>,
    /// A child of the server's token, so that checking it contends with no other connection.
    draining: CancellationToken,
}

impl<H: Handler> Port<H> {
    pub fn new(shared: Arc<Shared>, name: &str, handler: H) -> Self {
        let mut http1 = http1::Builder::new();
        // Vectored writes send a head and its body in one call, and leave the body uncopied until it is sent.
        http1.auto_date_header(false).writev(true).max_header_size(MAX_HEAD_BYTES).header_read_timeout(None);
        http1.max_buf_size(MAX_BUFFER_BYTES);
        let mut http2 = http2::Builder::new(TokioExecutor::new());
        http2.auto_date_header(false).max_header_list_size(MAX_HEAD_BYTES as u32).max_concurrent_streams(MAX_STREAMS);
        // With the default frames of 16 KiB, a large export costs a write and a wake-up for each.
        http2.max_frame_size(MAX_BUFFER_BYTES as u32);
        let open = shared.meters.open.with_label_values(&[name]);
        let in_flight = shared.meters.in_flight.with_label_values(&[name]);
        Port { shared, handler, http1, http2, open, in_flight }
    }

    /// Serves a connection, which holds `_place` until it closes.
    pub async fn connect(self: Arc<Self>, stream: TcpStream, _place: OwnedSemaphorePermit, refusal: Option<Refusal>) {
        let _open = Raised::new(&self.open);
        if stream.set_nodelay(true).is_err() {
            return;
        }
        let shared = &self.shared;
        let [client_timeout, idle_timeout] = [shared.flags.client_timeout, shared.flags.idle_timeout]
            .map(|limit| if refusal.is_some() { limit.min(REFUSAL_TIMEOUT) } else { limit });
        let draining = shared.draining.child_token();
        let watchdog = Watchdog::new(client_timeout, idle_timeout, Instant::now());
        let connection = Arc::new(Connection { port: self.clone(), refusal, draining });
        let Some(tls) = &shared.tls else {
            // Without ALPN, HTTP/2 is known by its preface. Plaintext gRPC starts that way.
            let mut start = [0; 3];
            if connection.greet(Phase::Headers, client_timeout, stream.peek(&mut start)).await.is_some() {
                connection.serve(Lingering::new(stream), &start == b"PRI", watchdog).await;
            }
            return;
        };
        match connection.greet(Phase::Handshake, client_timeout, tls.acceptor.accept(Lingering::new(stream))).await {
            Some(Ok(stream)) => {
                let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                connection.serve(stream, http2, watchdog).await;
            }
            Some(Err(error)) => {
                shared.meters.failed_handshakes.inc();
                tracing::debug!("TLS handshake failed: {error}");
            }
            None => {}
        }
    }

    fn timed_out(&self, phase: Phase) {
        self.shared.meters.timeouts.with_label_values(&[phase.label()]).inc();
    }
}

impl<H: Handler> Connection<H> {
    /// Waits for the client's opening move, unless it is late or the server is stopping.
    async fn greet<T>(&self, phase: Phase, limit: Duration, opening: impl Future<Output = T>) -> Option<T> {
        let opened = self.draining.run_until_cancelled(timeout(limit, opening)).await?;
        opened.map_err(|_| self.port.timed_out(phase)).ok()
    }

    async fn serve<S>(self: Arc<Self>, stream: S, http2: bool, watchdog: Watchdog)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let activity = Arc::new(Activity::default());
        let (connection, counted) = (self.clone(), activity.clone());
        let service = service_fn(move |request| {
            let (connection, exchange) = (connection.clone(), Exchange::begin(&counted));
            async move {
                let response = connection.answer(request).await;
                Ok::<_, Infallible>(match response.extensions().get() {
                    Some(Unhurried) => response.map(|body| exchange.respond_unhurried(body)),
                    None => response.map(|body| exchange.respond(body)),
                })
            }
        });
        let stream = TokioIo::new(stream);
        if http2 {
            self.drive(self.port.http2.serve_connection(stream, service), &activity, watchdog).await;
        } else {
            self.drive(self.port.http1.serve_connection(stream, service), &activity, watchdog).await;
        }
    }

    async fn drive(&self, http: impl GracefulConnection, activity: &Activity, mut watchdog: Watchdog) {
        let mut http = pin!(http);
        let mut drain = pin!(self.draining.cancelled());
        let mut closing = false;
        loop {
            tokio::select! {
                biased;
                // Whatever ended it, the HTTP layer has told the client all that it can.
                _ = http.as_mut() => return,
                () = drain.as_mut(), if !closing => {}
                () = sleep(watchdog.period()) => match watchdog.overdue(activity, Instant::now()) {
                    // Refused HTTP/2 clients must reconnect too, or they would be refused for good.
                    None if self.refusal.is_some() && activity.has_begun() => {}
                    None => continue,
                    Some(Phase::Idle) if closing => return,
                    Some(Phase::Idle) => self.port.timed_out(Phase::Idle),
                    Some(phase) => return self.port.timed_out(phase),
                },
            }
            closing = true;
            http.as_mut().graceful_shutdown();
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<H::Body> {
        let Port { shared, handler, in_flight, .. } = &*self.port;
        let (route, version) = (handler.route(&request), request.version());
        let refusal = match self.refusal.or_else(|| self.draining.is_cancelled().then_some(Refusal::ShuttingDown)) {
            Some(refusal) => refusal,
            None => {
                let _in_flight = Raised::new(in_flight);
                let mut handling = pin!(AssertUnwindSafe(handler.handle(route, request)).catch_unwind());
                let handled = tokio::select! {
                    biased;
                    handled = handling.as_mut() => Some(handled),
                    // The handler gets the last word: a write that may be stored must not be called refused.
                    () = shared.aborting.cancelled() => handling.as_mut().now_or_never(),
                };
                match handled {
                    Some(Ok(response)) => return response,
                    Some(Err(_)) => return handler.refuse(route, Refusal::Panicked),
                    None => Refusal::ShuttingDown,
                }
            }
        };
        let mut response = handler.refuse(route, refusal);
        if version < Version::HTTP_2 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

/// Keeps a gauge one higher for as long as it lives.
struct Raised<'a>(&'a IntGauge);

impl<'a> Raised<'a> {
    fn new(gauge: &'a IntGauge) -> Self {
        gauge.inc();
        Raised(gauge)
    }
}

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
