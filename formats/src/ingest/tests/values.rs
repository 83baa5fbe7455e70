use chrono::{DateTime, FixedOffset};
use serde::de::IgnoredAny;

use super::*;
use crate::ingest::number::parse_long;
use crate::ingest::scan::{MAX_DEPTH, Scanner, Syntax};
use crate::ingest::time::Time;

fn compact(text: &[u8]) -> Result<String, Syntax> {
    let mut scanner = Scanner::new(text)?;
    let mut out = Vec::new();
    scanner.value()?.write_json(&mut out);
    scanner.end().map(|()| String::from_utf8(out).unwrap())
}

#[test]
fn the_scanner_agrees_with_serde_json_on_any_spelling_and_any_damage() {
    let mut rng = StdRng::seed_from_u64(1);
    let mut survivors = 0;
    for _ in 0..2000 {
        let value = random_json(&mut rng, 3);
        let text = spell(&mut rng, &value);
        assert_eq!(compact(text.as_bytes()).unwrap(), value.to_string(), "{text}");
        for _ in 0..20 {
            let damaged = mutated(&mut rng, text.as_bytes());
            let valid = str::from_utf8(&damaged).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
            let scanned = compact(&damaged);
            assert_eq!(scanned.is_ok(), valid, "{}", damaged.escape_ascii());
            if let Ok(plain) = serde_json::from_slice::<Json>(&damaged) {
                assert_eq!(serde_json::from_str::<Json>(&scanned.unwrap()).unwrap(), plain);
                survivors += 1;
            }
        }
    }
    assert!(survivors > 2000, "{survivors}");
}

#[test]
fn half_a_surrogate_pair_becomes_the_replacement_character() {
    let text = br#""\ud83d\ude00 \ud83d \ude00 \ud83d\u0041 \ud83d\ud83d\ude00 \b\f\/ \ud83d""#;
    assert_eq!(compact(text).unwrap(), "\"😀 \u{fffd} \u{fffd} \u{fffd}A \u{fffd}😀 \\u0008\\u000c/ \u{fffd}\"");
}

#[test]
fn f21_json_nests_to_the_limit_and_no_further() {
    let nested = |depth: usize| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let limit = MAX_DEPTH as usize;
    assert!(serde_json::from_str::<Json>(&compact(nested(limit).as_bytes()).unwrap()).is_ok());
    for text in [nested(limit + 1), nested(1_000_000), r#"{"a":"#.repeat(1_000_000)] {
        assert!(compact(text.as_bytes()).unwrap_err().to_string().contains("too deeply"));
    }
}

#[test]
fn a_long_is_exact_or_refused() {
    let cases = [
        ("9223372036854775807", Some(i64::MAX)),
        ("-9223372036854775808", Some(i64::MIN)),
        ("9007199254740993.000", Some(9_007_199_254_740_993)),
        (" +007 ", Some(7)),
        ("-0", Some(0)),
        ("1.5e3", Some(1500)),
        ("1500E-2", Some(15)),
        ("0e99999999999999999999", Some(0)),
        ("1.000000000000000000000000000000000000000000", Some(1)),
    ];
    let refused = "9223372036854775808 99999999999999999999 2.5 1e19 1e-1 1e999 1e-999 1. .5 1e - 0x10 1_000 1,000";
    let refused = refused.split(' ').chain(["", "1.000000000000000000000000000000000000000001"]);
    for (text, long) in cases.into_iter().chain(refused.map(|text| (text, None))) {
        assert_eq!(parse_long(text.as_bytes()), long, "{text}");
    }
    let mut rng = StdRng::seed_from_u64(2);
    for _ in 0..5000 {
        let integer = rng.random::<i128>() >> rng.random_range(60..128);
        for text in [format!("{integer}"), format!("{integer}.0"), format!("{integer}00e-2")] {
            assert_eq!(parse_long(text.as_bytes()), integer.try_into().ok(), "{text}");
        }
    }
}

fn time(text: &str) -> Option<String> {
    let mut out = Vec::new();
    Time::parse(text.as_bytes())?.write(&mut out);
    String::from_utf8(out).ok()
}

