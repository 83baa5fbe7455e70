use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use datafusion::common::DFSchema;
use datafusion::prelude::SessionContext;
use datafusion_proto::bytes::{physical_plan_from_bytes, physical_plan_to_bytes};
use formats::ingest::{DocMapping, Tokenizer};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rust_stemmers::{Algorithm, Stemmer};
use serde_json::{Value, json};

use super::extract::{attribute, pair};
use super::matcher::{Matcher, Mode};
use super::*;

/// The definition, with no thought for speed.
fn tokens(text: &str, tokenizer: Tokenizer) -> Vec<String> {
    let words = text.split(|c: char| tokenizer != Tokenizer::Raw && !c.is_alphanumeric());
    let words = words.filter(|word| !word.is_empty()).map(|word| word.to_lowercase().replace('ς', "σ"));
    let stem = |word: String| Stemmer::create(Algorithm::English).stem(&word).into_owned();
    if tokenizer == Tokenizer::Stem { words.map(stem).collect() } else { words.collect() }
}

fn texts(words: std::ops::Range<usize>) -> impl Strategy<Value = String> {
    let word = prop_oneof![
        "[abAB7]{1,3}",
        "(run|d|sk|a|possi|Rat|y|hop)(|s|ning|ying|ie|ies|y|ed|ble|bility|ional|ization|ing|e)",
        "[aÜüΣςİKk٣]{1,2}",
    ];
    prop::collection::vec((word, "( |-|; |—|_|)"), words)
        .prop_map(|words| words.into_iter().flat_map(|(word, gap)| [word, gap]).collect())
}

fn documents() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![Just(json!(null)), Just(json!([1.5, true])), "[a\"é\n]{0,3}".prop_map(Value::from)];
    leaf.prop_recursive(3, 20, 4, |inner| {
        prop::collection::vec(("[a\"]|a\\.a", inner), 0..4).prop_map(|members| members.into_iter().collect())
    })
}

fn values_at<'a>(document: &'a Value, key: &str) -> Vec<&'a Value> {
    let deeper = |(at, _)| document.get(&key[..at]).map(|inner| values_at(inner, &key[at + 1..]));
    document.get(key).map_or_else(|| key.match_indices('.').filter_map(deeper).flatten().collect(), |value| vec![value])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_search_finds_what_comparing_tokens_would(text in texts(0..12), other in texts(0..3), cut in 0..20_usize) {
        let part: String = text.chars().skip(cut / 2).take(cut).collect();
        for (search, (_, tokenizer)) in [&other, &part, &text].into_iter().flat_map(|s| TOKENIZERS.map(|t| (s, t))) {
            let (has, wanted) = (tokens(&text, tokenizer), tokens(search, tokenizer));
            for mode in [Mode::Terms, Mode::Any, Mode::Phrase, Mode::Prefix] {
                let expected = (!wanted.is_empty()).then(|| match mode {
                    Mode::Terms => wanted.iter().all(|term| has.contains(term)),
                    Mode::Any => wanted.iter().any(|term| has.contains(term)),
                    Mode::Phrase => has.windows(wanted.len()).any(|run| run == wanted),
                    Mode::Prefix => wanted.iter().any(|term| has.iter().any(|token| token.starts_with(term))),
                });
                let found = Matcher::new(mode, tokenizer, search).ok().map(|mut matcher| matcher.matches(&text));
                prop_assert_eq!(found, expected, "{:?} {:?} {:?}", mode, tokenizer, search);
            }
        }
    }

    #[test]
    fn attr_get_finds_what_a_parsed_document_has(document in documents(), key in "[a\"](\\.[a\"]){0,3}") {
        let found = attribute(&document.to_string(), &key, &mut String::new()).map(String::from);
        let text = |value: &Value| (!value.is_null()).then(|| value.as_str().map_or(value.to_string(), String::from));
        let expected: Vec<_> = values_at(&document, &key).into_iter().map(text).collect();
        prop_assert!(expected.contains(&found) || expected.is_empty() && found.is_none(), "{:?}", found);
    }

    #[test]
    fn kv_extract_reads_back_a_quoted_value(noise in "[k=\" \\\\é]{0,8}", value in "[k=\" \\\\é]{0,8}") {
        let (line, mut scratch) = (format!("other={noise:?} k={value:?} {noise}"), String::new());
        prop_assert_eq!(pair(&line, "k", &mut scratch), Some(&*value));
        pair(&noise, &value, &mut scratch);
    }
}

