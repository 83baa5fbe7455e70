//! Bringing an index up to date with its origin: index what is new or changed, and drop what is gone.

use std::collections::{BTreeSet, HashSet};

use formats::schema::Binding;
use formats::wire::checksum;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use serde::Serialize;

use super::resolve::resolve;
use super::session::Session;
use super::survey::Tolerance;
use super::{FileProblem, Indexer, Settings};
use crate::fragment::check_whole;
use crate::origin::{Checkpoint, Columns, Listing, Origin, OriginSpec};
use crate::registry::{self, FragmentPart, Registry, Root, StatePart};
use crate::source::LiveFragment;
use crate::{Error, Progress, Result};

/// How far a refresh may go.
#[derive(Clone, Debug, Default)]
pub struct RefreshOptions {
    /// Lists a folder's files that cannot be read, and goes on without them. A table's files are never skipped.
    pub skip_unreadable: bool,
    /// When a skipped file has replaced an indexed one, keeps the old entries, so that lookups fail and do not miss.
    pub keep_replaced: bool,
    /// Accepts a result with no file.
    pub allow_empty: bool,
    /// Reads every file again, and replaces a registry that is damaged.
    pub rebuild: bool,
    /// Fails with [`Error::Conflict`] if the index has another origin, where otherwise it would take this one.
    pub same_origin: bool,
}

/// What a refresh did.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RefreshReport {
    /// Whether there is a new version.
    pub changed: bool,
    /// Whether an index was there, and had to be built anew.
    pub rebuilt: bool,
    /// The files in the index now.
    pub files: u64,
    /// Those that were read.
    pub files_added: u64,
    /// Those that were taken out, being gone or changed.
    pub files_dropped: u64,
    /// The rows that were added.
    pub rows_indexed: u64,
    /// The rows that were not, since their key is null.
    pub null_keys: u64,
    /// The size of all fragments.
    pub index_bytes: u64,
    /// How many fragments there are.
    pub fragments: u64,
    /// What time bounds and ordering apply to.
    pub time_column: Option<String>,
    /// The table's snapshot.
    pub snapshot: Option<String>,
    /// Files that were passed over, since they are not Parquet.
    pub not_parquet: Vec<String>,
    /// Files that lack a key column.
    pub without_key: Vec<String>,
    /// Files that were skipped.
    pub unreadable: Vec<FileProblem>,
}

/// One run of a refresh.
pub(super) struct Refresh<'a> {
    pub indexer: &'a Indexer,
    pub origin: &'a dyn Origin,
    pub settings: &'a Settings,
    pub options: &'a RefreshOptions,
    pub progress: &'a dyn Progress,
    pub old: Option<&'a Registry>,
    pub forgotten: BTreeSet<u64>,
    /// Files to read again even if they have not changed.
    pub required: HashSet<String>,
}

impl Indexer {
    /// Builds the index, or brings it up to date. Only new and changed files are read.
    pub fn refresh(
        &self,
        origin: &dyn Origin,
        settings: &Settings,
        options: &RefreshOptions,
        progress: &dyn Progress,
    ) -> Result<RefreshReport> {
        let mut session = Session::begin(&self.index)?;
        let old = match session.read.take().transpose() {
            Err(damaged @ Error::Damaged { .. }) => self.give_up_registry(damaged, settings, options).map(|()| None),
            Ok(None) => {
                let missing = Error::damaged(self.index.join(registry::REGISTRY)?, "it is missing");
                self.refuse_to_lose_forgotten(missing, options).map(|()| None)
            }
            old => old,
        }?;
        if options.same_origin && old.as_ref().is_some_and(|old| old.origin != origin.spec()) {
            return Err(Error::Conflict(self.index.to_string()));
        }
        let (forgotten, required) = (old.iter().flat_map(|old| &old.forgotten).copied().collect(), HashSet::new());
        Refresh { indexer: self, origin, settings, options, progress, old: old.as_ref(), forgotten, required }
            .run(session)
    }