#[test]
fn times_are_read_as_loggers_write_them() {
    #[rustfmt::skip]
    let cases: [(&str, &[&str]); 7] = [
        ("2026-01-01T12:00:00.250Z", &[
            "2026-01-01T12:00:00.25Z", "2026-01-01t12:00:00.250z", "2026-01-01 12:00:00,250", " 2026-01-01T12:00:00.25 ",
            "2026-01-01T17:30:00.25+05:30", "2026-01-01T07:00:00.25-0500", "2026-01-01 13:00:00.25+01",
            "2026-01-01 13:00:00.25 +01:00", "2026-01-01 12:00:00.25 UTC", "2026-01-01 14:00:00.25 GMT+02:00",
            "2026-01-01T13:00:00.25+01:00[Europe/Paris]", "2026-01-01T12:00:00.25Z[UTC]",
            "2026-01-01 13:00:00.25 +0100 CET", "2026-01-01 09:00:00.25 -0300 -03 m=+0.000012",
            "20260101T120000.25Z", "2026-001T12:00:00.25", "2026001T120000.25", "2026-W01-4T12:00:00.25",
            "2026-01-01T12:00:00.250000000999Z", "1767268800.25", "1767268800250", "1767268800250000",
            "1767268800250000000", "1.76726880025e9", "1.76726880025E+12", "1767268800250.000",
        ]),
        ("2026-01-01T12:00:00Z", &["2026-01-01T12:00Z", "2026-01-01T12", "2026-01-01T11:59:60Z", "1767268800"]),
        ("2026-01-01T00:00:00Z", &["2026-01-01", "2025-12-31T24:00:00"]),
        ("2026-01-01T12:00:00.123456789Z", &["1767268800.123456789", "1767268800123.456789", "1767268800123456789"]),
        ("1973-03-03T09:46:40Z", &["100000000000", "100000000000000", "100000000000000000"]),
        ("5138-11-16T09:46:39Z", &["99999999999", "99999999999000", "99999999999000000", "99999999999000000000"]),
        ("1969-12-31T23:59:58.500Z", &["-1.5"]),
    ];
    for (instant, spellings) in cases {
        spellings.iter().for_each(|text| assert_eq!(time(text).as_deref(), Some(instant), "{text}"));
    }
    assert_eq!(time("20260101").unwrap(), "1970-08-23T11:48:21Z", "digits alone are an epoch");
    #[rustfmt::skip]
    let refused = [
        "", "yesterday", "2026-02-30T00:00:00Z", "2026-01-01T25:00:00", "2026-01-01T12:60:00", "2026-01-01T24:00:01",
        "2026-01-01T", "2026-01-01T12:", "2026-01-01T12:00:00.", "2026-01-01T12:00:00+24:00", "2026-01-01T12:00:00 CST",
        "2026-01-01T12:00:00[Europe/Paris]", "2026-01-01T12:00:00Zx", "2026-01-01 02:00:00 PM", "01/02/2026", "2026-1-1",
        "2026-01", "Jan  1 12:00:00", "0000-01-01T00:00:00Z", "1e30", "NaN",
    ];
    refused.iter().for_each(|text| assert_eq!(time(text), None, "{text}"));
}

#[test]
fn times_agree_with_chrono_and_damage_never_panics() {
    let formats = ["%+", "%F %T%.9f %z", "%Y%m%dT%H%M%S%.9f%z", "%Y-%jT%T%.f%:z", "%G-W%V-%uT%T%.f%:z"];
    let mut rng = StdRng::seed_from_u64(3);
    for _ in 0..3000 {
        let seconds = rng.random_range(-62_000_000_000..253_000_000_000);
        let instant = DateTime::from_timestamp(seconds, rng.random_range(0..1_000_000_000)).unwrap();
        let zone = FixedOffset::east_opt(rng.random_range(-1439..1440) * 60).unwrap();
        let text = instant.with_timezone(&zone).format(formats.choose(&mut rng).unwrap()).to_string();
        let read = Time::parse(text.as_bytes()).expect(&text);
        assert_eq!(
            (read.unix_micros(), read.unix_nanos()),
            (instant.timestamp_micros(), instant.timestamp_nanos_opt())
        );
        for _ in 0..10 {
            let damaged = mutated(&mut rng, text.as_bytes());
            let plain = str::from_utf8(&damaged).ok().and_then(|text| DateTime::parse_from_rfc3339(text).ok());
            if let (Some(read), Some(plain)) = (Time::parse(&damaged), plain) {
                assert_eq!(read.unix_micros(), plain.timestamp_micros(), "{}", damaged.escape_ascii());
            }
        }
    }
}
