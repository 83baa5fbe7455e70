//! Requests about one name on an object store.

use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use formats::file::Identity;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error as StoreError, GetOptions, ObjectMeta, ObjectStoreExt, PutMode, UpdateVersion};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::bucket::{Bucket, Client, Kind};
use super::{failure, listing};
use crate::{Error, Result, StaleFile};

const ESCAPED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'=').remove(b'*');
const PART_BYTES: u64 = 16 << 20;
const MAX_PARTS: u64 = 10_000;
const PARALLEL_PARTS: usize = 4;

#[derive(Clone)]
pub(super) struct Object {
    pub bucket: Arc<Bucket>,
    pub path: Path,
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (url, path) = (&self.bucket.url, self.path.as_ref());
        match self.bucket.kind {
            _ if path.is_empty() => f.write_str(url),
            Kind::Http => write!(f, "{url}/{}", utf8_percent_encode(path, ESCAPED_IN_URLS)),
            _ => write!(f, "{url}/{path}"),
        }
    }
}

impl Object {
    pub fn new(bucket: Arc<Bucket>, name: &str) -> Result<Self> {
        match Path::parse(name) {
            Ok(path) => Ok(Object { bucket, path }),
            Err(_) => Err(Error::Settings(format!(
                "cannot use the name {name:?} in {}: it has an empty, `.` or `..` part, or a control character",
                bucket.url
            ))),
        }
    }

    fn client(&self) -> Result<Client> {
        self.bucket.client(&self.path)
    }

    fn failed(&self, error: StoreError) -> Error {
        Error::io(self, failure::explain(&error))
    }

