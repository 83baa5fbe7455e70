//! The commands that look after a lake's catalog and WALs.

use clap::Args;
use comfy_table::{Table, presets};
use lake::engine::{self, ListedWal, Wals};
use serde_json::json;
use uuid::Uuid;

use super::output::OutputFlags;
use crate::serve::cluster::Place;

#[derive(Args)]
struct LakeFlags {
    /// The lake: a folder or an object-store URL
    #[arg(long, value_name = "DIR_OR_URL")]
    lake: String,

    #[command(flatten)]
    place: Place,
}

impl LakeFlags {
    fn wals(&self) -> anyhow::Result<Wals> {
        Ok(Wals::open(self.place.catalog_options(&self.lake)?)?)
    }
}

/// List the write-ahead logs that may hold uncommitted rows of a lake
#[derive(Args)]
#[command(after_help = "Example:\n  needle wals --lake s3://logs/lake --lake-catalog postgres://needle@db/lake")]
pub struct ListWals {
    #[command(flatten)]
    lake: LakeFlags,

    #[command(flatten)]
    output: OutputFlags,
}

impl ListWals {
    pub fn run(self) -> anyhow::Result<()> {
        let wals = self.lake.wals()?.list()?;
        self.output.report(&json!({"wals": wals}), |_| describe(&wals))
    }
}

fn describe(wals: &[ListedWal]) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(["WAL", "Last seen", "State", "Tasks waiting", "Data folder"]);
    for wal in wals {
        let (state, waiting) = if wal.retired { ("retired", 0) } else { ("listed", wal.tasks_waiting) };
        let seen = wal.seen_at.to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
        let folder = wal.data_dir.escape_debug().to_string();
        table.add_row([wal.id.to_string(), seen, state.into(), waiting.to_string(), folder]);
    }
    table.to_string()
}

/// Commit what is mirrored of a lost write-ahead log, and let delete tasks go on without it
#[derive(Args)]
#[command(after_help = "Example:\n  needle retire-wal 6f1c2a9e-8d4b-4c7a-9b1e-3a5d7f9c0e2b --lake lake")]
pub struct RetireWal {
    /// The log's id, from `needle wals`
    id: Uuid,

    #[command(flatten)]
    lake: LakeFlags,

    /// Take a retirement back, so that the log's rows are committed at its next start
    #[arg(long)]
    undo: bool,

    #[command(flatten)]
    output: OutputFlags,
}

impl RetireWal {
    pub fn run(self) -> anyhow::Result<()> {
        let (wals, id) = (self.lake.wals()?, self.id);
        let outcome = if self.undo {
            wals.readmit(id)?;
            "is listed again. Start its ingester, then resubmit the delete tasks that ran while it was retired."
        } else {
            wals.retire(id)?;
            "is retired. Its rows that were neither committed nor mirrored are not in the lake."
        };
        self.output.report(&json!({"id": id.to_string(), "retired": !self.undo}), |_| format!("{id} {outcome}"))
    }
}

/// Move a stopped lake's catalog from its data folder to Postgres
#[derive(Args)]
#[command(after_help = "Example:\n  needle move-catalog --lake lake --lake-catalog postgres://needle@db/lake")]
pub struct MoveCatalog {
    #[command(flatten)]
    lake: LakeFlags,

    #[command(flatten)]
    output: OutputFlags,
}

impl MoveCatalog {
    pub fn run(self) -> anyhow::Result<()> {
        let options = self.lake.place.options(&self.lake.lake)?;
        let Some(to) = &options.catalog else { anyhow::bail!("give --lake-catalog, the empty database to move to") };
        engine::move_catalog(&options, to)?;
        let moved = "The catalog is moved. Start needled with this --lake-catalog, and the same --data-dir.";
        self.output.report(&json!({"moved": true}), |_| moved.into())
    }
}
