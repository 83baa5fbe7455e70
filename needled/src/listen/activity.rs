//! Deadlines on a connection, at the cost of a few counters.
//!
//! Requests and responses only bump their connection's counters. A watchdog samples those a few times per timeout,
//! so a deadline may pass up to two samples late, and never early.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use hyper::body::{Body, Frame, SizeHint};

/// What a client was too slow at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Handshake,
    Headers,
    Body,
    Write,
    Idle,
}

impl Phase {
    pub const ALL: [Phase; 5] = [Phase::Handshake, Phase::Headers, Phase::Body, Phase::Write, Phase::Idle];

    pub fn label(self) -> &'static str {
        match self {
            Phase::Handshake => "handshake",
            Phase::Headers => "headers",
            Phase::Body => "body",
            Phase::Write => "write",
            Phase::Idle => "idle",
        }
    }
}

/// What one connection is doing.
#[derive(Default)]
pub struct Activity {
    begun: AtomicU64,
    ended: AtomicU64,
    /// Parts of responses that wait for the client to take them.
    unsent: AtomicU64,
    bytes_sent: AtomicU64,
}

impl Activity {
    /// Whether any request has arrived.
    pub fn has_begun(&self) -> bool {
        self.begun.load(Relaxed) > 0
    }
}

/// A request, from its headers until its response has been produced.
pub struct Exchange(Arc<Activity>);

impl Exchange {
    pub fn begin(activity: &Arc<Activity>) -> Self {
        activity.begun.fetch_add(1, Relaxed);
        Exchange(activity.clone())
    }

    /// The response's body, which reports how its sending goes.
    pub fn respond<B>(self, body: B) -> Watched<B> {
        Watched { body, unpolled: Some(Unsent::new(&self.0)), unwatched: None, exchange: self }
    }

    /// The same for a client that may take its time, so that the sending is reported to no watchdog.
    pub fn respond_unhurried<B>(self, body: B) -> Watched<B> {
        Watched { body, unpolled: None, unwatched: Some(Arc::default()), exchange: self }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
    }
}

struct Unsent(Arc<Activity>);

impl Unsent {
    fn new(activity: &Arc<Activity>) -> Self {
        activity.unsent.fetch_add(1, Relaxed);
        Unsent(activity.clone())
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.0.unsent.fetch_sub(1, Relaxed);
    }
}

/// A response body. Waiting for its next frame is the server's time; any other wait is the client's.
pub struct Watched<B> {
    body: B,
    /// Over HTTP/2, a client that grants no window can keep a body from being polled at all.
    unpolled: Option<Unsent>,
    /// Counts the sending in the connection's place.
    unwatched: Option<Arc<Activity>>,
    exchange: Exchange,
}

impl<B: Body<Data = Bytes> + Unpin> Body for Watched<B> {
    type Data = Chunk;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Chunk>, B::Error>>> {
        let unpolled = self.unpolled.take();
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        let counted_in = self.unwatched.as_ref().unwrap_or(&self.exchange.0);
        let chunk = |bytes| Chunk { bytes, unsent: unpolled.unwrap_or_else(|| Unsent::new(counted_in)) };
        frame.map_ok(|frame| frame.map_data(chunk))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Bytes of a response. The HTTP layer advances past them as the socket takes them, and then drops them.
pub struct Chunk {
    bytes: Bytes,
    unsent: Unsent,
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.unsent.0.bytes_sent.fetch_add(count as u64, Relaxed);
        self.bytes.advance(count);
    }
}

/// Decides from samples of an [`Activity`] when its client has taken too long.
pub struct Watchdog {
    client_timeout: Duration,
    idle_timeout: Duration,
    /// The count of requests begun, and since when it has stood there with nothing to do.
    idle: Option<(u64, Instant)>,
    /// The count of bytes sent, and since when it has stood there with more to send.
    stalled: Option<(u64, Instant)>,
}

impl Watchdog {
    pub fn new(client_timeout: Duration, idle_timeout: Duration, now: Instant) -> Self {
        Watchdog { client_timeout, idle_timeout, idle: Some((0, now)), stalled: None }
    }

    /// How often to call [`Self::overdue`].
    pub fn period(&self) -> Duration {
        self.client_timeout.min(self.idle_timeout) / 8
    }

    /// Takes a sample, and gives the phase whose deadline has passed.
    pub fn overdue(&mut self, activity: &Activity, now: Instant) -> Option<Phase> {
        let begun = activity.begun.load(Relaxed);
        let sending = activity.unsent.load(Relaxed) > 0;
        let idle = !sending && activity.ended.load(Relaxed) == begun;
        let stalled_for = standing(&mut self.stalled, sending.then(|| activity.bytes_sent.load(Relaxed)), now);
        let idle_for = standing(&mut self.idle, idle.then_some(begun), now);
        match begun {
            _ if stalled_for >= self.client_timeout => Some(Phase::Write),
            0 => (idle_for >= self.client_timeout).then_some(Phase::Headers),
            _ => (idle_for >= self.idle_timeout).then_some(Phase::Idle),
        }
    }
}

/// For how long every sample has been `count`.
fn standing(first: &mut Option<(u64, Instant)>, count: Option<u64>, now: Instant) -> Duration {
    if first.map(|(count, _)| count) != count {
        *first = count.map(|count| (count, now));
    }
    first.map_or(Duration::ZERO, |(_, since)| now - since)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use http_body_util::{BodyExt, Full};

    use super::*;

    #[test]
    fn f20_only_the_clients_waits_count_against_it() {
        let (start, activity) = (Instant::now(), Arc::new(Activity::default()));
        let mut watchdog = Watchdog::new(Duration::from_secs(10), Duration::from_secs(100), start);
        let mut at = |secs| watchdog.overdue(&activity, start + Duration::from_secs(secs));
        assert_eq!([at(9), at(10)], [None, Some(Phase::Headers)]);

        let exchange = Exchange::begin(&activity);
        assert_eq!([at(11), at(1000)], [None, None], "a slow handler");

        let mut body = exchange.respond(Full::new(Bytes::from_static(b"abc")));
        let mut chunk = body.frame().now_or_never().unwrap().unwrap().unwrap().into_data().ok().unwrap();
        drop(body);
        assert_eq!([at(1001), at(1010)], [None, None]);
        chunk.advance(1);
        assert_eq!([at(1019), at(1028), at(1029)], [None, None, Some(Phase::Write)], "each byte taken buys time");

        drop(chunk);
        assert_eq!([at(1030), at(1129)], [None, None]);
        drop(Exchange::begin(&activity));
        assert_eq!([at(1131), at(1231)], [None, Some(Phase::Idle)], "a request between two samples is noticed");

        let mut body = Exchange::begin(&activity).respond_unhurried(Full::new(Bytes::from_static(b"abc")));
        let _unread = body.frame().now_or_never();
        assert_eq!([at(1232), at(9999)], [None, None], "a peer that has other rows to read first");
    }
}
