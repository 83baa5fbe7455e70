use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::*;
use crate::ingest::{Template, check_index_id};

fn parse(config: &Json) -> Result<IndexConfig, String> {
    IndexConfig::parse(config.to_string().as_bytes()).map_err(|error| error.to_string())
}

/// `config` with `value` at `pointer`, whose parent exists.
fn with(mut config: Json, pointer: &str, value: Json) -> Json {
    let (parent, name) = pointer.rsplit_once('/').unwrap();
    config.pointer_mut(parent).unwrap()[name] = value;
    config
}

#[test]
fn a_config_is_given_back_as_it_was_sent() {
    let sent = json!({"index_id": "a.b-c_1", "retention": {"period_secs": 5, "schedule": "daily"}, "index_at_flush": false,
        "doc_mapping": {"timestamp_field": "at", "mode": "strict", "key_fields": ["k"], "tag_fields": ["k"],
            "default_search_fields": ["k"], "field_mappings": [
                {"name": "at", "type": "datetime", "required": true}, {"name": "k", "type": "text", "tokenizer": "stem"}]}});
    let config = IndexConfig::parse(format!("\u{feff}{sent:#}\r\n").as_bytes()).unwrap();
    assert_eq!(json!(config), sent);
    for built_in in [IndexConfig::events("events"), IndexConfig::traces()] {
        assert_eq!(parse(&json!(built_in)), Ok(built_in));
    }
}

#[test]
fn a_broken_rule_is_named() {
    let cases = [
        ("/index_id", json!("Logs"), "not an index id"),
        ("/index_id", json!("_logs"), "not an index id"),
        ("/index_id", json!(""), "not an index id"),
        ("/index_id", json!("a/b"), "not an index id"),
        ("/index_id", json!("a".repeat(129)), "at most 128"),
        ("/index_id", json!("query_audit"), "read-only"),
        ("/typo", json!(1), "unknown field `typo`"),
        ("/retention", json!({"period_secs": 0}), "over 0"),
        ("/doc_mapping/typo", json!(1), "unknown field `typo`"),
        ("/doc_mapping/mode", json!("loose"), "unknown variant"),
        ("/doc_mapping/timestamp_field", json!("never"), "not in field_mappings"),
        ("/doc_mapping/timestamp_field", json!("k"), "datetime"),
        ("/doc_mapping/field_mappings/0/required", json!(false), "required"),
        ("/doc_mapping/field_mappings/1/name", json!("at"), "twice"),
        ("/doc_mapping/field_mappings/1/name", json!("attributes"), "unmapped"),
        ("/doc_mapping/field_mappings/1/name", json!("AT"), "only by case"),
        ("/doc_mapping/field_mappings/1/name", json!("Attributes"), "only by case"),
        ("/doc_mapping/field_mappings/1/name", json!("a.b"), "not a field name"),
        ("/doc_mapping/field_mappings/1/name", json!("1a"), "not a field name"),
        ("/doc_mapping/field_mappings/1/name", json!(""), "not a field name"),
        ("/doc_mapping/field_mappings/1/type", json!("keyword"), "unknown variant"),
        ("/doc_mapping/field_mappings/2/tokenizer", json!("raw"), "no tokenizer"),
        ("/doc_mapping/key_fields", json!(["x"]), "text or long"),
        ("/doc_mapping/key_fields", json!(["k", "k"]), "twice"),
        ("/doc_mapping/tag_fields", json!(["never"]), "not in field_mappings"),
        ("/doc_mapping/default_search_fields", json!(["x"]), "must be text"),
    ];
    for (pointer, value, complaint) in cases {
        let error = parse(&with(config("k:text x:double", "dynamic"), pointer, value)).unwrap_err();
        assert!(error.contains(complaint), "{pointer}: {error}");
    }
    let wide = |count| config(&(1..count).map(|n| format!("f{n}:long ")).collect::<String>(), "dynamic");
    assert!(parse(&wide(256)).is_ok() && parse(&wide(257)).is_err());
    assert!(check_index_id(&"a".repeat(128)).is_ok());
}

#[test]
fn stored_names_that_differ_by_case_stay_usable_but_no_more_are_taken() {
    let read = |fields| IndexConfig::parse_update(config(fields, "dynamic").to_string().as_bytes()).unwrap();
    let stored = read("id:text ID:text");
    assert_eq!(prepared(&stored).schema().fields().len(), 4);
    assert_eq!(stored.check_update(&read("id:text ID:text n:long")), Ok(()));
    assert!(stored.check_update(&read("id:text ID:text Id:long")).unwrap_err().to_string().contains("only by case"));
    let template =
        json!({"template_id": "t", "index_id_patterns": ["*"], "priority": 0, "doc_mapping": stored.doc_mapping});
    assert!(Template::parse("t", template.to_string().as_bytes()).unwrap_err().to_string().contains("only by case"));
}

