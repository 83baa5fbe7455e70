//! Scans of a real lake, held equal to stock DataFusion over the same rows in memory.

mod random;
mod reads;

use std::ops::Range;
use std::time::Duration;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::compute::cast;
use arrow::datatypes::{FieldRef, Schema};
use arrow::util::display::array_value_to_string;
use datafusion::datasource::MemTable;
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionConfig, SessionContext};
use formats::ingest::IndexConfig;
use lake::engine::{CommitMode, Lake, Options, Tenant};
use needle::store::Stores;
use serde_json::json;
use tempfile::TempDir;

use super::*;

const SECOND: i64 = 1_000_000;

/// A lake with a table `t`, which commits only when told to.
struct Fixture {
    lake: Lake,
    /// Each write's ids and times, and whether the table had `extra` then.
    written: Vec<(Range<i64>, Vec<i64>, bool)>,
    _folder: TempDir,
}

struct Outcome {
    rows: Vec<String>,
    stats: ScanStats,
    plan: Arc<dyn ExecutionPlan>,
}

fn config(has_extra: bool) -> IndexConfig {
    let columns = [("id", "long"), ("at", "datetime"), ("k", "text"), ("n", "long"), ("host", "text"), ("x", "double")];
    let field = |(name, kind): (&str, &str)| json!({"name": name, "type": kind, "required": name == "at"});
    let fields: Vec<_> = columns.into_iter().chain(has_extra.then_some(("extra", "text"))).map(field).collect();
    let mapping = json!({"timestamp_field": "at", "key_fields": ["k", "n"], "field_mappings": fields});
    IndexConfig::parse(json!({"index_id": "t", "doc_mapping": mapping}).to_string().as_bytes()).unwrap()
}

/// Rows whose values follow from their ids. A tenth have the key `hot`, and `host` has long stretches of one value.
fn rows(schema: &Arc<Schema>, ids: Range<i64>, times: &[i64], has_extra: bool) -> RecordBatch {
    let texts = |text: &dyn Fn(i64) -> Option<String>| Arc::new(StringArray::from_iter(ids.clone().map(text)));
    let column = |field: &FieldRef| {
        let values: ArrayRef = match field.name().as_str() {
            "id" => Arc::new(Int64Array::from_iter_values(ids.clone())),
            "at" => Arc::new(TimestampMicrosecondArray::from(times.to_vec()).with_timezone("UTC")),
            "k" => texts(&|id| match id % 10 {
                0 => Some("hot".into()),
                1 => None,
                2 if id % 100 == 2 => Some(String::new()),
                _ => Some(format!("{}ey-{:012}", ["k", "K"][id as usize % 2], id * 7 % 1999)),
            }),
            "n" => Arc::new(Int64Array::from_iter(ids.clone().map(|id| (id % 7 != 0).then_some(id * 13 % 501 - 250)))),
            "host" => texts(&|id| (id / 700 % 5 != 4).then(|| format!("host-{}.example.org", id / 700 % 9))),
            "x" => Arc::new(Float64Array::from_iter_values(ids.clone().map(|id| (id % 50) as f64 / (id % 9) as f64))),
            "extra" => texts(&|id| (has_extra && id % 3 != 0).then(|| format!("e{}", id % 4))),
            _ => texts(&|_| None),
        };
        cast(&values, field.data_type()).unwrap()
    };
    RecordBatch::try_new(schema.clone(), schema.fields().iter().map(column).collect()).unwrap()
}

fn render(batches: &[RecordBatch]) -> Vec<String> {
    let row = |batch: &RecordBatch, row| {
        let cell = |column: &ArrayRef| match column.is_null(row) {
            true => "NULL".into(),
            false => array_value_to_string(column, row).unwrap(),
        };
        Vec::from_iter(batch.columns().iter().map(cell)).join("|")
    };
    batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |number| row(batch, number))).collect()
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

fn time(micros: i64) -> String {
    format!("'{}'", chrono::DateTime::from_timestamp_micros(micros).unwrap().naive_utc())
}

fn scanner() -> Scanner {
    Scanner { most_keyed_rows: 500, ..Scanner::new(ScanOptions::default()) }
}

fn session(table: Arc<dyn datafusion::catalog::TableProvider>) -> SessionState {
    let builder = SessionStateBuilder::new().with_config(SessionConfig::new().with_target_partitions(3));
    let context = SessionContext::new_with_state(configure(builder.with_default_features()).build());
    context.register_table("t", table).unwrap();
    context.state()
}

async fn run(scans: &Scans, state: &SessionState, sql: &str) -> Result<Outcome> {
    let plan = plan(state, &state.create_logical_plan(sql).await?).await?;
    let rows = render(&collect(plan.clone(), state.task_ctx()).await?);
    Ok(Outcome { rows, stats: scans.stats(), plan })
}

/// The rows that DataFusion's own planner gives.
async fn plainly(state: &SessionState, sql: &str) -> Vec<String> {
    let plan = state.create_physical_plan(&state.create_logical_plan(sql).await.expect(sql)).await.expect(sql);
    render(&collect(plan, state.task_ctx()).await.expect(sql))
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let lake = Stores::with_options([]).locate(folder.path().join("lake").to_str().unwrap()).unwrap();
        let options = Options::new(lake, folder.path().join("data"));
        let options = Options { commit_every: Some(Duration::from_secs(3600)), sweep_every: None, ..options };
        let lake = Lake::open(options).unwrap();
        lake.create_index(&Tenant::default(), config(false)).unwrap();
        Fixture { lake, written: Vec::new(), _folder: folder }
    }

    async fn write(&mut self, times: impl IntoIterator<Item = i64>, mode: CommitMode) {
        let (target, times) = (self.lake.target(&Tenant::default(), "t").await.unwrap(), Vec::from_iter(times));
        let (schema, first) = (target.mapping().schema().clone(), self.written.last().map_or(0, |last| last.0.end));
        let (ids, has_extra) = (first..first + times.len() as i64, schema.index_of("extra").is_ok());
        self.lake.append(vec![(target, rows(&schema, ids.clone(), &times, has_extra))], mode).await.unwrap();
        self.written.push((ids, times, has_extra));
    }

    fn view(&self) -> View {
        self.lake.view(&Tenant::default(), "t").unwrap()
    }

    /// A stock session over what was written.
    fn oracle(&self) -> SessionState {
        let schema = sql_schema(&self.view());
        let batches = self.written.iter().map(|(ids, times, has_extra)| rows(&schema, ids.clone(), times, *has_extra));
        // With those filters, it misses the null in the subquery of a `NOT IN`.
        let config = SessionConfig::new().set_bool("datafusion.optimizer.enable_join_dynamic_filter_pushdown", false);
        let context = SessionContext::new_with_config(config);
        context
            .register_table("t", Arc::new(MemTable::try_new(schema.clone(), vec![batches.collect()]).unwrap()))
            .unwrap();
        context.state()
    }

    async fn query(&self, scanner: &Scanner, sql: &str) -> Outcome {
        let scans = scanner.begin(None);
        run(&scans, &session(scans.table(self.view(), None)), sql).await.expect(sql)
    }
}
