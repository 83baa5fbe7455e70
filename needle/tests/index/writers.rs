//! Two writers of one index on a store, where there is no lock.

use std::sync::Mutex;

use formats::wire::checksum;
use needle::store::Stores;
use needle::{Error, Index, Indexer, OpenOptions, Query, Silent};
use serde_json::{Value, json};

use crate::lake::*;
use crate::mock::{MockS3, serve};

const INDEX: &str = "s3://lake/idx";
const REGISTRY: &str = "idx/registry.json";

fn indexer(options: Vec<(String, String)>) -> Indexer {
    let stores = Stores::with_options(options);
    Indexer::new(&stores, stores.locate(INDEX).unwrap())
}

fn refresh(indexer: &Indexer, lake: &Lake) -> needle::Result<u64> {
    Ok(indexer.refresh(&lake.origin(), &keyed_by("k"), &Default::default(), &Silent)?.files_added)
}

fn rows(s3: &MockS3) -> Vec<i64> {
    let options = OpenOptions { stores: Stores::with_options(s3.options()), ..uncached() };
    let snapshot = Index::open_with(INDEX, options).unwrap().snapshot();
    ns(&snapshot.lookup(&["x"], &Query::default(), &Default::default()).unwrap())
}

fn parts(s3: &MockS3) -> usize {
    s3.state().objects.keys().filter(|name| name.starts_with("idx/parts/")).count()
}

/// Makes every retired part older than the grace for running readers.
fn let_hours_pass(s3: &MockS3) {
    let mut index = serde_json::from_slice::<Value>(&s3.state().objects[REGISTRY]).unwrap()["index"].take();
    index["retired"].as_array_mut().unwrap().iter_mut().for_each(|part| part["at"] = json!("2020-01-01T00:00:00Z"));
    let sum = checksum(format!("1{index}").as_bytes());
    s3.put(REGISTRY, json!({"format": 1, "checksum": sum, "index": index}).to_string());
}

/// A writer whose first swap of the registry is held up on its way to the store, while `meanwhile` runs.
fn paused_at_its_swap(s3: &MockS3, meanwhile: impl FnOnce() + Send + 'static) -> Indexer {
    let (bucket, meanwhile) = (s3.clone(), Mutex::new(Some(meanwhile)));
    let endpoint = serve(move |request| {
        if request.method == "PUT" && request.path.ends_with(REGISTRY) {
            meanwhile.lock().unwrap().take().into_iter().for_each(|run| run());
        }
        bucket.state().answer(request)
    });
    let mut options = s3.options();
    options.iter_mut().find(|(name, _)| name == "AWS_ENDPOINT").unwrap().1 = endpoint;
    indexer(options)
}

#[test]
fn f2_a_writer_paused_past_garbage_collection_loses_and_harms_nothing() {
    let (lake, s3) = (Lake::new(), MockS3::start());
    for n in 0..2 {
        lake.write_keys(&format!("{n}.parquet"), "x", n);
        refresh(&indexer(s3.options()), &lake).unwrap();
    }
    lake.write_keys("2.parquet", "x", 2);
    let bucket = s3.clone();
    let paused = paused_at_its_swap(&s3, move || {
        let other = indexer(bucket.options());
        // First the paused writer's new fragment goes, then the two that its registry would keep.
        assert_eq!(other.compact(&Silent).unwrap().files_deleted, 1);
        let_hours_pass(&bucket);
        assert_eq!(other.compact(&Silent).unwrap().files_deleted, 2);
    });
    assert!(matches!(refresh(&paused, &lake), Err(Error::Conflict(_))));
    assert_eq!((rows(&s3), parts(&s3)), (vec![0, 1], 1));

    assert_eq!(refresh(&paused, &lake).unwrap(), 1);
    assert_eq!((rows(&s3), parts(&s3)), (vec![0, 1, 2], 2));
    assert_eq!(paused.verify(&Silent).unwrap().problems, []);
}

#[test]
fn f2_a_paused_writer_does_not_undo_a_forget() {
    let (lake, s3) = (Lake::new(), MockS3::start());
    lake.write_keys("0.parquet", "x", 0);
    refresh(&indexer(s3.options()), &lake).unwrap();
    lake.write_keys("1.parquet", "x", 1);
    let (other, origin) = (indexer(s3.options()), lake.origin());
    let paused = paused_at_its_swap(&s3, move || assert!(other.forget(&origin, "x", false, &Silent).unwrap().changed));
    assert!(matches!(refresh(&paused, &lake), Err(Error::Conflict(_))));
    assert_eq!(refresh(&paused, &lake).unwrap(), 1);
    assert_eq!(rows(&s3), [0; 0]);
    paused.forget(&lake.origin(), "x", true, &Silent).unwrap();
    assert_eq!(rows(&s3), [0, 1]);
}
