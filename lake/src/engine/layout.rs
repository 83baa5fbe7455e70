//! Where things are in a lake, and whose lake it is.

use std::fmt;
use std::fs::File;
use std::io::Write;

use needle::store::Location;
use needle::{Error, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Tenant;
use super::catalog::{Catalog, Owner};

pub(super) const MARKER: &str = "needle-lake.json";
const FORMAT: u32 = 1;

/// A table's folder, from the lake's.
pub(super) fn table_folder(tenant: &Tenant, name: &str, uuid: Uuid) -> String {
    format!("tenants/{tenant}/{name}-{}", uuid.simple())
}

/// A name that no other file has, and that sorts after those made before it.
pub(super) fn unique_name() -> String {
    Uuid::now_v7().simple().to_string()
}

/// Durably writes a new file.
pub(super) fn put(location: &Location, bytes: &[u8]) -> Result<()> {
    let mut file = location.temp_file()?;
    file.write_all(bytes).map_err(|error| Error::io(location, error))?;
    location.put_file(file)
}

/// The bytes of a file that must be there.
pub(super) fn read(location: &Location) -> Result<bytes::Bytes> {
    Ok(location.read_all()?.ok_or_else(|| Error::unreadable(location, "it is missing"))?.0)
}

/// Files that nothing names yet. They are deleted unless they are [kept](Self::keep).
#[derive(Default)]
pub(super) struct Staged(Vec<Location>);

impl Staged {
    pub fn add(&mut self, file: Location) -> Location {
        self.0.push(file.clone());
        file
    }

    pub fn append(&mut self, mut other: Staged) {
        self.0.append(&mut other.0);
    }

    pub fn keep(mut self) -> Vec<Location> {
        std::mem::take(&mut self.0)
    }
}

impl From<Vec<Location>> for Staged {
    fn from(files: Vec<Location>) -> Self {
        Staged(files)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        // A store that is down would make each of them wait.
        if let Err(error) = self.0.iter().try_for_each(Location::delete) {
            tracing::debug!("cannot delete an unused file: {error}");
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Marker {
    format: u32,
    catalog_id: String,
}

impl Marker {
    fn naming(catalog_id: String) -> bytes::Bytes {
        serde_json::json!(Marker { format: FORMAT, catalog_id }).to_string().into()
    }
}

/// Binds `lake` and `catalog` to each other, or checks that they are. Gives the lake as its tables spell it.
pub(super) fn claim(lake: &Location, catalog: &Catalog) -> Result<Location> {
    let location = lake.join(MARKER)?;
    if lake.as_local().is_some_and(|folder| !folder.is_dir()) {
        // This makes the folder, durably.
        location.temp_file()?;
    }
    // On a disk, a conditional write needs a lock.
    let lock = |folder| File::open(folder).and_then(|folder| folder.lock().map(|()| folder));
    let _lock = lake.as_local().map(lock).transpose().map_err(|error| Error::io(lake, error))?;
    let foreign = || {
        Error::Settings(format!(
            "the lake at {lake} belongs to another catalog; start with the --lake-catalog or --data-dir that has it, \
             move that catalog with `needle move-catalog`, or give --lake an empty location"
        ))
    };
    // Read in the reverse of the order in which they are made, since other processes may be making them now.
    let has_tables = catalog.has_tables()?;
    let read_marker = || location.read_all()?.map(|(bytes, _)| parse(&bytes, &location)).transpose();
    let marker = read_marker()?;
    let owner = match catalog.owner()? {
        Some(owner) => owner,
        None if marker.is_some() => return Err(foreign()),
        None => catalog.set_owner(Owner { id: unique_name(), lake: lake.to_string() })?,
    };
    let recorded = lake.stores().locate(&owner.lake)?;
    let real = |lake: &Location| lake.as_local()?.canonicalize().ok();
    if recorded != *lake && real(&recorded).is_none_or(|recorded| Some(recorded) != real(lake)) {
        return Err(Error::Settings(format!(
            "this catalog's tables are at {recorded}, not at {lake}, and Iceberg's paths are absolute; \
             move or link the lake to {recorded}, or use another --data-dir for another lake"
        )));
    }
    match marker {
        Some(marker) if marker.catalog_id == owner.id => {}
        Some(_) => return Err(foreign()),
        None if has_tables => {
            return Err(Error::Settings(format!(
                "the catalog has tables, but {location} is missing; mount or restore the lake, \
                 or use an empty --data-dir for a new one"
            )));
        }
        None => match location.put_if(Marker::naming(owner.id.clone()), None) {
            Err(Error::Conflict(_)) if read_marker()?.is_some_and(|marker| marker.catalog_id == owner.id) => {}
            Err(Error::Conflict(_)) => return Err(foreign()),
            outcome => outcome?,
        },
    }
    Ok(recorded)
}

/// The id of the catalog that an existing lake belongs to.
pub(super) fn marked_owner(lake: &Location) -> Result<String> {
    let location = lake.join(MARKER)?;
    let (bytes, _) = location.read_all()?.ok_or_else(|| Error::Settings(format!("there is no lake at {lake}")))?;
    Ok(parse(&bytes, &location)?.catalog_id)
}

/// Gives a lake that belongs to the catalog `from` to the catalog `to`.
pub(super) fn hand_over(lake: &Location, from: &str, to: String) -> Result<()> {
    let location = lake.join(MARKER)?;
    match location.read_all()? {
        Some((bytes, version)) if parse(&bytes, &location)?.catalog_id == from => {
            location.put_if(Marker::naming(to), Some(&version))
        }
        _ => Err(Error::Settings(format!("{location} has changed meanwhile; stop whatever else is using the lake"))),
    }
}

fn parse(bytes: &[u8], location: &Location) -> Result<Marker> {
    let marker: Marker = serde_json::from_slice(bytes).map_err(|error| Error::unreadable(location, error))?;
    check_format(location, marker.format.into(), FORMAT.into()).map(|()| marker)
}

/// Refuses `what` unless it is in the format that this version writes.
pub(super) fn check_format(what: impl fmt::Display, found: i64, known: i64) -> Result<()> {
    if found == known {
        return Ok(());
    }
    Err(Error::Settings(format!("{what} has format {found}, and this version reads format {known}; upgrade Needle")))
}
