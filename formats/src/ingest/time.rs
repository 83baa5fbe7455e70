//! Event times, in the spellings that loggers write.

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{Datelike, NaiveDate, Weekday};

use super::number::Decimal;
use crate::time::Instant;

/// The years 1 to 9999, which every Iceberg reader can show.
const SECONDS: Range<i64> = -62_135_596_800..253_402_300_800;
const DAYS_FROM_YEAR_ONE_TO_EPOCH: i32 = 719_163;
const BILLION: i64 = 1_000_000_000;

/// An instant, to the nanosecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time {
    seconds: i64,
    nanos: u32,
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let nanos = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        Time::from_unix_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }
}

impl Time {
    #[inline]
    pub fn from_unix_nanos(nanos: u64) -> Self {
        Time { seconds: (nanos / BILLION as u64) as i64, nanos: (nanos % BILLION as u64) as u32 }
    }

    /// Reads ISO 8601, or an epoch.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Self> {
        Text(text.trim_ascii()).instant().or_else(|| Time::from_epoch(Decimal::parse(text)?))
    }

    /// Takes a number's size for its unit. The bounds lie between 1973 in one unit and 5138 in the next.
    pub fn from_epoch(number: Decimal) -> Option<Self> {
        let power = match number.scaled(0)?.0.unsigned_abs() {
            ..100_000_000_000 => 9,
            100_000_000_000..100_000_000_000_000 => 6,
            100_000_000_000_000..100_000_000_000_000_000 => 3,
            _ => 0,
        };
        let (nanos, billion) = (number.scaled(power)?.0, i128::from(BILLION));
        Time::new(nanos.div_euclid(billion).try_into().ok()?, nanos.rem_euclid(billion) as u32)
    }

    fn new(seconds: i64, nanos: u32) -> Option<Self> {
        SECONDS.contains(&seconds).then_some(Time { seconds, nanos })
    }

    pub fn unix_micros(self) -> i64 {
        self.seconds * 1_000_000 + i64::from(self.nanos / 1_000)
    }

    /// None outside the years 1677 to 2262.
    pub fn unix_nanos(self) -> Option<i64> {
        (i128::from(self.seconds) * i128::from(BILLION) + i128::from(self.nanos)).try_into().ok()
    }

    /// Writes RFC 3339.
    pub fn write(self, out: &mut Vec<u8>) {
        let of_day = self.seconds.rem_euclid(86_400) * BILLION + i64::from(self.nanos);
        Instant::in_day(self.seconds.div_euclid(86_400), of_day).write(true, out);
    }
}

/// What is left of a time's text.
struct Text<'a>(&'a [u8]);

