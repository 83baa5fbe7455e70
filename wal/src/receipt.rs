//! How an appender learns that its frame is durable.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use tokio::sync::SetOnce;

use crate::Result;

/// A frame's place in one log. Never reused, even after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// Rises at each opening of the log.
    pub epoch: u64,
    /// Counts the epoch's frames, from 1.
    pub seq: u64,
}

/// What has become of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Written: it survives the process, but not the machine.
    Pending,
    /// Durable.
    Synced,
    /// Its fsync failed, and it was cut from the log.
    Lost,
}

/// The outcome of one fsync, shared by the frames that it covers.
pub(crate) type Group = Arc<SetOnce<Result<()>>>;

/// Wakes the syncing thread. Rings that come while one is waiting count as that one.
#[derive(Clone)]
pub(crate) struct Bell(pub SyncSender<()>);

impl Bell {
    pub fn ring(&self) {
        // A closed log has settled every frame, so nobody needs to hear.
        let _ = self.0.try_send(());
    }
}

/// Proof of an append, and the way to wait for its fsync.
#[derive(Clone)]
pub struct Receipt {
    pub(crate) position: Position,
    pub(crate) group: Group,
    pub(crate) bell: Bell,
}

impl Receipt {
    /// The frame's position.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Asks for an fsync now, not when the future is first polled, so other work can overlap it.
    pub fn synced(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        if !self.group.initialized() {
            self.bell.ring();
        }
        let group = self.group.clone();
        async move { group.wait().await.clone() }
    }

    /// Blocks on [`Receipt::synced`].
    pub fn wait(&self) -> Result<()> {
        futures::executor::block_on(self.synced())
    }

    /// Does not wait, and asks for nothing.
    pub fn fate(&self) -> Fate {
        match self.group.get() {
            None => Fate::Pending,
            Some(Ok(())) => Fate::Synced,
            Some(Err(_)) => Fate::Lost,
        }
    }
}
