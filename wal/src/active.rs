//! The segment that takes writes.

use std::io::{self, IoSlice};
use std::iter::once;
use std::path::PathBuf;
use std::sync::Arc;

use formats::wal::{Payload, SEGMENT_HEADER_LEN, SegmentHeader};

use crate::disk::{Disk, DiskFile, write_all_at, write_durably};
use crate::hold::Pins;
use crate::{Error, Result};

/// More than the last block of a file can have to spare.
const PROBE_BYTES: usize = 64 << 10;

pub(crate) struct Active {
    pub header: SegmentHeader,
    pub path: PathBuf,
    pub file: Arc<dyn DiskFile>,
    pub pins: Pins,
    /// The end of the last whole frame.
    pub len: u64,
    pub synced: u64,
    /// The end of the zeros that lie ahead of the frames, if it is past `len`.
    zeroed: u64,
}

impl Active {
    /// Makes the file, with its header synced. Its name is not durable yet.
    pub fn create(disk: &dyn Disk, path: PathBuf, header: SegmentHeader) -> Result<Active> {
        let file = disk.open(&path).map_err(Error::io("create", &path))?;
        write_durably(&*file, 0, &header.encode()).map_err(Error::io("write", &path))?;
        let len = SEGMENT_HEADER_LEN as u64;
        Ok(Active { header, path, file, pins: Pins::default(), len, synced: len, zeroed: 0 })
    }

    pub fn has_frames(&self) -> bool {
        self.len > SEGMENT_HEADER_LEN as u64
    }

    pub fn write_frame(&mut self, payload: &Payload, seq: u64) -> Result<()> {
        let header = payload.header(self.header.salt, self.len, seq, self.synced);
        let mut pieces: Vec<_> = once(header.as_slice()).chain(payload.pieces()).map(IoSlice::new).collect();
        self.write_past_end(&mut pieces)?;
        self.len += payload.frame_len();
        Ok(())
    }

    /// Notes an fsync that covered `len` bytes. The frames are durable even if what this writes fails.
    pub fn mark_synced(&mut self, len: u64, runway_bytes: u64) {
        let group_bytes = len - std::mem::replace(&mut self.synced, len);
        // Without this mark, damage to the last acknowledged frames would look like a torn tail.
        let marked = self.write_frame(&Payload::empty(), 0).is_ok();
        // An fsync that need not record a new size or new blocks is about a third quicker, which only small groups feel.
        if marked && group_bytes <= runway_bytes / 8 && self.zeroed < self.len + group_bytes {
            let _ = self.write_zeros(runway_bytes as usize);
        }
    }

    /// Finds out whether there is room for frames, and leaves none behind.
    pub fn probe(&mut self) -> Result<()> {
        self.write_zeros(PROBE_BYTES)?;
        self.cut_to_frames().map_err(Error::io("cut", &self.path))
    }

    fn write_zeros(&mut self, count: usize) -> Result<()> {
        self.write_past_end(&mut [IoSlice::new(&vec![0; count])])?;
        self.zeroed = self.len + count as u64;
        Ok(())
    }

    fn write_past_end(&mut self, pieces: &mut [IoSlice]) -> Result<()> {
        write_all_at(&*self.file, self.len, pieces).map_err(|cause| {
            // Only to give the space back: part of a frame is no frame, and the next one overwrites it.
            let _ = self.cut_to_frames();
            Error::io("write", &self.path)(cause)
        })
    }

    fn cut_to_frames(&mut self) -> io::Result<()> {
        self.zeroed = 0;
        self.file.set_len(self.len)
    }
}
