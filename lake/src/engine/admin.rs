//! What an operator does to a lake from outside its processes: retiring WALs, and moving the catalog.

use chrono::{DateTime, Utc};
use needle::{Error, Result};
use serde::Serialize;
use tempfile::TempDir;
use uuid::Uuid;
use wal::Wal;

use super::catalog::{self, Catalog, Owner, Statement, parse_uuid};
use super::error::wal_failed;
use super::layout::{self, unique_name};
use super::{Lake, Options};

/// The catalog's list of WALs. It may be used while the lake runs.
pub struct Wals {
    lake: Lake,
    _data_dir: TempDir,
}

/// A WAL that may hold uncommitted rows.
#[derive(Serialize)]
pub struct ListedWal {
    /// Its id.
    pub id: Uuid,
    /// The data folder that it is in, on its own machine.
    pub data_dir: String,
    /// Where its sealed segments are copied to.
    pub mirror: Option<String>,
    /// Its last commit or heartbeat.
    pub seen_at: DateTime<Utc>,
    /// Whether it has been retired.
    pub retired: bool,
    /// How many delete tasks it has yet to commit for.
    pub tasks_waiting: i64,
}

impl Wals {
    /// Uses no WAL of the lake's own.
    pub fn open(options: Options) -> Result<Wals> {
        layout::marked_owner(&options.lake)?;
        let folder = TempDir::new().map_err(|error| Error::io("a temporary folder", error))?;
        let (catalog, data_dir) = (Some(options.catalog_url()), folder.path().into());
        let lake = Lake::open(Options { catalog, data_dir, commit_every: None, sweep_every: None, ..options })?;
        Ok(Wals { lake, _data_dir: folder })
    }

    /// Those that were heard from longest ago come first.
    pub fn list(&self) -> Result<Vec<ListedWal>> {
        const LIST: &str = "SELECT wal_id, data_dir, mirror, seen_ms, retired_ms, \
            (SELECT count(*) FROM needle_barriers WHERE needle_barriers.wal_id = needle_wals.wal_id) \
            FROM needle_wals ORDER BY seen_ms";
        let listed = |(id, data_dir, mirror, seen_ms, retired_ms, tasks_waiting): (String, _, _, _, Option<i64>, _)| {
            let (seen_at, retired) =
                (DateTime::from_timestamp_millis(seen_ms).unwrap_or_default(), retired_ms.is_some());
            Ok(ListedWal { id: parse_uuid(&id)?, data_dir, mirror, seen_at, retired, tasks_waiting })
        };
        self.lake.shared.catalog.select(Statement::new(LIST))?.into_iter().map(listed).collect()
    }

    /// Commits what is mirrored of a WAL, and then lets delete tasks go on without it.
    pub fn retire(&self, id: Uuid) -> Result<()> {
        const RETIRE: &str = "UPDATE needle_wals SET retired_ms = $now WHERE wal_id = $1 AND retired_ms IS NULL";
        let (shared, listed) = (&self.lake.shared, self.find(id)?);
        if let Some(mirror) = listed.mirror.filter(|_| !listed.retired)
            && let Some(backlog) = shared.backlog(id, &mirror)?
        {
            shared.commit_backlog(&backlog, None)?;
        }
        shared.catalog.change(Statement::new(RETIRE).bind(id)).map(drop)
    }

    /// Lets a retired WAL commit its rows at its next start.
    pub fn readmit(&self, id: Uuid) -> Result<()> {
        let readmit = Statement::new("UPDATE needle_wals SET retired_ms = NULL WHERE wal_id = $1");
        self.lake.shared.catalog.change(readmit.bind(self.find(id)?.id)).map(drop)
    }

    fn find(&self, id: Uuid) -> Result<ListedWal> {
        let unknown = || Error::Settings(format!("the catalog lists no WAL {id}; `needle wals` shows those it does"));
        self.list()?.into_iter().find(|listed| listed.id == id).ok_or_else(unknown)
    }
}

/// Copies the catalog in `options.data_dir` to the empty one at the URL `to`, and makes that the lake's.
///
/// Rewriting the lake's marker is the one step that counts. Before it the old catalog works, and this may be run again.
pub fn move_catalog(options: &Options, to: &str) -> Result<()> {
    let (marked, target) = (layout::marked_owner(&options.lake)?, Catalog::open(to)?);
    if target.owner()?.is_some_and(|owner| owner.id == marked) {
        return Ok(());
    }
    if !options.data_dir.join(catalog::FILE).is_file() {
        let folder = options.data_dir.display();
        return Err(Error::Settings(format!(
            "there is no catalog in {folder}; give the --data-dir that the lake runs with"
        )));
    }
    // Its lock keeps the lake stopped.
    let (wal, mut replay) = Wal::open(&options.data_dir.join("wal"), options.wal.clone()).map_err(wal_failed)?;
    let source = Catalog::open(&catalog::url_in(&options.data_dir))?;
    let lake = layout::claim(&options.lake, &source)?.to_string();

    // A new id, so that no copy of the old catalog opens the lake. Its start shows an earlier try at this move.
    let heir = format!("{marked}.");
    if target.owner()?.is_some_and(|owner| !owner.id.starts_with(&heir)) {
        return Err(Error::Settings("--lake-catalog is the catalog of another lake; give an empty database".into()));
    }
    if replay.next().is_some() {
        source.list_stopped_log(wal.id(), &options.data_dir)?;
    }
    let id = heir + &unique_name();
    source.copy_to(&target, &Owner { id: id.clone(), lake })?;
    layout::hand_over(&options.lake, &marked, id)
}
