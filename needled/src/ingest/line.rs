//! Large writes take turns to be read.
//!
//! Read all at once, their bodies would fill the bytes in flight and most would be refused half read. One that waits
//! its turn stays in its socket, and costs nothing.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use crate::listen::BodyError;

/// A body up to this size goes ahead.
const SMALL_BYTES: u64 = 64 << 10;
/// What a body counts for until its length is known.
const GUESSED_BYTES: u64 = 1 << 20;
/// The bytes of bodies that have their turn at one time, for each core, and at most.
const BYTES_PER_CORE: u64 = 24 << 20;
const MOST_BYTES: u64 = 128 << 20;
/// How long a write waits for its turn.
const PATIENCE: Duration = Duration::from_secs(5);
/// A body that takes longer to arrive gives up its turn, so that no claimed length can hold up the others.
const LEASE: Duration = Duration::from_millis(250);

pub struct Line {
    turns: Arc<Semaphore>,
    bytes: u64,
}

/// A body, whose turn lasts until its write is done with it.
struct Served {
    body: Bytes,
    _turn: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Served {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl Line {
    pub fn new(cores: usize) -> Self {
        let bytes = (BYTES_PER_CORE * cores as u64).min(MOST_BYTES);
        Line { turns: Arc::new(Semaphore::new(bytes as usize)), bytes }
    }

    /// Runs `read` when it is the turn of a body that claims this `length`.
    pub async fn read(
        &self,
        length: Option<u64>,
        read: impl Future<Output = Result<Bytes, BodyError>>,
    ) -> Result<Bytes, BodyError> {
        let weight = length.unwrap_or(GUESSED_BYTES).min(self.bytes);
        if weight <= SMALL_BYTES {
            return read.await;
        }
        let turn = timeout(PATIENCE, self.turns.clone().acquire_many_owned(weight as u32)).await;
        let mut turn = turn.ok().and_then(Result::ok).ok_or(BodyError::Busy)?;
        let mut read = std::pin::pin!(read);
        tokio::select! {
            body = &mut read => {
                let body = body?;
                drop(turn.split((weight as usize).saturating_sub(body.len())));
                Ok(Bytes::from_owner(Served { body, _turn: turn }))
            }
            () = sleep(LEASE) => {
                drop(turn);
                read.await
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    async fn read(line: &Line, length: u64) -> Result<Bytes, BodyError> {
        line.read(Some(length), async { Ok(vec![0; length as usize].into()) }).await
    }

    #[tokio::test]
    async fn a_large_body_waits_until_an_earlier_one_is_done_with_and_a_small_one_does_not() {
        let line = Line::new(1);
        let first = read(&line, BYTES_PER_CORE).await.unwrap();
        assert!(read(&line, SMALL_BYTES).now_or_never().is_some());
        assert!(read(&line, SMALL_BYTES + 1).now_or_never().is_none());
        drop(first);
        assert!(read(&line, SMALL_BYTES + 1).now_or_never().is_some());
    }

    #[tokio::test]
    async fn f20_a_body_that_never_arrives_gives_up_its_turn() {
        let line = Line::new(1);
        tokio::select! {
            biased;
            _ = line.read(Some(u64::MAX), std::future::pending()) => unreachable!(),
            body = read(&line, SMALL_BYTES + 1) => assert!(body.is_ok()),
        }
    }
}
