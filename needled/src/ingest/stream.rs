//! The live stream of stored rows, as server-sent events.
//!
//! A writer only hands its batches to each listener's queue. Rows become JSON on the listener's own task, as fast as
//! it takes them, so a slow one never holds a write up.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use bytes::Bytes;
use formats::json::{JsonOptions, RowWriter, write_string};
use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use lake::engine::Tenant;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// A listener this far behind is cut off.
const MAX_EVENTS_BEHIND: usize = 16_384;
/// So is one whose queue keeps this much memory alive.
const MAX_BYTES_BEHIND: usize = 128 << 20;
const CHUNK_BYTES: usize = 32 << 10;

pub struct Stream {
    listeners: Mutex<HashMap<Tenant, Vec<Weak<Listener>>>>,
    stopping: CancellationToken,
}

#[derive(Default)]
struct Listener {
    queue: Mutex<Queue>,
    woken: Notify,
}

#[derive(Default)]
struct Queue {
    /// Rows that are not sent yet, with their index.
    batches: VecDeque<(Arc<str>, RecordBatch)>,
    /// How many, even once they are given up.
    events: usize,
    bytes: usize,
    lagged: bool,
}

/// One client's events.
pub struct Events {
    listener: Arc<Listener>,
    stopping: CancellationToken,
    next_keep_alive: Instant,
    ended: bool,
}

impl Stream {
    /// Every client's events end when `stopping` is cancelled.
    pub fn new(stopping: CancellationToken) -> Self {
        Stream { listeners: Mutex::default(), stopping }
    }

    pub fn listen(&self, tenant: Tenant) -> Events {
        let listener = Arc::new(Listener::default());
        let mut tenants = self.listeners.lock();
        tenants.retain(|_, listeners| {
            listeners.retain(|listener| listener.strong_count() > 0);
            !listeners.is_empty()
        });
        tenants.entry(tenant).or_default().push(Arc::downgrade(&listener));
        Events { listener, stopping: self.stopping.clone(), next_keep_alive: Instant::now() + KEEP_ALIVE, ended: false }
    }

    pub fn has_listeners(&self, tenant: &Tenant) -> bool {
        self.listeners.lock().get(tenant).is_some_and(|all| all.iter().any(|listener| listener.strong_count() > 0))
    }

    pub fn publish(&self, tenant: &Tenant, index: &str, rows: RecordBatch) {
        let tenants = self.listeners.lock();
        for listener in tenants.get(tenant).into_iter().flatten().filter_map(Weak::upgrade) {
            listener.queue.lock().push(index, &rows);
            listener.woken.notify_one();
        }
    }
}

impl Queue {
    fn push(&mut self, index: &str, rows: &RecordBatch) {
        self.events += rows.num_rows();
        self.lagged |= self.events >= MAX_EVENTS_BEHIND || self.bytes >= MAX_BYTES_BEHIND;
        if self.lagged {
            self.batches.clear();
        } else if rows.num_rows() > 0 {
            self.bytes += rows.get_array_memory_size();
            self.batches.push_back((index.into(), rows.clone()));
        }
    }

    /// Notes that the first `count` rows of the first batch are sent.
    fn advance(&mut self, count: usize) {
        self.events -= count;
        let Some((_, rows)) = self.batches.front_mut() else { return };
        if count < rows.num_rows() {
            *rows = rows.slice(count, rows.num_rows() - count);
        } else {
            self.bytes = self.bytes.saturating_sub(rows.get_array_memory_size());
            self.batches.pop_front();
        }
    }
}

impl Events {
    pub fn into_response(self) -> http::Response<UnsyncBoxBody<Bytes, Infallible>> {
        let frames = futures::stream::unfold(self, |mut events| async {
            events.next().await.map(|chunk| (Ok(Frame::data(chunk)), events))
        });
        let mut response = http::Response::new(StreamBody::new(frames).boxed_unsync());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        response
    }

    /// The next part of the response, or None at its end.
    async fn next(&mut self) -> Option<Bytes> {
        while !self.ended && !self.stopping.is_cancelled() {
            if Instant::now() >= self.next_keep_alive {
                self.next_keep_alive = Instant::now() + KEEP_ALIVE;
                return Some(Bytes::from_static(b": keep-alive\n\n"));
            }
            let chunk = self.render()?;
            if !chunk.is_empty() {
                return Some(chunk.into());
            }
            tokio::select! {
                () = self.listener.woken.notified() => {}
                () = sleep_until(self.next_keep_alive) => {}
                () = self.stopping.cancelled() => {}
            }
        }
        None
    }

