//! The `iceberg` crate's FileIO, over Needle's stores. Paths are used as written, and writes are durable.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use iceberg::io::{FileIO, FileIOBuilder, FileMetadata, FileRead, FileWrite, InputFile, OutputFile};
use iceberg::io::{Storage, StorageConfig, StorageFactory};
use iceberg::{Error, ErrorKind, Result};
use needle::store::{Location, Reader, Stores};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

/// A FileIO that reaches files through `stores`. Its futures need a Tokio runtime.
pub fn file_io(stores: &Stores) -> FileIO {
    FileIOBuilder::new(Arc::new(NeedleStorage { stores: stores.clone() })).build()
}

/// An error of the `iceberg` crate, in the words of the store if that is where it began.
pub(crate) fn reason(error: &Error) -> String {
    match std::error::Error::source(error) {
        Some(cause) if cause.is::<needle::Error>() => cause.to_string(),
        Some(cause) => format!("{}: {cause}", error.message()),
        None => error.message().to_owned(),
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct NeedleStorage {
    /// Holds secrets, so a deserialized copy takes the environment's.
    #[serde(skip)]
    stores: Stores,
}

impl NeedleStorage {
    async fn at<T: Send + 'static>(
        &self,
        path: &str,
        work: impl FnOnce(&Location) -> needle::Result<T> + Send + 'static,
    ) -> Result<T> {
        let location = self.stores.locate_literal(path);
        blocking(move || work(&location?)).await
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> needle::Result<T> + Send + 'static) -> Result<T> {
    let failed = || Error::new(ErrorKind::Unexpected, "storage failed");
    let done = tokio::task::spawn_blocking(work).await.map_err(|error| failed().with_source(error))?;
    done.map_err(|error| failed().with_source(error))
}

fn missing(file: &Location) -> needle::Error {
    needle::Error::io(file, std::io::Error::new(std::io::ErrorKind::NotFound, "no such file"))
}

#[typetag::serde]
impl StorageFactory for NeedleStorage {
    fn build(&self, _config: &StorageConfig) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
#[typetag::serde]
impl Storage for NeedleStorage {
    async fn exists(&self, path: &str) -> Result<bool> {
        self.at(path, |file| Ok(file.stat()?.is_some())).await
    }

    async fn metadata(&self, path: &str) -> Result<FileMetadata> {
        self.at(path, |file| Ok(FileMetadata { size: file.stat()?.ok_or_else(|| missing(file))?.size })).await
    }

    async fn read(&self, path: &str) -> Result<Bytes> {
        self.at(path, |file| Ok(file.read_all()?.ok_or_else(|| missing(file))?.0)).await
    }

    async fn reader(&self, path: &str) -> Result<Box<dyn FileRead>> {
        Ok(Box::new(Ranges(self.at(path, |file| file.open(None)).await?)))
    }

    async fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        let mut writer = self.writer(path).await?;
        writer.write(bytes).await?;
        writer.close().await.map(drop)
    }

    async fn writer(&self, path: &str) -> Result<Box<dyn FileWrite>> {
        let open = self.at(path, |file| Ok((file.clone(), file.temp_file()?))).await?;
        Ok(Box::new(Upload { open: Some(open), size: 0 }))
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.at(path, Location::delete).await
    }

    async fn delete_prefix(&self, path: &str) -> Result<()> {
        self.at(path, |folder| folder.list()?.iter().try_for_each(|(name, _)| folder.join(name)?.delete())).await
    }

    async fn delete_stream(&self, mut paths: BoxStream<'static, String>) -> Result<()> {
        while let Some(path) = paths.next().await {
            self.delete(&path).await?;
        }
        Ok(())
    }

    fn new_input(&self, path: &str) -> Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), path.to_owned()))
    }

    fn new_output(&self, path: &str) -> Result<OutputFile> {
        Ok(OutputFile::new(Arc::new(self.clone()), path.to_owned()))
    }
}

struct Ranges(Reader);

#[async_trait]
impl FileRead for Ranges {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let reader = self.0.clone();
        blocking(move || reader.read(range)).await
    }
}

/// A file that appears when it is closed, and never after a write has failed.
struct Upload {
    open: Option<(Location, NamedTempFile)>,
    size: u64,
}

impl Upload {
    fn take(&mut self) -> Result<(Location, NamedTempFile)> {
        self.open.take().ok_or_else(|| Error::new(ErrorKind::Unexpected, "the file is closed or has failed"))
    }
}

#[async_trait]
impl FileWrite for Upload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let (target, mut file) = self.take()?;
        self.size += bytes.len() as u64;
        let written = blocking(move || match file.write_all(&bytes) {
            Ok(()) => Ok((target, file)),
            Err(error) => Err(needle::Error::io(target, error)),
        });
        self.open = Some(written.await?);
        Ok(())
    }

    async fn close(&mut self) -> Result<FileMetadata> {
        let (target, file) = self.take()?;
        blocking(move || target.put_file(file)).await?;
        Ok(FileMetadata { size: self.size })
    }
}
