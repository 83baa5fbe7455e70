use base64::prelude::*;
use chrono::{DateTime, SecondsFormat};

use super::*;

const TYPED: &str = "k:text! s:text n:long x:double b:bool d:datetime y:bytes j:json a_name_of_over_sixteen_bytes:text";

#[test]
fn each_type_takes_its_values_and_their_strings() {
    let mapping = mapping(TYPED, "dynamic");
    let cases = [
        ("s", r#""a\u00e9\n""#, json!("aé\n")),
        ("s", "12345678901234567890.10", json!("12345678901234567890.10")),
        ("s", "false", json!("false")),
        ("s", r#""""#, json!("")),
        ("s", "null", Json::Null),
        ("n", r#""9223372036854775807""#, json!(i64::MAX)),
        ("n", "2.0", json!(2)),
        ("x", r#""2.5""#, json!(2.5)),
        ("x", "-3", json!(-3.0)),
        ("b", r#""TRUE""#, json!(true)),
        ("b", "false", json!(false)),
        ("d", r#""1970-01-01T01:00:01\u002B01:00""#, json!("1970-01-01T00:00:01Z")),
        ("y", r#""AP\/\/""#, json!("00ffff")),
        ("y", r#""AP_-AA""#, json!("00fffe00")),
        ("j", r#"{ "w" : [1, null] }"#, json!({"w": [1, null]})),
        ("j", r#""text""#, json!("text")),
    ];
    for (field, sent, stored) in cases {
        assert_eq!(index(&mapping, format!(r#"{{"k":1,"{field}":{sent}}}"#)).unwrap()[field], stored, "{field} {sent}");
    }
    let misfits = r#""s":{} "s":[1] "n":2.5 "n":"" "n":true "n":9223372036854775808 "x":"wide" "x":1e999 "x":"NaN" "b":1
        "b":"maybe" "d":"never" "d":true "at":{} "y":"!" "y":1234 "k":null"#;
    for misfit in misfits.split_whitespace() {
        let error = index(&mapping, format!(r#"{{"k":1,{misfit}}}"#)).unwrap_err();
        assert_eq!(error["type"], "mapper_parsing_exception");
        assert!(error["reason"].as_str().unwrap().contains(misfit.split_once(':').unwrap().0), "{error}");
    }
    assert!(index(&mapping, r#"{"k":1,"x":NaN}"#).unwrap_err().to_string().contains("in quotes"));
    let long = index(&mapping, json!({"k": 1, "n": "é".repeat(10_000)}).to_string()).unwrap_err();
    assert!(long.to_string().len() < 400);
}

#[test]
fn the_event_time_is_the_field_then_at_timestamp_then_arrival() {
    let mapping = mapping("", "dynamic");
    let row = |document: Json| index(&mapping, document.to_string());
    let first = "1970-01-01T00:00:01Z";
    assert_eq!(row(json!({"@timestamp": 2, "at": 1})), Ok(json!({"at": first, "attributes": {"@timestamp": 2}})));
    assert_eq!(row(json!({"@timestamp": 1, "at": null})), Ok(json!({"at": first})));
    assert_eq!(row(json!({})), Ok(json!({"at": ARRIVAL})));
    assert!(row(json!({"@timestamp": "soon"})).is_err() && row(json!({"at": "soon", "@timestamp": 1})).is_err());
    assert_eq!(index(&super::mapping("", "strict"), r#"{"@timestamp":1}"#), Ok(json!({"at": first})));
}

#[test]
fn g2_g3_unmapped_values_keep_their_types_and_their_names() {
    let collisions =
        json!({"req": {"user_id": 1}, "req_user": {"id": 2}, "req_user_id": 3, "Level": "x", "level": "y"});
    let sizes = [json!(3), json!(2.5), json!("large"), json!({"w": 1})].map(|size| json!({"size": size}));
    let documents = [&sizes[..], &[collisions, json!({"attributes": {"a": 1}, "K": 1})]].concat();
    let body: String = documents.iter().map(|document| format!("{{\"index\":{{}}}}\n{document}\n")).collect();
    let attributes = |mode| -> Vec<_> {
        bulk(&mapping("k:text", mode), &body).unwrap().0.iter().map(|row| row["attributes"].clone()).collect()
    };
    assert_eq!(attributes("dynamic"), documents);
    assert_eq!(attributes("lenient"), vec![Json::Null; documents.len()]);
    let error = index(&mapping("k:text", "strict"), r#"{"size":3}"#).unwrap_err();
    assert_eq!(error["type"], "strict_dynamic_mapping_exception");
}

#[test]
fn events_take_a_document_by_own_names_first() {
    let events = prepared(&IndexConfig::events("made-on-first-write"));
    let check = |document: Json, differences: Json| {
        let mut row = json!({"timestamp": ARRIVAL, "host": "unknown", "source": "bulk", "sourcetype": "bulk",
            "index": "main", "raw": document.to_string(), "timestamp_ns": ARRIVAL_SECONDS * 1_000_000_000});
        row.as_object_mut().unwrap().extend(differences.as_object().unwrap().clone());
        row.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        assert_eq!(index(&events, document.to_string()), Ok(row));
    };
    check(json!({"user": "ann"}), json!({"attributes": {"user": "ann"}}));
    check(
        json!({"message": "m", "host.name": "h", "service.name": "s"}),
        json!({"raw": "m", "host": "h", "source": "s"}),
    );
    check(json!({"message": {"a": 1}}), json!({"raw": r#"{"a":1}"#}));
    check(
        json!({"raw": "r", "message": "m", "host": "own", "host.name": "h", "index": 7}),
        json!({"raw": "r", "host": "own", "index": "7", "attributes": {"message": "m", "host.name": "h"}}),
    );
    let common_schema = json!({"host": {"ip": "::1", "name": "h"}, "source": {"port": 80}, "service": {"name": "s"}});
    check(common_schema.clone(), json!({"host": "h", "source": "s", "attributes": common_schema}));
    check(json!({"trace_id": "00AB", "span_id": ""}), json!({"trace_id": "00ab"}));
    check(json!({"trace_id": "Req-1", "severity_number": "9"}), json!({"trace_id": "Req-1", "severity_number": 9}));
    check(
        json!({"@timestamp": "1970-01-01T00:00:00.123456789Z"}),
        json!({"timestamp": "1970-01-01T00:00:00.123456Z", "timestamp_ns": 123_456_789}),
    );
    check(json!({"timestamp": "0001-01-01"}), json!({"timestamp": "0001-01-01T00:00:00Z", "timestamp_ns": null}));
    let span = index(&prepared(&IndexConfig::traces()), r#"{"timestamp":1,"parent_span_id":"AB"}"#).unwrap();
    assert_eq!((&span["timestamp_ns"], &span["parent_span_id"]), (&json!(1_000_000_000), &json!("ab")));
}

/// What `value` is in a field of the type `kind`, as a row shows it. It knows only what `random_document` sends.
fn plain_value(kind: &str, value: &Json) -> Option<Json> {
    let text = match value {
        _ if kind == "json" => return Some(value.clone()),
        Json::Array(_) | Json::Object(_) => return None,
        Json::String(text) => text.clone(),
        other => other.to_string(),
    };
    Some(match kind {
        "text" => text.into(),
        "long" => text.strip_suffix(".0").unwrap_or(&text).parse::<i64>().ok()?.into(),
        "double" => text.parse::<f64>().ok()?.into(),
        "bool" => text.parse::<bool>().ok()?.into(),
        "bytes" => hex::encode(BASE64_STANDARD.decode(value.as_str()?).ok()?).into(),
        _ => DateTime::parse_from_rfc3339(&text).ok()?.to_rfc3339_opts(SecondsFormat::AutoSi, true).into(),
    })
}

fn plain_row(mapping: &Mapping, document: &Json) -> Option<Json> {
    let mut others = document.as_object()?.clone();
    let mut row = json!({"at": ARRIVAL});
    for field in &mapping.fields {
        match others.remove(&field.name).filter(|value| !value.is_null()) {
            Some(value) => row[&field.name] = plain_value(field.kind.name(), &value)?,
            None if field.required && field.name != "at" => return None,
            None => {}
        }
    }
    match mapping.mode {
        _ if others.is_empty() => {}
        crate::ingest::Mode::Dynamic => row["attributes"] = others.into(),
        crate::ingest::Mode::Lenient => {}
        crate::ingest::Mode::Strict => return None,
    }
    Some(row)
}

fn random_document(rng: &mut StdRng, mapping: &Mapping) -> Json {
    let mut members = Vec::new();
    for field in &mapping.fields {
        let value = match field.kind.name() {
            _ if rng.random_bool(0.1) => continue,
            "datetime" | "bytes" if rng.random_bool(0.02) => json!([true, null, "?"])[rng.random_range(0..3)].clone(),
            "datetime" => json!(DateTime::from_timestamp_micros(rng.random::<i64>() >> 10).unwrap().to_rfc3339()),
            "bytes" => BASE64_STANDARD.encode(random_text(rng)).into(),
            kind if kind == "json" || rng.random_bool(0.05) => random_json(rng, 2),
            "long" => rng.random::<i64>().to_string().into(),
            "double" => rng.random::<i32>().into(),
            "bool" => rng.random::<bool>().into(),
            _ => random_text(rng).into(),
        };
        members.push((field.name.clone(), value));
    }
    while rng.random_bool(0.3) {
        let near_miss = ["kk", "K", "a_name_of_over_sixteen_byte", "k\":"].choose(rng).unwrap().to_string();
        members.push((if rng.random() { near_miss } else { random_text(rng) }, random_json(rng, 2)));
    }
    if rng.random_bool(0.3) {
        members.shuffle(rng);
    }
    Json::Object(members.into_iter().collect())
}

#[test]
fn random_documents_give_the_rows_of_a_plain_serde_json_reader() {
    let mut rng = StdRng::seed_from_u64(1);
    let (mut stored, mut rejected) = (0, 0);
    for mode in ["dynamic", "lenient", "strict"].repeat(15) {
        let mapping = mapping(TYPED, mode);
        let documents: Vec<_> = (0..rng.random_range(1..120)).map(|_| random_document(&mut rng, &mapping)).collect();
        let body: String =
            documents.iter().map(|doc| format!("{{\"index\":{{}}}}\n{}\n", spell(&mut rng, doc))).collect();
        let (rows, reply) = bulk(&mapping, &body).unwrap();
        let expected: Vec<_> = documents.iter().map(|document| plain_row(&mapping, document)).collect();
        assert_eq!(reply["items"].as_array().unwrap().len(), documents.len());
        for (at, row) in expected.iter().enumerate() {
            let item = &reply["items"][at]["index"];
            assert_eq!(item["status"] == 201, row.is_some(), "{} {item}", documents[at]);
        }
        assert_eq!(rows, expected.into_iter().flatten().collect::<Vec<_>>());
        (stored, rejected) = (stored + rows.len(), rejected + documents.len() - rows.len());
    }
    assert!(stored > 1000 && rejected > 300, "{stored} {rejected}");
}

#[test]
fn a_damaged_document_leaves_no_trace_in_its_neighbours() {
    let mut rng = StdRng::seed_from_u64(2);
    for mapping in [mapping(TYPED, "dynamic"), prepared(&IndexConfig::events("events"))] {
        for _ in 0..60 {
            let line = |_| {
                let document = random_document(&mut rng, &mapping).to_string().into_bytes();
                let mut line = if rng.random() { mutated(&mut rng, &document) } else { document };
                line.retain(|byte| *byte != b'\n');
                if line.trim_ascii().is_empty() { b"?".to_vec() } else { line }
            };
            let lines: Vec<_> = (0..40).map(line).collect();
            let body: Vec<_> =
                lines.iter().flat_map(|line| [&b"{\"create\":{}}\n"[..], line, b"\n"].concat()).collect();
            let alone: Vec<_> = lines.iter().filter_map(|line| index(&mapping, line).ok()).collect();
            assert_eq!(bulk(&mapping, body).unwrap().0, alone);
        }
    }
}