#[test]
fn only_hex_in_an_id_column_of_a_built_in_table_is_looked_up_in_lower_case() {
    let (events, traces) = (IndexConfig::events("e").doc_mapping, IndexConfig::traces().doc_mapping);
    let managed = parse(&config("trace_id:text", "dynamic")).unwrap().doc_mapping;
    let cases = [
        (&events, None, "0aBC", "0abc"),
        (&traces, Some("parent_span_id"), "0aBC", "0abc"),
        (&events, None, "Req-1", "Req-1"),
        (&events, Some("host"), "DB1", "DB1"),
        (&managed, Some("trace_id"), "0aBC", "0aBC"),
    ];
    for (mapping, by, key, stored) in cases {
        assert_eq!(mapping.as_stored(by, key), stored);
    }
}

#[test]
fn a_mapping_may_only_grow_and_its_field_ids_stay() {
    let old = parse(&config("k:text n:long d:datetime!", "dynamic")).unwrap();
    let update = |next: Json| old.check_update(&parse(&next).unwrap());
    assert_eq!(update(config("k:text n:long d:datetime new:json", "strict")), Ok(()));
    let refused =
        ["k:text n:long", "n:long k:text d:datetime!", "k:text n:text d:datetime!", "k:text! n:long d:datetime!"];
    for fields in refused.into_iter().chain(["k:text n:long d:datetime! new:text!"]) {
        assert!(update(config(fields, "dynamic")).is_err(), "{fields}");
    }
    assert!(update(with(json!(old), "/index_id", json!("other"))).is_err());
    assert!(update(with(json!(old), "/doc_mapping/timestamp_field", json!("d"))).is_err());
    let traces = IndexConfig::traces();
    assert!(traces.check_update(&parse(&with(json!(traces), "/doc_mapping/key_fields", json!([]))).unwrap()).is_err());

    let ids = |fields| {
        let mapping = mapping(fields, "dynamic");
        let fields = mapping.schema().fields().iter();
        fields
            .map(|field| format!("{}={} ", field.name(), field.metadata()[PARQUET_FIELD_ID_META_KEY]))
            .collect::<String>()
    };
    assert_eq!(ids("k:text"), "at=2 k=3 attributes=1 ");
    assert_eq!(ids("k:text n:long"), "at=2 k=3 n=4 attributes=1 ");
}

fn template(id: &str, patterns: &[&str], priority: i32) -> Result<Template, crate::ingest::ConfigError> {
    let mapping = &config(&format!("{id}:text"), "dynamic")["doc_mapping"];
    let body = json!({"template_id": id, "index_id_patterns": patterns, "priority": priority, "doc_mapping": mapping});
    Template::parse(id, body.to_string().as_bytes())
}

#[test]
fn the_highest_priority_wins_and_then_the_smallest_id() {
    let templates = [("c", "app-*", 5), ("b", "*-eu", 5), ("a", "a*", -1)];
    let templates = templates.map(|(id, pattern, priority)| template(id, &[pattern], priority).unwrap());
    let winner = |id| Some(Template::config_for(&templates, id)?.doc_mapping.field_mappings.remove(1).name);
    assert_eq!(
        ["app-eu", "app-us", "ax", "x"].map(winner),
        [Some("b".into()), Some("c".into()), Some("a".into()), None]
    );
    for patterns in [&[][..], &[""], &["App-*"], &["a?"]] {
        assert!(template("t", patterns, 0).is_err(), "{patterns:?}");
    }
    assert!(Template::parse("other", json!(templates[0]).to_string().as_bytes()).is_err());
}

#[test]
fn patterns_match_as_a_backtracking_matcher_does() {
    fn plain(pattern: &[u8], id: &[u8]) -> bool {
        match pattern {
            [] => id.is_empty(),
            [b'*', rest @ ..] => (0..=id.len()).any(|skipped| plain(rest, &id[skipped..])),
            [first, rest @ ..] => id.first() == Some(first) && plain(rest, &id[1..]),
        }
    }
    let mut rng = StdRng::seed_from_u64(1);
    let mut word = |letters: &[char]| (0..rng.random_range(1..7)).map(|_| letters.choose(&mut rng).unwrap()).collect();
    for _ in 0..1000 {
        let (pattern, id): (String, String) = (word(&['a', 'b', '*']), word(&['a', 'b']));
        let matched = Template::config_for([&template("t", &[&pattern], 0).unwrap()], &id).is_some();
        assert_eq!(matched, plain(pattern.as_bytes(), id.as_bytes()), "{pattern} {id}");
    }
}
