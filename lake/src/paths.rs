//! From the paths in a table's metadata to where its files are. Paths are never decoded.

use needle::Result;
use needle::store::Location;

use crate::catalog::Loaded;

#[derive(Clone)]
pub(crate) struct Paths {
    /// The table's folder according to its metadata.
    written: Location,
    /// The table's folder. It differs from `written` if a table named by path has been moved or copied.
    pub root: Location,
}

impl Paths {
    /// `manifest_list` tells a table that moved whole from a metadata file that was copied alone.
    pub fn new(written: Location, table: &Loaded, manifest_list: Option<&str>) -> Result<Self> {
        let folder = table.found_at.as_ref().and_then(|file| file.parent()?.parent());
        if let (Some(root), Some(manifest_list)) = (folder.filter(|folder| *folder != written), manifest_list) {
            let moved = Paths { written: written.clone(), root };
            let name = moved.name(manifest_list)?;
            if name.starts_with("metadata/") && moved.root.join(&name)?.stat()?.is_some() {
                return Ok(moved);
            }
        }
        Ok(Paths { root: written.clone(), written })
    }

    /// What the root joins to reach `path`: relative if it is in the table's folder.
    pub fn name(&self, path: &str) -> Result<String> {
        let file = self.written.stores().locate_literal(path)?;
        Ok(file.relative_to(&self.written).map_or_else(|| file.to_string(), str::to_owned))
    }

    pub fn locate(&self, path: &str) -> Result<Location> {
        self.root.join(&self.name(path)?)
    }
}
