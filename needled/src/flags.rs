//! Parsers for the values of flags.

use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveTime};

const DAY_MS: i64 = 86_400_000;
const YEAR_SECS: f64 = 365.0 * 86_400.0;

/// A number of bytes, with or without a unit.
pub fn bytes(text: &str) -> Result<u64, &'static str> {
    text.parse::<bytesize::ByteSize>().map(|size| size.0).map_err(|_| "give bytes, such as 1048576, 64MiB or 2GB")
}

/// A positive number of seconds.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=YEAR_SECS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give seconds, from 0.001 up to a year, such as 10 or 0.5")
}

/// The first Unix millisecond of a time or a day.
pub fn since(text: &str) -> Result<i64, &'static str> {
    span_ms(text).map(|(first, _)| first)
}

/// The last Unix millisecond of a time or a day.
pub fn until(text: &str) -> Result<i64, &'static str> {
    span_ms(text).map(|(_, last)| last)
}

fn span_ms(text: &str) -> Result<(i64, i64), &'static str> {
    if let Ok(ms) = text.parse() {
        return Ok((ms, ms));
    }
    if let Ok(day) = text.parse::<NaiveDate>() {
        let first = day.and_time(NaiveTime::MIN).and_utc().timestamp_millis();
        return Ok((first, first + DAY_MS - 1));
    }
    // Times of a column with no zone are printed with no offset, and are accepted as printed.
    let time = DateTime::parse_from_rfc3339(text).or_else(|_| DateTime::parse_from_rfc3339(&format!("{text}Z")));
    time.map(|time| (time.timestamp_millis(), time.timestamp_millis()))
        .map_err(|_| "give a date (2026-01-31), an RFC 3339 time (2026-01-31T12:00:00Z) or Unix milliseconds")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_is_its_whole_day_and_a_time_is_one_millisecond() {
        const T0: i64 = 1_767_225_600_000;
        let cases = [
            ("2026-01-01", Some((T0, T0 + DAY_MS - 1))),
            ("2026-01-01T01:00:00.5+01:00", Some((T0 + 500, T0 + 500))),
            ("2026-01-01t00:00:01z", Some((T0 + 1000, T0 + 1000))),
            ("2026-01-01 00:00:01", Some((T0 + 1000, T0 + 1000))),
            ("-5", Some((-5, -5))),
            ("01/02/2026", None),
            ("2026-02-30", None),
        ];
        for (text, span) in cases {
            assert_eq!(span_ms(text).ok(), span, "{text}");
        }
    }

    #[test]
    fn sizes_take_units_and_seconds_must_be_positive() {
        assert_eq!(["0", "64MiB", "2 gb"].map(bytes), [Ok(0), Ok(64 << 20), Ok(2_000_000_000)]);
        assert!(["-1", "lots", ""].map(bytes).iter().all(Result::is_err));
        assert_eq!(seconds("0.5"), Ok(Duration::from_millis(500)));
        assert!(["0", "-1", "NaN", "inf", "1e30"].map(seconds).iter().all(Result::is_err));
    }
}
