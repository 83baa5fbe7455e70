//! The segment that takes writes.

use std::io::IoSlice;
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
}

impl Active {
    /// Makes the file, with its header synced. Its name is not durable yet.
    pub fn create(disk: &dyn Disk, path: PathBuf, header: SegmentHeader) -> Result<Active> {
        let file = disk.open(&path).map_err(Error::io("create", &path))?;
        write_durably(&*file, 0, &header.encode()).map_err(Error::io("write", &path))?;
        let len = SEGMENT_HEADER_LEN as u64;
        Ok(Active { header, path, file, pins: Pins::default(), len, synced: len })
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

    /// Finds out whether there is room for frames, and leaves none behind.
    pub fn probe(&self) -> Result<()> {
        self.write_past_end(&mut [IoSlice::new(&vec![0; PROBE_BYTES])])?;
        self.file.set_len(self.len).map_err(Error::io("cut", &self.path))
    }

    fn write_past_end(&self, pieces: &mut [IoSlice]) -> Result<()> {
        write_all_at(&*self.file, self.len, pieces).map_err(|cause| {
            // Only to give the space back: part of a frame is no frame, and the next one overwrites it.
            let _ = self.file.set_len(self.len);
            Error::io("write", &self.path)(cause)
        })
    }
}
