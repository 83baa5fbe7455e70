//! Faults that no statement can cause at will, put in through a [`Placement`].

use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use async_trait::async_trait;
use datafusion::logical_expr::{ColumnarValue, LogicalPlan, Volatility, create_udf};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use lake::engine::{Lake, Options};
use needle::store::Stores;
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

use super::*;
use crate::scan::ScanOptions;
use crate::{Session, Settings};

enum Fault {
    PanicInPlanning,
    /// After the first batch of rows. With more than one partition, it is in a task of DataFusion's.
    PanicInRun {
        partitions: usize,
    },
    /// Planning holds its thread until the sender is dropped.
    StuckPlanning(Mutex<std::sync::mpsc::Receiver<()>>),
}

#[async_trait]
impl Placement for Fault {
    async fn plan(
        &self,
        _: &Session,
        _: &LogicalPlan,
        _: &Arc<dyn ExecutionPlan>,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let partitions = match self {
            Fault::PanicInPlanning => panic!("a secret"),
            Fault::PanicInRun { partitions } => *partitions,
            Fault::StuckPlanning(release) => return Ok(release.lock().recv().ok().and(None)),
        };
        let fragile = |args: &[ColumnarValue]| {
            assert_eq!(args[0].to_array(1)?.as_primitive::<Int64Type>().value(0), 0, "a secret");
            Ok(args[0].clone())
        };
        let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(partitions));
        let number = DataType::Int64;
        context.register_udf(create_udf(
            "fragile",
            vec![number.clone()],
            number,
            Volatility::Volatile,
            Arc::new(fragile),
        ));
        Ok(Some(context.sql("SELECT fragile(value) FROM range(20000)").await?.create_physical_plan().await?))
    }
}

/// It admits one query at a time, so a share that is not given back refuses the next.
fn engine(folder: &TempDir) -> Engine {
    let lake = Stores::with_options([]).locate(folder.path().join("lake").to_str().unwrap()).unwrap();
    let lake = Lake::open(Options::new(lake, folder.path().join("data"))).unwrap();
    let settings = Settings {
        max_rows: 100_000,
        pool_bytes: 64 << 20,
        spill_dir: folder.path().join("spill"),
        spill_bytes: 1 << 20,
        admission_bytes: 64 << 20,
        admission_shares: 1,
        admission_wait: Duration::from_secs(5),
        result_cache: true,
        scan: ScanOptions::default(),
    };
    Engine::new(lake, settings, &prometheus::Registry::new()).unwrap()
}

async fn ask(engine: &Engine, mut body: Value, fault: Option<Fault>) -> Result<Reply> {
    body["query"] = "SELECT value FROM range(20000)".into();
    let request = Request::parse(body.to_string().as_bytes())?;
    let placement = fault.map(|fault| Arc::new(fault) as Arc<dyn Placement>);
    engine.sql(Call { caller: Caller::default(), endpoint: "test", request, arrived: Instant::now(), placement }).await
}

fn run(test: impl AsyncFnOnce(&Engine)) {
    let (folder, runtime) = (TempDir::new().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let engine = engine(&folder);
    runtime.block_on(async {
        test(&engine).await;
        drop(engine.admit(Priority::Batch).await.expect("the whole budget is free"));
        assert_eq!(ask(&engine, json!({}), None).await.unwrap().status, 200);
    });
}

#[test]
fn f5_a_panic_fails_only_its_query_and_never_looks_like_the_end_of_the_rows() {
    run(async |engine| {
        let faults = [Fault::PanicInPlanning, Fault::PanicInRun { partitions: 1 }, Fault::PanicInRun { partitions: 2 }];
        for (fault, format) in faults.into_iter().zip(["ndjson", "arrow", "records"]) {
            let error = ask(engine, json!({"format": format}), Some(fault)).await.err().unwrap();
            assert!(error.status() == 500 && !error.message.contains("secret"), "{error}");
        }
        let reply = ask(engine, json!({"format": "ndjson"}), Some(Fault::PanicInRun { partitions: 1 })).await.unwrap();
        let ReplyBody::Lines(lines) = reply.body else { panic!("the first rows were not sent") };
        let trailer: Value = serde_json::from_slice(lines.collect::<Vec<_>>().await.last().unwrap()).unwrap();
        assert_eq!((&trailer["_meta"], &trailer["code"]), (&json!("error"), &json!(500)));
    });
}

#[test]
fn the_deadline_answers_while_planning_still_holds_its_thread() {
    run(async |engine| {
        for format in ["records", "ndjson"] {
            let (_release, released) = std::sync::mpsc::channel();
            let body = json!({"format": format, "limits": {"timeout_seconds": 0.3}});
            let error = ask(engine, body, Some(Fault::StuckPlanning(released.into()))).await.err().unwrap();
            assert_eq!(error.status(), 504, "{error}");
        }
    });
}