    /// The events that are ready, up to a chunk of them.
    fn render(&mut self) -> Option<Vec<u8>> {
        let mut chunk = Vec::new();
        while chunk.len() < CHUNK_BYTES {
            let queue = self.listener.queue.lock();
            if queue.lagged {
                self.ended = true;
                chunk.extend_from_slice(format!("event: lagged\ndata: {}\n\n", queue.events).as_bytes());
                break;
            }
            let Some((index, rows)) = queue.batches.front().cloned() else { break };
            drop(queue);
            let rows = without_name_clash(rows)?;
            let writer = RowWriter::new(&rows, JsonOptions::default()).ok()?;
            let mut sent = 0;
            while sent < rows.num_rows() && chunk.len() < CHUNK_BYTES {
                chunk.extend_from_slice(br#"data: {"_index":"#);
                write_string(&index, &mut chunk);
                let brace = chunk.len();
                writer.write_object(sent, &mut chunk);
                chunk[brace] = b',';
                chunk.extend_from_slice(b"\n\n");
                sent += 1;
            }
            self.listener.queue.lock().advance(sent);
        }
        Some(chunk)
    }
}

/// An event's `_index` is its table, so a field of that name gets one that no field can have.
fn without_name_clash(rows: RecordBatch) -> Option<RecordBatch> {
    let Some((place, field)) = rows.schema_ref().fields().find("_index") else { return Some(rows) };
    let mut fields = rows.schema_ref().fields().to_vec();
    fields[place] = Arc::new((**field).clone().with_name("field._index"));
    RecordBatch::try_new(Arc::new(Schema::new(fields)), rows.columns().to_vec()).ok()
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array};
    use futures::FutureExt;

    use super::*;

    fn publish(stream: &Stream, numbers: std::ops::Range<i64>) {
        let column: ArrayRef = Arc::new(Int64Array::from_iter_values(numbers));
        stream.publish(&Tenant::default(), "logs", RecordBatch::try_from_iter([("n", column)]).unwrap());
    }

    /// What can be read without waiting, and whether the stream then ends.
    fn ready(events: &mut Events) -> (String, bool) {
        let mut text = String::new();
        loop {
            match events.next().now_or_never() {
                Some(Some(chunk)) => text += str::from_utf8(&chunk).unwrap(),
                waited => return (text, waited.is_some()),
            }
        }
    }

    fn expected(numbers: std::ops::Range<i64>) -> (String, bool) {
        (numbers.map(|n| format!("data: {{\"_index\":\"logs\",\"n\":{n}}}\n\n")).collect(), false)
    }

    #[tokio::test]
    async fn a_listener_that_falls_behind_is_told_what_it_missed_and_the_others_go_on() {
        let stream = Stream::new(CancellationToken::new());
        publish(&stream, -5..0);
        let [mut quick, mut slow] = [(); 2].map(|()| stream.listen(Tenant::default()));
        [0..3, 3..3, 3..16_383].into_iter().for_each(|numbers| publish(&stream, numbers));
        assert_eq!(ready(&mut quick), expected(0..16_383));
        publish(&stream, 16_383..16_384);
        publish(&stream, 16_384..16_390);
        assert_eq!(ready(&mut quick), expected(16_383..16_390));
        assert_eq!(ready(&mut slow), ("event: lagged\ndata: 16390\n\n".into(), true));
        assert_eq!(quick.listener.queue.lock().bytes, 0);
        drop((quick, slow));
        assert!(!stream.has_listeners(&Tenant::default()));
    }

    #[tokio::test]
    async fn a_field_called_index_does_not_hide_the_table() {
        let stream = Stream::new(CancellationToken::new());
        let mut events = stream.listen(Tenant::default());
        let column: ArrayRef = Arc::new(Int64Array::from(vec![7]));
        stream.publish(&Tenant::default(), "logs", RecordBatch::try_from_iter([("_index", column)]).unwrap());
        assert_eq!(ready(&mut events).0, "data: {\"_index\":\"logs\",\"field._index\":7}\n\n");
    }

    #[tokio::test]
    async fn a_quiet_stream_sends_comments_until_the_server_stops() {
        let stopping = CancellationToken::new();
        let mut events = Stream::new(stopping.clone()).listen(Tenant::default());
        assert_eq!(ready(&mut events), (String::new(), false));
        events.next_keep_alive = Instant::now() + Duration::from_millis(1);
        assert_eq!(events.next().await.unwrap(), ": keep-alive\n\n");
        assert_eq!(tokio::join!(events.next(), async { stopping.cancel() }).0, None);
    }
}
