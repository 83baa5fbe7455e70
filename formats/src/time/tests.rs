use arrow::array::{Date32Array, Int64Array, StringArray, TimestampMicrosecondArray, UInt64Array};
use chrono::{DateTime, SecondsFormat};
use rand::prelude::*;

use super::*;

const UNITS: [TimeUnit; 4] = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];

fn text(instant: Instant) -> String {
    let mut out = Vec::new();
    instant.write(true, &mut out);
    String::from_utf8(out).unwrap()
}

#[test]
fn timestamps_are_written_as_chrono_writes_them() {
    let mut rng = StdRng::seed_from_u64(1);
    for _ in 0..20_000 {
        let step = *[1, 1_000, 1_000_000, 1_000_000_000].choose(&mut rng).unwrap();
        let nanos = rng.random_range(0..1_000_000_000) / step * step;
        let seconds = rng.random_range(-8_000_000_000_000..8_000_000_000_000) >> rng.random_range(0..16);
        let expected = DateTime::from_timestamp(seconds, nanos).unwrap().to_rfc3339_opts(SecondsFormat::AutoSi, true);
        assert_eq!(text(Instant { seconds, nanos }), expected);
    }
}

#[test]
fn every_timestamp_of_every_unit_reads_back() {
    let mut rng = StdRng::seed_from_u64(2);
    let random = (0..5_000).map(|_| rng.random::<i64>() >> rng.random_range(0..64));
    for value in random.chain([i64::MIN, -1, 0, i64::MAX]) {
        for unit in UNITS {
            let read = Instant::parse(&text(Instant::new(value, unit))).unwrap();
            assert_eq!(read.exactly_in(unit), Some(value));
            assert_eq!(read.unix_nanos(), i128::from(value) * i128::from(nanos_per(unit)));
        }
    }
}

#[test]
fn instants_come_from_timestamps_dates_integers_and_text() {
    let instants = |column: &dyn Array, unit| {
        let mut found = Vec::new();
        for_each_instant(column, unit, |_, instant| found.push(instant)).map(|()| found).ok()
    };
    let (seconds, giga) = (Some(TimeUnit::Second), 1_000_000_000);
    assert_eq!(
        instants(&TimestampMicrosecondArray::from(vec![Some(-1), None]), seconds),
        Some(vec![Some(-1_000), None])
    );
    assert_eq!(instants(&Date32Array::from(vec![1]), None), Some(vec![Some(86_400 * giga)]));
    assert_eq!(instants(&UInt64Array::from(vec![u64::MAX]), seconds), Some(vec![Some(i128::from(u64::MAX) * giga)]));
    assert_eq!(
        instants(&StringArray::from(vec!["9999-12-31T23:59:59"]), None),
        Some(vec![Some(253_402_300_799 * giga)])
    );
    assert_eq!(instants(&StringArray::from(vec!["soon"]), None), None);
    assert_eq!(instants(&Int64Array::from(vec![1]), None), None);
}
