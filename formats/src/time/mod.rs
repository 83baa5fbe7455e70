//! Dates, times and timestamps: their text, and their place on one time line.
//!
//! The calendar is the proleptic Gregorian one and covers every value Parquet can hold, which is far more than
//! `chrono` does. Years outside 0000 to 9999 carry a sign, as in ISO 8601.

#[cfg(test)]
mod tests;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Field, TimeUnit, UInt64Type};

use crate::schema::{Meaning, SchemaError};
use crate::view::Integers;

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const SECONDS_PER_DAY: i64 = 86_400;
const DAYS_PER_400_YEARS: i64 = 146_097;
/// From 0000-03-01. Years are counted from March, so that a leap day comes last.
const DAYS_TO_EPOCH: i64 = 719_468;

/// Nanoseconds in one `unit`.
pub fn nanos_per(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => NANOS_PER_SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// Whether `field` holds timestamps, be it as text because its files disagree on the zone.
pub fn is_timestamp(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Timestamp(..)) || Meaning::of(field) == Some(Meaning::Timestamp)
}

/// Calls `each` with every row's Unix nanoseconds, for a timestamp column (or its text), a date column, or an integer
/// column in `unit`. A timestamp with no zone counts as UTC.
pub fn for_each_instant(
    column: &dyn Array,
    unit: Option<TimeUnit>,
    mut each: impl FnMut(usize, Option<i128>),
) -> Result<(), SchemaError> {
    let not_time = || SchemaError::NotTime(column.data_type().clone());
    let rows = 0..column.len();
    let scale = i128::from(match column.data_type() {
        DataType::Null => {
            rows.for_each(|row| each(row, None));
            return Ok(());
        }
        DataType::Utf8 => {
            for (row, text) in column.as_string::<i32>().iter().enumerate() {
                let instant = text.map(|text| Instant::parse(text).ok_or_else(not_time)).transpose()?;
                each(row, instant.map(Instant::unix_nanos));
            }
            return Ok(());
        }
        DataType::Timestamp(unit, _) => nanos_per(*unit),
        DataType::Date32 => SECONDS_PER_DAY * NANOS_PER_SECOND,
        DataType::Date64 => nanos_per(TimeUnit::Millisecond),
        integer if integer.is_integer() => nanos_per(unit.ok_or_else(not_time)?),
        _ => return Err(not_time()),
    });
    let nulls = column.nulls();
    let valid = |row| nulls.is_none_or(|nulls| nulls.is_valid(row));
    if let Some(values) = column.as_primitive_opt::<UInt64Type>() {
        rows.for_each(|row| each(row, valid(row).then(|| i128::from(values.value(row)) * scale)));
    } else {
        let values = Integers::new(column).ok_or_else(not_time)?;
        rows.for_each(|row| each(row, valid(row).then(|| i128::from(values.get(row)) * scale)));
    }
    Ok(())
}

/// A point in time, in no particular unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instant {
    seconds: i64,
    nanos: u32,
}

impl Instant {
    /// The instant `value` units after the Unix epoch.
    #[inline]
    pub fn new(value: i64, unit: TimeUnit) -> Self {
        // An arm for each unit keeps the divisors constant.
        let split = |per_second: i64| Instant {
            seconds: value.div_euclid(per_second),
            nanos: (value.rem_euclid(per_second) * (NANOS_PER_SECOND / per_second)) as u32,
        };
        match unit {
            TimeUnit::Second => split(1),
            TimeUnit::Millisecond => split(1_000),
            TimeUnit::Microsecond => split(1_000_000),
            TimeUnit::Nanosecond => split(NANOS_PER_SECOND),
        }
    }

    /// The instant `nanos` after the midnight that starts `day`, counted from the Unix epoch.
    pub(crate) fn in_day(day: i64, nanos: i64) -> Self {
        let time = Instant::new(nanos, TimeUnit::Nanosecond);
        Instant { seconds: day * SECONDS_PER_DAY + time.seconds, ..time }
    }

