//! Files on a disk.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use formats::file::Identity;
use tempfile::NamedTempFile;

use super::reader::UNKNOWN;
use crate::{Error, Result, StaleFile};

/// What the names of unfinished files start with. Other programs use a bare `.tmp`.
pub(crate) const TEMP_PREFIX: &str = ".tmp-needle-";

pub(super) struct LocalFile {
    pub file: File,
    pub identity: Identity,
    path: PathBuf,
}

impl LocalFile {
    pub fn open(path: &Path, expected: Option<&Identity>) -> Result<Self> {
        let Some(file) = unless_missing(path, File::open(path))? else {
            return Err(stale(path, expected.unwrap_or(&UNKNOWN), None));
        };
        let identity = identity_of(&file.metadata().map_err(failed(path))?);
        match expected {
            Some(expected) if !expected.matches(&identity) => Err(stale(path, expected, Some(identity))),
            _ => Ok(LocalFile { file, identity, path: path.to_owned() }),
        }
    }

    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let too_short = || stale(&self.path, &self.identity, stat(&self.path).ok().flatten());
        if range.end > self.identity.size {
            return Err(too_short());
        }
        let length = range.end.saturating_sub(range.start) as usize;
        let mut bytes = Vec::<u8>::with_capacity(length);
        while bytes.len() < length {
            let (filled, offset) = (bytes.len(), (range.start + bytes.len() as u64) as libc::off_t);
            let spare = &mut bytes.spare_capacity_mut()[..length - filled];
            // SAFETY: the descriptor is open, and the kernel writes at most `spare.len()` bytes, into `spare`.
            let count = unsafe { libc::pread(self.file.as_raw_fd(), spare.as_mut_ptr().cast(), spare.len(), offset) };
            match count {
                0 => return Err(too_short()),
                // SAFETY: the kernel has just initialized `count` bytes after the first `filled`.
                1.. => unsafe { bytes.set_len(filled + count as usize) },
                _ => match io::Error::last_os_error() {
                    error if error.kind() == ErrorKind::Interrupted => {}
                    error => return Err(failed(&self.path)(error)),
                },
            }
        }
        Ok(bytes.into())
    }
}

/// `text` as an absolute path with no `.` or `..` in it. Links are resolved only as far as `..` requires.
pub(super) fn absolute(text: &str) -> Result<PathBuf> {
    if text.is_empty() {
        return Err(Error::Settings("a path or URL is empty".into()));
    }
    let mut path = PathBuf::new();
    for component in std::path::absolute(text).map_err(|error| Error::io(text, error))?.components() {
        if component != Component::ParentDir {
            path.push(component);
            continue;
        }
        if path.is_symlink() {
            path = path.canonicalize().map_err(|error| Error::io(text, error))?;
        }
        path.pop();
    }
    match path.to_str() {
        Some(_) => Ok(path),
        None => Err(Error::Settings(format!("the path {path:?} is not UTF-8; rename it"))),
    }
}

pub(crate) fn identity_of(metadata: &Metadata) -> Identity {
    let mtime_ns = metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
    Identity { size: metadata.len(), mtime_ns: Some(mtime_ns), etag: None }
}

pub(super) fn stat(path: &Path) -> Result<Option<Identity>> {
    Ok(unless_missing(path, fs::metadata(path))?.filter(Metadata::is_file).as_ref().map(identity_of))
}

pub(super) fn read_all(path: &Path) -> Result<Option<(Bytes, Identity)>> {
    let Some(mut file) = unless_missing(path, File::open(path))? else { return Ok(None) };
    let identity = identity_of(&file.metadata().map_err(failed(path))?);
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(failed(path))?;
    Ok(Some((bytes.into(), identity)))
}

pub(super) fn list(root: &Path) -> Result<Vec<(String, Identity)>> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(root).min_depth(1).follow_links(true) {
        let entry = entry.map_err(|error| match error.io_error() {
            Some(cause) => io::Error::new(cause.kind(), error.to_string()),
            None => io::Error::other(error),
        });
        let Some(entry) = unless_missing(root, entry)? else { continue };
        let name = entry.path().strip_prefix(root).ok().and_then(Path::to_str);
        if let (Some(name), Some(identity)) = (name, stat(entry.path())?) {
            files.push((name.to_owned(), identity));
        }
    }
    files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(files)
}

pub(super) fn names(folder: &Path) -> Result<Vec<String>> {
    let entries = unless_missing(folder, fs::read_dir(folder))?.into_iter().flatten();
    entries.map(|entry| Ok(entry.map_err(failed(folder))?.file_name().to_string_lossy().into_owned())).collect()
}

pub(super) fn put_if(path: &Path, bytes: &[u8], previous: Option<&Identity>) -> Result<()> {
    let live = stat(path)?;
    if live.as_ref() != previous {
        return Err(Error::Conflict(path.display().to_string()));
    }
    let mut file = temp_file(path)?;
    file.write_all(bytes).map_err(failed(path))?;
    // The file system's clock ticks in milliseconds, so two versions of one size could otherwise share an identity.
    let last = Duration::from_nanos(live.and_then(|live| live.mtime_ns?.try_into().ok()).unwrap_or(0));
    let modified = SystemTime::now().max(SystemTime::UNIX_EPOCH + last + Duration::from_micros(1));
    file.as_file().set_modified(modified).map_err(failed(path))?;
    put_file(path, file)
}

pub(super) fn temp_file(path: &Path) -> Result<NamedTempFile> {
    let folder = folder_of(path);
    create_folder(folder).map_err(failed(folder))?;
    // The umask narrows this, as for any new file; the default would keep other users from reading the index.
    let permissions = Permissions::from_mode(0o666);
    tempfile::Builder::new().prefix(TEMP_PREFIX).permissions(permissions).tempfile_in(folder).map_err(failed(folder))
}

pub(super) fn put_file(path: &Path, file: NamedTempFile) -> Result<()> {
    file.as_file().sync_all().map_err(failed(path))?;
    file.persist(path).map_err(|error| failed(path)(error.error))?;
    // A power cut can undo the rename until the folder is synced.
    sync_folder_of(path).map_err(failed(path))
}

pub(super) fn delete(path: &Path) -> Result<()> {
    unless_missing(path, fs::remove_file(path)).map(drop)
}

fn create_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    create_folder(folder_of(folder))?;
    match fs::create_dir(folder) {
        Err(error) if !folder.is_dir() => Err(error),
        _ => sync_folder_of(folder),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

fn unless_missing<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some).map_err(failed(path)),
    }
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::io(path.display(), error)
}

fn stale(path: &Path, stored: &Identity, live: Option<Identity>) -> Error {
    let (path, stored) = (path.display().to_string(), stored.clone());
    StaleFile { path, remote: false, bad_checksum: false, stored, live }.into()
}
