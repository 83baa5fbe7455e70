mod bulk;
mod config;
mod documents;
mod otlp;
mod otlp_plain;
mod values;

use std::time::{Duration, UNIX_EPOCH};

use arrow::array::RecordBatch;
use rand::prelude::*;
use serde_json::{Map, Value as Json, json};

use super::bulk::{NoTarget, Request};
use super::{Batching, IndexConfig, Mapping, RequestError};
use crate::json::{JsonOptions, RowWriter};
use crate::samples::random_text;

const ARRIVAL: &str = "2027-01-15T08:00:00Z";
const ARRIVAL_SECONDS: u64 = 1_800_000_000;

fn batching() -> Batching {
    Batching { arrival: UNIX_EPOCH + Duration::from_secs(ARRIVAL_SECONDS), max_bytes: 16 << 20 }
}

/// An index with the time field `at`, then `fields`, each `name:type` and with a `!` if it is required.
fn config(fields: &str, mode: &str) -> Json {
    let field = |field: &str| {
        let (name, kind) = field.trim_end_matches('!').split_once(':').unwrap();
        json!({"name": name, "type": kind, "required": field.ends_with('!')})
    };
    let fields: Vec<_> = ["at:datetime!"].into_iter().chain(fields.split_whitespace()).map(field).collect();
    json!({"index_id": "logs", "doc_mapping": {"timestamp_field": "at", "mode": mode, "field_mappings": fields}})
}

fn mapping(fields: &str, mode: &str) -> Mapping {
    prepared(&IndexConfig::parse(config(fields, mode).to_string().as_bytes()).unwrap())
}

fn prepared(config: &IndexConfig) -> Mapping {
    Mapping::new(&config.doc_mapping).unwrap()
}

/// Rows as objects without their nulls, and with the columns that hold JSON parsed.
fn rows_of(batch: &RecordBatch, mapping: &Mapping) -> Vec<Json> {
    let writer = RowWriter::new(batch, JsonOptions::default()).unwrap();
    let row = |row| {
        let mut text = Vec::new();
        writer.write_object(row, &mut text);
        let mut row: Map<_, _> = serde_json::from_slice(&text).unwrap();
        row.retain(|_, value| !value.is_null());
        let json_fields = mapping.fields.iter().filter(|field| field.kind == super::FieldType::Json);
        for name in json_fields.map(|field| field.name.as_str()).chain(["attributes"]) {
            if let Some(value) = row.get_mut(name) {
                let text = value.as_str().unwrap();
                serde_json::from_str::<serde::de::IgnoredAny>(text).unwrap();
                // A number beyond the range of a float is JSON all the same, and stays text here.
                *value = serde_json::from_str(text).unwrap_or(value.clone());
            }
        }
        Json::Object(row)
    };
    (0..batch.num_rows()).map(row).collect()
}

/// The rows and the reply of a bulk body for `/logs/_bulk`, where no other index exists.
fn bulk(mapping: &Mapping, body: impl AsRef<[u8]>) -> Result<(Vec<Json>, Json), RequestError> {
    answer(mapping, &Request::split(body.as_ref(), Some("logs"), &batching())?)
}

fn answer(mapping: &Mapping, request: &Request) -> Result<(Vec<Json>, Json), RequestError> {
    let find = |index| if index == Some("logs") { Ok(mapping) } else { Err(NoTarget::NotFound("absent".into())) };
    let targets: Vec<_> = request.indexes().into_iter().map(find).collect();
    let outcome = request.read(&targets, 7, &batching())?;
    let (reply, start) = outcome.reply.finish(3);
    let rows = outcome.rows.iter().flat_map(|batch| rows_of(batch, mapping));
    Ok((rows.collect(), serde_json::from_slice(&reply[start..]).unwrap()))
}

/// A document's row, or its error.
fn index(mapping: &Mapping, document: impl AsRef<[u8]>) -> Result<Json, Json> {
    let (mut rows, reply) = answer(mapping, &Request::single(document.as_ref(), "logs", None)).unwrap();
    assert_eq!(reply["status"], if rows.is_empty() { 400 } else { 201 });
    rows.pop().ok_or_else(|| reply["error"].clone())
}

fn random_json(rng: &mut StdRng, depth: u32) -> Json {
    match rng.random_range(0..if depth == 0 { 6 } else { 8 }) {
        0 => Json::Null,
        1 => rng.random::<bool>().into(),
        2 => (rng.random::<i64>() >> rng.random_range(0..64)).into(),
        3 => (f64::from(rng.random::<i16>()) / 8.0).into(),
        4 | 5 => random_text(rng).into(),
        6 => (0..rng.random_range(0..4)).map(|_| random_json(rng, depth - 1)).collect(),
        _ => {
            Json::Object((0..rng.random_range(0..4)).map(|_| (random_text(rng), random_json(rng, depth - 1))).collect())
        }
    }
}

/// Writes JSON on one line, with white space and needless escapes here and there.
fn spell(rng: &mut StdRng, value: &Json) -> String {
    let space = |rng: &mut StdRng| *["", "", "", "", " ", "\t "].choose(rng).unwrap();
    let text = match value {
        Json::String(text) => {
            let character = |character: char| match character {
                _ if rng.random_bool(0.02) => {
                    character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect()
                }
                _ => Json::from(character.to_string()).to_string()[1..].strip_suffix('"').unwrap().to_owned(),
            };
            format!("\"{}\"", text.chars().map(character).collect::<String>())
        }
        Json::Array(items) => format!("[{}]", items.iter().map(|item| spell(rng, item)).collect::<Vec<_>>().join(",")),
        Json::Object(members) => {
            let member =
                |(key, value): (&String, _)| format!("{}:{}", spell(rng, &key.as_str().into()), spell(rng, value));
            format!("{{{}}}", members.iter().map(member).collect::<Vec<_>>().join(","))
        }
        other => other.to_string(),
    };
    format!("{}{text}{}", space(rng), space(rng))
}

/// Changes, inserts, removes or repeats a few bytes, or cuts the end off.
fn mutated(rng: &mut StdRng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.random_range(1..4) {
        let at = rng.random_range(0..=bytes.len());
        let end = (at + rng.random_range(1..4)).min(bytes.len());
        let byte = if rng.random() { rng.random() } else { *b"\"\\{}[],:.-+e0u\n \0\x7f".choose(rng).unwrap() };
        match rng.random_range(0..10) {
            0..4 => drop(bytes.splice(at..end.min(at + 1), [byte])),
            4..6 => bytes.insert(at, byte),
            6..8 => drop(bytes.drain(at..end)),
            8 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            _ => bytes.truncate(at),
        }
    }
    bytes
}