#[test]
fn attr_get_prefers_the_literal_key_and_gives_null_for_what_is_no_object() {
    let cases = [
        (r#"{"a":{"b":1},"a.b":2}"#, Some("2")),
        (r#"{"a": {"b": 12345678901234567890123}}"#, Some("12345678901234567890123")),
        (r#"{"a":{"\u0062":"\u00e9"}}"#, Some("é")),
        (r#"{"a.b":null}"#, None),
        (r#"{"a.b":1"#, None),
        (r#"["a.b"]"#, None),
    ];
    for (json, value) in cases {
        assert_eq!(attribute(json, "a.b", &mut String::new()), value, "{json}");
    }
}

#[test]
fn kv_extract_takes_whole_keys_outside_other_values() {
    let cases = [
        ("id=1 id=2", Some("1")),
        ("uid=1 user.id=2 (id=3\r\n", Some("3")),
        (r#"msg="id=1" url=/a?id=2 id=a=b"#, Some("a=b")),
        (r#"id="C:\temp"#, Some(r"C:\temp")),
        ("id= next=1", Some("")),
        ("id 1", None),
    ];
    for (line, value) in cases {
        assert_eq!(pair(line, "id", &mut String::new()), value, "{line}");
    }
}

fn mapping() -> DocMapping {
    let field = |(name, tokenizer)| json!({"name": name, "type": "text", "tokenizer": tokenizer});
    let fields = [("words", "default"), ("whole", "raw"), ("stems", "stem")].map(field);
    let mapping = json!({"timestamp_field": "", "field_mappings": fields, "default_search_fields": ["whole", "stems"]});
    serde_json::from_value(mapping).unwrap()
}

fn notes() -> RecordBatch {
    let texts: ArrayRef = Arc::new(StringArray::from(vec![Some("Running dogs"), Some("run"), None]));
    RecordBatch::try_from_iter(["words", "whole", "stems"].map(|name| (name, texts.clone()))).unwrap()
}

fn session() -> SessionContext {
    let session = SessionContext::new();
    all().into_iter().for_each(|function| session.register_udf((*function).clone()));
    session
}

/// Counts the rows of `FROM {from}`, in a session that gets the plan as bytes and knows no table.
async fn count(from: &str) -> Result<i64> {
    let (planner, worker) = (session(), session());
    planner.register_batch("t", notes())?;
    let plan = planner.state().create_logical_plan(&format!("SELECT count(*) FROM {from}")).await?;
    let plan = planner.state().create_physical_plan(&bind(plan, &|_| Some(mapping()))?).await?;
    let plan = physical_plan_from_bytes(&physical_plan_to_bytes(plan)?, &worker.task_ctx())?;
    let batches = datafusion::physical_plan::collect(plan, worker.task_ctx()).await?;
    Ok(batches[0].column(0).as_primitive::<Int64Type>().value(0))
}

#[tokio::test]
async fn a_search_follows_its_column_through_a_query_and_to_another_process() {
    let cases = [
        ("t WHERE match(stems, 'runs')", 2),
        ("t WHERE match_terms(words, 'runs')", 0),
        ("t WHERE match(CAST(stems AS TEXT), 'runs') AND match(TRY_CAST(stems AS TEXT), 'runs')", 2),
        ("t WHERE NOT match_any(words, NULL)", 3),
        ("t WHERE match_terms(lower(words), 'ru' || 'ns', 'stem')", 2),
        ("(SELECT stems AS words FROM t LIMIT 9) s WHERE match_terms(s.words, 'runs')", 2),
        ("(SELECT whole, stems FROM t) s(a, b) WHERE match_terms(b, 'runs') AND NOT match_any(a, 'dogs')", 2),
        ("(WITH c AS (SELECT stems AS x FROM t GROUP BY 1) SELECT * FROM c WHERE match_terms(x, 'runs'))", 2),
        ("t a JOIN (SELECT stems AS words FROM t) b ON match_any(b.words, 'runs') AND match_any(a.words, 'run')", 2),
        ("(SELECT stems FROM t UNION ALL SELECT stems FROM t) WHERE match_terms(stems, 'runs')", 4),
        ("t a WHERE EXISTS (SELECT 1 FROM t b WHERE a.words = b.words AND match_terms(a.stems, 'dog'))", 1),
        ("t WHERE words IN (SELECT words FROM t WHERE search('runs'))", 2),
        ("(SELECT match_terms(stems, 'dog') FROM t GROUP BY match_terms(stems, 'dog') ORDER BY 1)", 2),
        ("(SELECT search('dog'), count(*) FROM t GROUP BY ROLLUP (search('dog')))", 3),
        ("(SELECT stems AS a, whole AS b FROM t) WHERE search('dog')", 1),
        ("t WHERE attr_get('{\"run\":1}', words) = '1' AND kv_extract('a=' || words, 'a') = 'run'", 1),
    ];
    for (from, rows) in cases {
        assert_eq!(count(from).await.map_err(|error| error.to_string()), Ok(rows), "{from}");
    }
}

#[tokio::test]
async fn a_search_that_cannot_be_meant_is_refused_with_the_reason() {
    let cases = [
        ("t WHERE false AND match_terms(words, ' - ')", "no letters or digits"),
        ("t WHERE match_terms(words, repeat('a ', 257))", "over 256 words"),
        ("t WHERE match_terms(words, stems)", "constants"),
        ("t WHERE match_terms(1, 'a')", "takes text"),
        ("t WHERE match_terms(words, 'a', 'porter')", "'default', 'raw' or 'stem'"),
        ("(SELECT stems FROM t UNION SELECT whole FROM t) WHERE match_terms(stems, 'a')", "different tokenizers"),
        ("t a, t b WHERE search('a')", "exactly one table"),
        ("(SELECT whole FROM t) WHERE search('a')", "column stems"),
    ];
    for (from, reason) in cases {
        let error = count(from).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{from}: {error}");
    }
}

#[test]
fn a_predicate_of_one_table_is_bound_too() {
    let (session, schema) = (session(), DFSchema::try_from(notes().schema()).unwrap());
    let predicate = session.parse_sql_expr("search('dog') OR match_prefix(whole, 'dogs')", &schema).unwrap();
    let predicate = session.create_physical_expr(bind_expr(predicate, &mapping()).unwrap(), &schema).unwrap();
    let found = predicate.evaluate(&notes()).unwrap().into_array(3).unwrap();
    assert_eq!(found.as_boolean(), &BooleanArray::from(vec![true, false, false]));
}