impl Text<'_> {
    #[inline]
    fn instant(mut self) -> Option<Time> {
        // Digits alone are an epoch, never a date.
        let dashed = self.0.get(4) == Some(&b'-');
        let days = i64::from(self.date(dashed)?.num_days_from_ce() - DAYS_FROM_YEAR_ONE_TO_EPOCH);
        if self.0.is_empty() && dashed {
            return Time::new(days * 86_400, 0);
        }
        self.eat(b"Tt ")?;
        let (seconds, nanos) = self.clock()?;
        let offset = if self.0 == b"Z" { 0 } else { self.zone()? };
        Time::new(days * 86_400 + i64::from(seconds) - offset, nanos)
    }

    /// `2026-01-31`, `2026-031` or `2026-W05-6`, with or without dashes.
    #[inline]
    fn date(&mut self, dashed: bool) -> Option<NaiveDate> {
        let year = self.digits::<4>()? as i32;
        let dash = |text: &mut Self| if dashed { text.eat(b"-").map(drop) } else { Some(()) };
        dash(self)?;
        if self.eat(b"W").is_some() {
            let week = self.digits::<2>()?;
            dash(self)?;
            let day = Weekday::try_from(self.digits::<1>()?.checked_sub(1)? as u8).ok()?;
            return NaiveDate::from_isoywd_opt(year, week, day);
        }
        if self.is_digit_at(2) && !self.is_digit_at(3) {
            return NaiveDate::from_yo_opt(year, self.digits::<3>()?);
        }
        let month = self.digits::<2>()?;
        dash(self)?;
        NaiveDate::from_ymd_opt(year, month, self.digits::<2>()?)
    }

    /// Seconds and nanoseconds since midnight. A leap second counts as the second after it, as in Unix time.
    #[inline]
    fn clock(&mut self) -> Option<(u32, u32)> {
        let hours = self.digits::<2>()?;
        let (mut minutes, mut seconds, mut nanos) = (0, 0, 0);
        if self.has_another_pair() {
            minutes = self.digits::<2>()?;
            if self.has_another_pair() {
                seconds = self.digits::<2>()?;
                if self.eat(b".,").is_some() {
                    nanos = self.fraction()?;
                }
            }
        }
        let valid = (hours < 24 && minutes < 60 && seconds <= 60) || (hours, minutes, seconds, nanos) == (24, 0, 0, 0);
        valid.then_some((hours * 3600 + minutes * 60 + seconds, nanos))
    }

    #[inline]
    fn fraction(&mut self) -> Option<u32> {
        const SCALES: [u32; 9] = [100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1_000, 100, 10, 1];
        let digits = self.run(u8::is_ascii_digit);
        let nanos = digits.iter().zip(SCALES).map(|(digit, scale)| u32::from(digit - b'0') * scale).sum();
        (!digits.is_empty()).then_some(nanos)
    }

    /// Reads the rest as seconds east of UTC. Beside an offset, the zone's name is ignored: Java writes
    /// `+01:00[Europe/Paris]`, and Go `+0100 CET m=+0.5`. A name alone is refused, as `CST` or `IST` has many meanings.
    fn zone(&mut self) -> Option<i64> {
        self.eat(b" ");
        let name = self.run(u8::is_ascii_alphabetic);
        if !["", "Z", "UTC", "GMT"].iter().any(|utc| name.eq_ignore_ascii_case(utc.as_bytes())) {
            return None;
        }
        let mut known = !name.is_empty();
        let mut offset = 0;
        if let Some(sign) = self.eat(b"+-") {
            let hours = self.digits::<2>().filter(|hours| *hours < 24)?;
            let minutes = if self.has_another_pair() { self.digits::<2>().filter(|m| *m < 60)? } else { 0 };
            offset = i64::from(hours * 3600 + minutes * 60) * if sign == b'-' { -1 } else { 1 };
            known = true;
            if self.eat(b" ").is_some() {
                self.run(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || b"+-".contains(byte));
                if self.0.starts_with(b" m=") {
                    self.0 = &[];
                }
            }
        }
        (self.0.is_empty() || known && matches!(self.0, [b'[', .., b']'])).then_some(offset)
    }

    #[inline(always)]
    fn has_another_pair(&mut self) -> bool {
        self.eat(b":").is_some() || self.is_digit_at(0)
    }

    #[inline(always)]
    fn is_digit_at(&self, place: usize) -> bool {
        self.0.get(place).is_some_and(u8::is_ascii_digit)
    }

    #[inline(always)]
    fn eat<const N: usize>(&mut self, any: &[u8; N]) -> Option<u8> {
        let (first, rest) = self.0.split_first()?;
        for byte in any {
            if byte == first {
                self.0 = rest;
                return Some(*first);
            }
        }
        None
    }

    #[inline(always)]
    fn digits<const N: usize>(&mut self) -> Option<u32> {
        let (digits, rest) = self.0.split_first_chunk::<N>()?;
        self.0 = rest;
        digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u32::from(digit - b'0')))
    }

    #[inline(always)]
    fn run(&mut self, wanted: impl Fn(&u8) -> bool) -> &[u8] {
        let (run, rest) = self.0.split_at(self.0.iter().take_while(|byte| wanted(byte)).count());
        self.0 = rest;
        run
    }
}
