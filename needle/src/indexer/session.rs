//! One change to an index: read the registry, write new parts, swap the registry, delete what nothing names.
//!
//! The swap succeeds only if the registry is still the one that was read. On a disk, a lock that dies with its process
//! makes that check and the rename one step. On a store, a conditional PUT does.
//!
//! Parts are deleted only if they were listed before a swap that succeeded and does not name them. Any other writer that
//! made one of them had read an older registry, so its own swap must fail, however long it was paused.

use std::fs;

use chrono::{TimeDelta, Utc};
use formats::file::Identity;

use super::lock::Lock;
use crate::registry::{self, PARTS, REGISTRY, Registry, RetiredPart};
use crate::store::{Location, TEMP_PREFIX};
use crate::{Error, Result};

/// How long a part stays after the last registry that named it, so that running readers finish.
const GRACE: TimeDelta = TimeDelta::hours(1);

pub(super) struct Session<'a> {
    index: &'a Location,
    /// The registry as it was read, or why it could not be decoded. There is none before the first build.
    pub read: Option<Result<Registry>>,
    identity: Option<Identity>,
    _lock: Option<Lock>,
}

impl<'a> Session<'a> {
    pub fn begin(index: &'a Location) -> Result<Self> {
        let lock = Lock::take(index)?;
        let (read, identity) = Registry::fetch(index)?.map(|(bytes, id)| (Registry::decode(&bytes, index), id)).unzip();
        Ok(Session { index, read, identity, _lock: lock })
    }

    /// A session on an index that must exist, and its registry.
    pub fn existing(index: &'a Location) -> Result<(Self, Registry)> {
        let no_index = || Error::NoIndex(index.to_string());
        // Taking the lock would make the folder.
        if index.as_local().is_some_and(|folder| !folder.is_dir()) {
            return Err(no_index());
        }
        let mut session = Session::begin(index)?;
        let registry = session.read.take().ok_or_else(no_index)??;
        Ok((session, registry))
    }

    /// Replaces `old` with `new` if they differ or there is something to delete. Says how many files were deleted.
    pub fn publish(self, old: Option<&Registry>, mut new: Registry) -> Result<u64> {
        let (now, changed) = (Utc::now(), old != Some(&new));
        if changed {
            (new.version, new.updated_at) = (registry::new_id(), now);
            let unused =
                old.into_iter().flat_map(Registry::live_parts).filter(|id| !new.live_parts().any(|live| live == *id));
            let retired: Vec<_> = unused.map(|id| RetiredPart { id: id.clone(), at: now }).collect();
            new.retired.extend(retired);
        }
        let expired = new.retired.extract_if(.., |part| now - part.at > GRACE).count();
        let is_local = self.index.as_local().is_some();
        if !changed && expired == 0 && !is_local {
            return Ok(0);
        }

        let parts = self.index.join(PARTS)?;
        let named: std::collections::HashSet<_> =
            new.live_parts().chain(new.retired.iter().map(|part| &part.id)).collect();
        let ours = |name: &String| registry::is_id(name) || is_local && name.starts_with(".tmp");
        let listed = parts.list()?.into_iter().map(|(name, _)| name).filter(|name| ours(name) && !named.contains(name));
        let mut garbage = listed.map(|name| parts.join(&name)).collect::<Result<Vec<_>>>()?;
        garbage.extend(self.unfinished_registries()?);
        if changed || expired > 0 {
            new.nonce = rand::random();
            let bytes = new.encode().map_err(|error| Error::io(self.index, error))?;
            self.index.join(REGISTRY)?.put_if(bytes, self.identity.as_ref()).map_err(|error| match error {
                Error::Conflict(_) => Error::Conflict(self.index.to_string()),
                error => error,
            })?;
        }
        // The change has been made. What cannot be deleted now is listed again by the next one.
        let deleted = garbage.iter().map(|file| file.delete().inspect_err(|error| tracing::warn!("{error}")));
        Ok(deleted.flatten().count() as u64)
    }

    fn unfinished_registries(&self) -> Result<Vec<Location>> {
        let Some(folder) = self.index.as_local() else { return Ok(Vec::new()) };
        let entries = fs::read_dir(folder).map_err(|error| Error::io(self.index, error))?;
        let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        names.filter(|name| name.starts_with(TEMP_PREFIX)).map(|name| self.index.join(&name)).collect()
    }
}
