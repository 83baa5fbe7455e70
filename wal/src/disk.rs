//! Every call that the log makes to the file system, so that tests can make each one fail.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

/// A file system. A new, renamed or removed name is durable only after [`Disk::sync_dir`].
pub trait Disk: Send + Sync {
    /// Makes a folder and its parents if they are missing, durably.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    /// The names in a folder.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// A whole file.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    /// Opens a file for writing. Creates it if it is missing, and never truncates it.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Atomically replaces `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Makes the folder's names durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
}

/// An open file. One thread may sync it while another writes.
pub trait DiskFile: Send + Sync {
    /// Writes some of `pieces` at `offset`, and says how many bytes. Callers take turns.
    fn write_at(&self, offset: u64, pieces: &[IoSlice]) -> io::Result<usize>;
    /// Cuts the file.
    fn set_len(&self, len: u64) -> io::Result<()>;
    /// Makes earlier writes durable. After a failure they may be gone, whatever later calls report.
    fn sync(&self) -> io::Result<()>;
    /// Locks the file until it is closed. Fails with `WouldBlock` if someone else has.
    fn try_lock(&self) -> io::Result<()>;
}

pub(crate) fn write_all_at(file: &dyn DiskFile, mut offset: u64, mut pieces: &mut [IoSlice]) -> io::Result<()> {
    IoSlice::advance_slices(&mut pieces, 0);
    while !pieces.is_empty() {
        match file.write_at(offset, pieces) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => {
                offset += written as u64;
                IoSlice::advance_slices(&mut pieces, written);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub(crate) fn write_durably(file: &dyn DiskFile, offset: u64, bytes: &[u8]) -> io::Result<()> {
    write_all_at(file, offset, &mut [IoSlice::new(bytes)])?;
    file.sync()
}

/// The operating system's files.
pub struct LocalDisk;

impl Disk for LocalDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let dir = std::path::absolute(dir)?;
        let missing = dir.ancestors().take_while(|folder| !folder.exists()).count();
        fs::create_dir_all(&dir)?;
        // The nearest parent always: whoever made the folder may not have synced it.
        dir.ancestors().skip(1).take(missing.max(1)).try_for_each(|parent| self.sync_dir(parent))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(OpenOptions::new().write(true).create(true).truncate(false).open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }
}

impl DiskFile for File {
    fn write_at(&self, offset: u64, pieces: &[IoSlice]) -> io::Result<usize> {
        let mut file = self;
        file.seek(SeekFrom::Start(offset))?;
        file.write_vectored(pieces)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        File::set_len(self, len)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn try_lock(&self) -> io::Result<()> {
        Ok(File::try_lock(self)?)
    }
}