    /// Reads RFC 3339. A space may stand for the `T`, and no zone means UTC.
    pub fn parse(text: &str) -> Option<Self> {
        let (date, rest) = text.split_once(['T', 't', ' '])?;
        let (time, zone) = rest.split_at(rest.find(['Z', 'z', '+', '-']).unwrap_or(rest.len()));
        let time = Instant::parse_time(time).filter(|time| time.seconds < SECONDS_PER_DAY)?;
        let midnight = i128::from(parse_date(date)?) * i128::from(SECONDS_PER_DAY);
        let seconds = midnight + i128::from(time.seconds - parse_offset(zone)?);
        Some(Instant { seconds: seconds.try_into().ok()?, ..time })
    }

    /// Reads what [`Instant::write_time`] writes, with any number of fraction digits that nanoseconds can hold.
    pub(crate) fn parse_time(text: &str) -> Option<Self> {
        if let Some(rest) = text.strip_prefix('-').filter(|rest| !rest.starts_with('-')) {
            return Instant::parse_time(rest).map(Instant::negated);
        }
        let (clock, fraction) = text.split_once('.').unwrap_or((text, "0"));
        let (hours, rest) = clock.split_once(':')?;
        let (minutes, seconds) = rest.split_once(':')?;
        let (fraction, excess) = fraction.split_at_checked(fraction.len().min(9))?;
        let nanos = number(fraction, 1..=9)? * 10_i64.pow(9 - fraction.len() as u32);
        let seconds = number(hours, 2..=13)? * 3600 + under_sixty(minutes)? * 60 + under_sixty(seconds)?;
        excess.bytes().all(|digit| digit == b'0').then_some(Instant { seconds, nanos: nanos as u32 })
    }

    /// Nanoseconds since the Unix epoch.
    pub fn unix_nanos(self) -> i128 {
        i128::from(self.seconds) * i128::from(NANOS_PER_SECOND) + i128::from(self.nanos)
    }

    /// Milliseconds since the Unix epoch, rounded down.
    pub fn unix_millis(self) -> i128 {
        i128::from(self.seconds) * 1_000 + i128::from(self.nanos / 1_000_000)
    }

    /// This instant as a count of `unit`, if that is exact and fits.
    pub fn exactly_in(self, unit: TimeUnit) -> Option<i64> {
        let (nanos, per_unit) = (i64::from(self.nanos), nanos_per(unit));
        let count = i128::from(self.seconds) * i128::from(NANOS_PER_SECOND / per_unit) + i128::from(nanos / per_unit);
        count.try_into().ok().filter(|_| nanos % per_unit == 0)
    }

    /// Writes RFC 3339 in UTC, with `Z` if `zoned`, and the fewest of 0, 3, 6 or 9 fraction digits that is exact.
    pub fn write(self, zoned: bool, out: &mut Vec<u8>) {
        write_date(self.seconds.div_euclid(SECONDS_PER_DAY), out);
        out.push(b'T');
        Instant { seconds: self.seconds.rem_euclid(SECONDS_PER_DAY), ..self }.write_time(out);
        if zoned {
            out.push(b'Z');
        }
    }

    /// Writes the time since the epoch as `23:59:59.500`. Writers do store times outside a day, so none is wrapped.
    pub(crate) fn write_time(mut self, out: &mut Vec<u8>) {
        if self.seconds < 0 {
            out.push(b'-');
            self = self.negated();
        }
        let seconds = self.seconds.unsigned_abs();
        let hours = seconds / 3600;
        if hours >= 100 {
            out.extend_from_slice(itoa::Buffer::new().format(hours / 100).as_bytes());
        }
        let ([h, hh], [m, mm], [s, ss]) = (pair(hours % 100), pair(seconds / 60 % 60), pair(seconds % 60));
        out.extend_from_slice(&[h, hh, b':', m, mm, b':', s, ss]);
        write_fraction(self.nanos, out);
    }

    fn negated(self) -> Self {
        match self.nanos {
            0 => Instant { seconds: self.seconds.saturating_neg(), nanos: 0 },
            nanos => Instant { seconds: -1 - self.seconds, nanos: NANOS_PER_SECOND as u32 - nanos },
        }
    }
}