    fn unless_missing<T>(&self, result: object_store::Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if failure::is_missing(&error) => Ok(None),
            result => result.map(Some).map_err(|error| self.failed(error)),
        }
    }

    async fn head(&self) -> Result<Option<ObjectMeta>> {
        if self.path.is_root() {
            return Ok(None);
        }
        self.unless_missing(self.client()?.head(&self.path).await)
    }

    pub async fn stat(&self) -> Result<Option<Identity>> {
        Ok(self.head().await?.as_ref().map(identity_of))
    }

    pub async fn read_all(&self) -> Result<Option<(Bytes, Identity)>> {
        let Some(reply) = self.unless_missing(self.client()?.get(&self.path).await)? else { return Ok(None) };
        let identity = identity_of(&reply.meta);
        Ok(Some((self.body(reply, identity.size).await?, identity)))
    }

    /// Exactly the bytes of `range`, from the `expected` version.
    pub async fn read(&self, range: Range<u64>, expected: Option<&Identity>) -> Result<Bytes> {
        // A weak tag never satisfies If-Match; the reply's tag is compared below either way.
        let etag = expected.and_then(|identity| identity.etag.as_ref()).filter(|etag| !etag.starts_with("W/"));
        let options = GetOptions::new().with_range(Some(range.clone())).with_if_match(etag);
        let reply = match self.client()?.get_opts(&self.path, options).await {
            Ok(reply) => reply,
            Err(error) if failure::is_missing(&error) => return Err(self.stale(expected, None)),
            Err(error) if matches!(failure::status(&error), Some(412 | 416)) => {
                return Err(self.stale(expected, self.stat().await?));
            }
            Err(error) => return Err(self.failed(error)),
        };
        let live = identity_of(&reply.meta);
        if reply.range != range || expected.is_some_and(|expected| !expected.matches(&live)) {
            return Err(self.stale(expected, Some(live)));
        }
        match self.body(reply, range.end - range.start).await {
            Ok(bytes) => Ok(bytes),
            // A body may break off because the object was replaced under it.
            Err(error) => match self.stat().await {
                Ok(now) if now.as_ref().is_none_or(|now| !live.matches(now)) => Err(self.stale(expected, now)),
                _ => Err(error),
            },
        }
    }

    /// The reply's bytes, in a buffer of their own size: a slice of the connection's buffer would keep all of it alive.
    async fn body(&self, reply: object_store::GetResult, length: u64) -> Result<Bytes> {
        let mut bytes = Vec::with_capacity(length.min(PART_BYTES * 4) as usize);
        let mut chunks = reply.into_stream();
        while bytes.len() as u64 <= length
            && let Some(chunk) = chunks.try_next().await.map_err(|error| self.failed(error))?
        {
            bytes.extend_from_slice(&chunk);
        }
        if bytes.len() as u64 != length {
            let reason = format!("the store sent {} bytes in place of {length}", bytes.len());
            return Err(Error::io(self, std::io::Error::other(reason)));
        }
        Ok(bytes.into())
    }

    fn stale(&self, expected: Option<&Identity>, live: Option<Identity>) -> Error {
        let stored = expected.cloned().unwrap_or(super::reader::UNKNOWN);
        StaleFile { path: self.to_string(), remote: true, bad_checksum: false, stored, live }.into()
    }

    pub async fn list(&self) -> Result<Vec<(String, Identity)>> {
        let client = self.client()?;
        let objects = match self.bucket.kind {
            Kind::Http => listing::by_level(&client, &self.path).await,
            // S3's directory buckets list in no order.
            Kind::S3 | Kind::Google if !self.bucket.url.ends_with("-s3") => {
                listing::in_spans(&client, &self.path).await
            }
            _ => client.list(Some(&self.path)).try_collect().await,
        };
        let prefix = if self.path.is_root() { String::new() } else { format!("{}/", self.path) };
        let objects = objects.map_err(|error| self.failed(error))?;
        let named = |meta: ObjectMeta| Some((meta.location.as_ref().strip_prefix(&prefix)?.into(), identity_of(&meta)));
        let mut files: Vec<(String, Identity)> = objects.into_iter().filter_map(named).collect();
        files.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(b.1.size.cmp(&a.1.size)));
        files.dedup_by(|a, b| a.0 == b.0);

        // A folder's marker (`day=7/`) is listed without its slash, so it looks like an empty file.
        let holds_files = |name: &str| {
            let folder = format!("{name}/");
            files.get(files.partition_point(|file| file.0 < folder)).is_some_and(|file| file.0.starts_with(&folder))
        };
        let is_marker: Vec<bool> = files.iter().map(|(name, file)| file.size == 0 && holds_files(name)).collect();
        Ok(files.into_iter().zip(is_marker).filter(|(_, is_marker)| !is_marker).map(|(file, _)| file).collect())
    }

    /// The names of some objects under this one, from one page of a listing.
    pub async fn sample(&self) -> Result<Vec<String>> {
        let client = self.client()?;
        let objects = match self.bucket.kind {
            Kind::Http => client.list_with_delimiter(Some(&self.path)).await.map(|listing| listing.objects),
            _ => client.list(Some(&self.path)).take(1000).try_collect().await,
        };
        let name = |meta: &ObjectMeta| Some(Path::from_iter(meta.location.prefix_match(&self.path)?).into());
        Ok(objects.map_err(|error| self.failed(error))?.iter().filter_map(name).collect())
    }

    pub async fn put_if(&self, bytes: Bytes, previous: Option<Identity>) -> Result<()> {
        let conflict = || Error::Conflict(self.to_string());
        let mode = match previous {
            None => PutMode::Create,
            // Google's condition is on a generation number, which an identity does not hold.
            Some(previous) if self.bucket.kind == Kind::Google => {
                let live =
                    self.head().await?.filter(|live| previous.matches(&identity_of(live))).ok_or_else(conflict)?;
                PutMode::Update(UpdateVersion { e_tag: live.e_tag, version: live.version })
            }
            Some(previous) => PutMode::Update(UpdateVersion { e_tag: previous.etag, version: None }),
        };
        let Err(error) = self.client()?.put_opts(&self.path, bytes.clone().into(), mode.into()).await else {
            return Ok(());
        };
        // If a reply was lost, the retry failed its condition against our own bytes.
        let lost = matches!(error, StoreError::Precondition { .. } | StoreError::AlreadyExists { .. });
        match self.read_all().await {
            Ok(Some((live, _))) if live == bytes => Ok(()),
            Ok(_) if lost => Err(conflict()),
            Err(unknown) if lost => Err(unknown),
            _ => Err(self.failed(error)),
        }
    }

    pub async fn upload(&self, mut file: std::fs::File) -> Result<()> {
        let client = self.client()?;
        let size = file.metadata().map_err(|error| Error::io(self, error))?.len();
        let part_bytes = PART_BYTES.max(size.div_ceil(MAX_PARTS));
        let mut next_part = || {
            let mut part = Vec::with_capacity(part_bytes.min(size) as usize);
            let read = tokio::task::block_in_place(|| file.by_ref().take(part_bytes).read_to_end(&mut part));
            read.map(|_| part).map_err(|error| Error::io(self, error))
        };
        if size <= part_bytes {
            return client.put(&self.path, next_part()?.into()).await.map(drop).map_err(|error| self.failed(error));
        }
        let mut upload = client.put_multipart(&self.path).await.map_err(|error| self.failed(error))?;
        let done = async {
            let mut sending = FuturesUnordered::new();
            for _ in 0..size.div_ceil(part_bytes) {
                if sending.len() == PARALLEL_PARTS {
                    sending.try_next().await.map_err(|error| self.failed(error))?;
                }
                sending.push(upload.put_part(next_part()?.into()));
            }
            sending.try_collect::<()>().await.map_err(|error| self.failed(error))?;
            upload.complete().await.map(drop).map_err(|error| self.failed(error))
        }
        .await;
        if done.is_err() && upload.abort().await.is_err() {
            tracing::warn!("the parts of a failed upload to {self} could not be removed");
        }
        done
    }

    pub async fn delete(&self) -> Result<()> {
        self.unless_missing(self.client()?.delete(&self.path).await).map(drop)
    }
}

fn identity_of(meta: &ObjectMeta) -> Identity {
    // Headers give whole seconds and listings may give more. Zero stands for a time that the server left out.
    let mtime_ns = meta.last_modified.timestamp().checked_mul(1_000_000_000).filter(|ns| *ns != 0);
    Identity { size: meta.size, mtime_ns, etag: meta.e_tag.clone() }
}