    /// The fragments that can still be read. The files of a damaged one are then indexed again, as if they were new.
    fn sound_fragments(&self, parts: &[FragmentPart]) -> Result<(Vec<FragmentPart>, Vec<LiveFragment>)> {
        let mut checked = self.checked.lock();
        let open = |part: &FragmentPart| {
            let live = part.open(&self.index, &self.blocks)?;
            match live.fragment.bytes.is_remote() {
                _ if checked.contains(&part.id) => {}
                // Fetching all of an index at every run would cost too much. That is left to `verify`.
                true => _ = live.files()?,
                false => check_whole(&live.fragment, std::io::sink())?,
            }
            Ok(live)
        };
        let mut sound = (Vec::new(), Vec::new());
        for (part, live) in parts.iter().zip(parts.par_iter().map(open).collect::<Vec<_>>()) {
            match live {
                Err(Error::Damaged { path, reason }) => tracing::warn!("{path} is damaged ({reason}); rebuilding it"),
                live => sound.extend([(part.clone(), live?)]),
            }
        }
        *checked = sound.0.iter().map(|part| part.id.clone()).collect();
        Ok(sound)
    }
}

impl Refresh<'_> {
    pub fn run(self, session: Session) -> Result<RefreshReport> {
        let Refresh { indexer, old, settings, options, .. } = self;
        let named = settings.named(old)?;
        let old_parts = old.filter(|_| !options.rebuild).map_or(&[][..], |old| &old.fragments);
        let (parts, fragments) = indexer.sound_fragments(old_parts)?;
        let mut report = RefreshReport::default();
        let new = match (self.list(old.is_some_and(|old| old.fragments == parts))?, old) {
            (Some(listing), _) => self.apply(&listing, named, parts, &fragments, &mut report)?,
            (None, Some(old)) => {
                Registry { origin: self.origin.spec(), forgotten: self.forgotten.clone(), ..old.clone() }
            }
            (None, None) => return Err(Error::Catalog("the table gave no listing".into())),
        };
        report.changed = old != Some(&new);
        report.files = new.file_count();
        report.files_dropped = old.map_or(0, Registry::file_count) + report.files_added - report.files;
        report.index_bytes = new.index_bytes();
        report.fragments = new.fragments.len() as u64;
        report.time_column = new.table.time.as_ref().map(|time| time.column.to_string());
        report.snapshot.clone_from(&new.snapshot);
        if report.files == 0 && !options.allow_empty && self.refuses_to_be_empty(&new) {
            let data = if let OriginSpec::Folder { data } = &new.origin { data } else { &new.root.location };
            return Err(empty(data, &report, old.is_some()));
        }
        session.publish(old, new)?;
        Ok(report)
    }

    /// A new table has no file until its first commit. Any other index with none more likely comes of a mistake.
    fn refuses_to_be_empty(&self, new: &Registry) -> bool {
        self.old.map_or(matches!(new.table.binding, Binding::ByName { .. }), |old| old.file_count() > 0)
    }

    /// The origin's files, unless neither they nor anything else calls for work.
    fn list(&self, fragments_are_sound: bool) -> Result<Option<Listing>> {
        let Some(old) = self.old else { return self.origin.list(None) };
        let state = match old.state.as_ref().map(|state| state.read(&self.indexer.index)).transpose() {
            Err(Error::Damaged { .. }) => None,
            state => state?,
        };
        let Some(state) = state else { return self.origin.list(None) };
        // Even a rebuild shows a table its checkpoint: the index's field ids mean nothing in another table.
        let checkpoint = Checkpoint { snapshot: old.snapshot.clone(), state };
        if self.options.rebuild {
            return self.origin.list_anew(&checkpoint);
        }
        let idle = fragments_are_sound && self.required.is_empty() && self.settings.agree_with(old)?;
        match self.origin.list(Some(&checkpoint))? {
            None if !idle => self.origin.list_anew(&checkpoint),
            listing => Ok(listing),
        }
    }

    /// The registry that serves `listing`, once the fragments that it needs are written.
    fn apply(
        &self,
        listing: &Listing,
        named: registry::NamedColumns,
        mut parts: Vec<FragmentPart>,
        fragments: &[LiveFragment],
        report: &mut RefreshReport,
    ) -> Result<Registry> {
        let Refresh { indexer, old, settings, options, .. } = *self;
        let binding = match &listing.columns {
            Columns::Inferred { .. } => Binding::ByName { binary_as_string: settings.binary_as_string(old) },
            Columns::Declared { name_mapping, .. } => Binding::ById { name_mapping: name_mapping.clone() },
        };
        let skip = options.skip_unreadable && matches!(binding, Binding::ByName { .. });
        let tolerance = Tolerance { skip, keep_older: options.keep_replaced, required: &self.required };
        let mut survey = indexer.survey(listing, fragments, &binding, tolerance, self.progress)?;
        survey.check_key_types(&listing.columns, &named)?;
        let table = resolve(survey.fields(&listing.columns), binding, &named, settings, options.rebuild, old)?;
        if let Some(old) = old.filter(|_| !options.rebuild) {
            survey.check_columns_are_kept(&old.table, &table)?;
        }
        if old.is_some_and(|old| !self.forgotten.is_empty() && !table.keeps_hashes_of(&old.table)) {
            return Err(Error::Settings(
                "the key's columns or types have changed, so forgotten keys would show again; \
                 build a new index in another place, and forget them there"
                    .into(),
            ));
        }
        report.rebuilt = old.is_some_and(|old| {
            options.rebuild || !table.keeps_fragments_of(&old.table) || !survey.binds_as(&old.table.binding, &table)
        });
        if report.rebuilt {
            parts.clear();
            survey.files.iter_mut().for_each(|file| (file.indexed, file.current) = (None, false));
        }
        let keyless = survey.files.iter().filter(|file| !survey.has_key(file, &table));
        report.without_key = keyless.map(|file| file.listed.path.clone()).collect();
        (report.not_parquet, report.unreadable) = (survey.not_parquet, survey.unreadable);

        let mut new = Registry {
            version: old.map(|old| old.version.clone()).unwrap_or_default(),
            nonce: old.map_or(0, |old| old.nonce),
            updated_at: old.map(|old| old.updated_at).unwrap_or_default(),
            origin: self.origin.spec(),
            root: Root::new(&indexer.index, &listing.root),
            named,
            table,
            snapshot: listing.checkpoint.as_ref().and_then(|checkpoint| checkpoint.snapshot.clone()),
            state: None,
            fragments: Vec::new(),
            forgotten: self.forgotten.clone(),
            retired: old.map(|old| old.retired.clone()).unwrap_or_default(),
        };
        let added = self.add_files(listing, &mut survey.files, &new, tolerance, report)?;
        parts.iter_mut().for_each(|part| part.dropped = (0..part.descriptor.files).collect::<RoaringBitmap>());
        for (part, number) in survey.files.iter().filter(|file| file.current).filter_map(|file| file.indexed) {
            parts[part].dropped.remove(number);
        }
        new.fragments = parts.into_iter().filter(|part| part.live_files() > 0).chain(added).collect();
        new.state = listing.checkpoint.as_ref().map(|checkpoint| self.store_state(checkpoint)).transpose()?;
        Ok(new)
    }

    fn store_state(&self, checkpoint: &Checkpoint) -> Result<StatePart> {
        let (index, checksum) = (&self.indexer.index, checksum(&checkpoint.state));
        let mut old = self.old.into_iter().flat_map(|old| &old.state);
        if let Some(same) = old.find(|old| old.checksum == checksum && old.read(index).is_ok()) {
            return Ok(same.clone());
        }
        let id = registry::new_id();
        registry::part(index, &id)?.put_if(checkpoint.state.clone(), None)?;
        Ok(StatePart { id, checksum })
    }
}

fn empty(data: &str, report: &RefreshReport, had_index: bool) -> Error {
    let others = match (report.unreadable.first(), report.not_parquet.first()) {
        (Some(FileProblem { path, reason }), _) => format!(" ({path} cannot be read: {reason})"),
        (None, Some(path)) => format!(" ({path} is not Parquet)"),
        (None, None) => String::new(),
    };
    let effect = if had_index { "This would empty the index, so it is left as it was" } else { "No index was made" };
    Error::Settings(format!("{data} has no data files{others}. {effect}; pass --allow-empty if that is right"))
}