/// Writes `.` and three, six or nine digits, or nothing for 0.
pub(crate) fn write_fraction(mut nanos: u32, out: &mut Vec<u8>) {
    if nanos > 0 {
        out.push(b'.');
    }
    while nanos > 0 {
        let group = u64::from(nanos / 1_000_000);
        let [tens, ones] = pair(group % 100);
        out.extend_from_slice(&[b'0' + (group / 100) as u8, tens, ones]);
        nanos = nanos % 1_000_000 * 1_000;
    }
}

/// Writes the date that is `days` after the Unix epoch.
pub(crate) fn write_date(days: i64, out: &mut Vec<u8>) {
    let (year, month, day) = civil(days);
    let digits = year.unsigned_abs();
    if !(0..=9999).contains(&year) {
        out.push(if year < 0 { b'-' } else { b'+' });
        if digits > 9999 {
            out.extend_from_slice(itoa::Buffer::new().format(digits / 10_000).as_bytes());
        }
    }
    let ([c, cc], [y, yy]) = (pair(digits / 100 % 100), pair(digits % 100));
    let ([m, mm], [d, dd]) = (pair(month as u64), pair(day as u64));
    out.extend_from_slice(&[c, cc, y, yy, b'-', m, mm, b'-', d, dd]);
}

/// Days since the Unix epoch of a date such as `2026-01-31`.
pub fn parse_date(text: &str) -> Option<i64> {
    let mut parts = text.strip_prefix(['+', '-']).unwrap_or(text).splitn(3, '-');
    let year = number(parts.next()?, 4..=12)? * if text.starts_with('-') { -1 } else { 1 };
    let (month, day) = (number(parts.next()?, 2..=2)?, number(parts.next()?, 2..=2)?);
    let march_year = year - i64::from(month <= 2);
    let year_of_era = march_year.rem_euclid(400);
    let day_of_year = (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
    let day_of_era = year_of_era * 365 + year_of_era / 4 - year_of_era / 100 + day_of_year;
    let days = march_year.div_euclid(400) * DAYS_PER_400_YEARS + day_of_era - DAYS_TO_EPOCH;
    (civil(days) == (year, month, day)).then_some(days)
}

/// Year, month and day, by Howard Hinnant's `civil_from_days`.
fn civil(days: i64) -> (i64, i64, i64) {
    let days = days + DAYS_TO_EPOCH;
    let day_of_era = days.rem_euclid(DAYS_PER_400_YEARS) as u32;
    let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    let months_since_march = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * months_since_march + 2) / 5 + 1;
    let month = (months_since_march + 2) % 12 + 1;
    let year = days.div_euclid(DAYS_PER_400_YEARS) * 400 + i64::from(year_of_era) + i64::from(month <= 2);
    (year, month.into(), day.into())
}

/// Seconds east of UTC, from nothing, `Z`, `+01`, `+0100` or `+01:00`.
fn parse_offset(zone: &str) -> Option<i64> {
    if matches!(zone, "" | "Z" | "z") {
        return Some(0);
    }
    let (hours, rest) = zone.strip_prefix(['+', '-'])?.split_at_checked(2)?;
    let minutes = if rest.is_empty() { 0 } else { under_sixty(rest.strip_prefix(':').unwrap_or(rest))? };
    let seconds = number(hours, 2..=2).filter(|hours| *hours < 24)? * 3600 + minutes * 60;
    Some(if zone.starts_with('-') { -seconds } else { seconds })
}

fn number(digits: &str, length: std::ops::RangeInclusive<usize>) -> Option<i64> {
    let plain = length.contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| plain)
}

fn under_sixty(digits: &str) -> Option<i64> {
    number(digits, 2..=2).filter(|value| *value < 60)
}

#[inline]
fn pair(value: u64) -> [u8; 2] {
    [b'0' + value as u8 / 10, b'0' + value as u8 % 10]
}
