//! Parquet's hybrid of run-length encoding and bit packing, with skipping that does not unpack.

use crate::wire::{Damage, Input, little_endian, put_varint};

const RUNS_END: Damage = Damage("levels or dictionary indices end too soon");

/// The bits that hold numbers up to `max`.
pub fn bit_width(max: i16) -> u8 {
    (16 - max.leading_zeros()) as u8
}

/// A cursor over encoded numbers.
#[derive(Clone, Debug)]
pub struct Hybrid<'a> {
    rest: Input<'a>,
    width: usize,
    /// Numbers left in the current run.
    left: usize,
    run: Run<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Run<'a> {
    Repeated(u32),
    Packed { bytes: &'a [u8], bit: usize },
}

impl<'a> Hybrid<'a> {
    /// `width` is at most 32.
    pub fn new(bytes: &'a [u8], width: u8) -> Self {
        Hybrid { rest: Input(bytes), width: width.min(32).into(), left: 0, run: Run::Repeated(0) }
    }

    /// Numbers that are packed with no run header.
    pub fn packed(bytes: &'a [u8], width: u8) -> Self {
        let left = bytes.len() * 8 / usize::from(width.max(1));
        Hybrid { left, run: Run::Packed { bytes, bit: 0 }, ..Hybrid::new(&[], width) }
    }

    /// The bytes after the current run.
    pub fn unread(&self) -> usize {
        self.rest.0.len()
    }

    /// Skips to the end of the next run, and says how many numbers that passed.
    pub fn skip_run(&mut self) -> Result<usize, Damage> {
        self.fill()?;
        Ok(std::mem::take(&mut self.left))
    }

    pub fn skip(&mut self, mut count: usize) -> Result<(), Damage> {
        while count > 0 {
            let step = self.fill()?.min(count);
            self.advance(step);
            count -= step;
        }
        Ok(())
    }

    /// Skips `count` numbers, and says how many of them were `wanted`.
    pub fn count(&mut self, mut count: usize, wanted: u32) -> Result<usize, Damage> {
        let mut found = 0;
        while count > 0 {
            let step = self.fill()?.min(count);
            found += self.count_ahead(step, wanted);
            self.advance(step);
            count -= step;
        }
        Ok(found)
    }

    /// Skips `zeros` zeros and stops before the next, or after `most` numbers. Says how many numbers it skipped.
    pub fn skip_zeros(&mut self, mut zeros: usize, most: usize) -> Result<usize, Damage> {
        let mut skipped = 0;
        while skipped < most {
            let ahead = self.fill()?.min(most - skipped);
            // So few numbers cannot hold too many zeros.
            let step = ahead.min(zeros.max(1));
            let found = self.count_ahead(step, 0);
            if found > zeros {
                break;
            }
            zeros -= found;
            self.advance(step);
            skipped += step;
        }
        Ok(skipped)
    }

    /// Gives the next `count` numbers to `each`, as a number and how often it repeats.
    pub fn read(&mut self, mut count: usize, mut each: impl FnMut(u32, usize)) -> Result<(), Damage> {
        while count > 0 {
            let step = self.fill()?.min(count);
            match self.run {
                Run::Repeated(value) => each(value, step),
                Run::Packed { bytes, bit } => {
                    (0..step).for_each(|n| each(unpack(bytes, bit + n * self.width, self.width) as u32, 1));
                }
            }
            self.advance(step);
            count -= step;
        }
        Ok(())
    }

    /// Moves to a run with numbers left, and says how many.
    #[inline]
    fn fill(&mut self) -> Result<usize, Damage> {
        while self.left == 0 {
            let header = self.rest.varint().map_err(|_| RUNS_END)?;
            let count = (header >> 1).min(u32::MAX.into()) as usize;
            if header & 1 == 0 {
                let value = self.rest.take(self.width.div_ceil(8))?;
                self.run = Run::Repeated(little_endian(value) as u32);
                self.left = count;
            } else {
                let bytes = self.rest.0;
                // Some writers leave out the padding of the last run.
                let whole = self.rest.take(count * self.width).is_ok();
                self.left = if whole { count * 8 } else { std::mem::take(&mut self.rest.0).len() * 8 / self.width };
                self.run = Run::Packed { bytes, bit: 0 };
            }
        }
        Ok(self.left)
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.left -= count;
        if let Run::Packed { bit, .. } = &mut self.run {
            *bit += count * self.width;
        }
    }

    #[inline]
    fn count_ahead(&self, count: usize, wanted: u32) -> usize {
        match self.run {
            Run::Repeated(value) => count * usize::from(value == wanted),
            Run::Packed { bytes, bit } if self.width == 1 => {
                let word = |at: usize| unpack(bytes, bit + at, (count - at).min(56)).count_ones() as usize;
                let ones: usize = (0..count).step_by(56).map(word).sum();
                if wanted == 1 { ones } else { count - ones }
            }
            Run::Packed { bytes, bit } => {
                (0..count).filter(|n| unpack(bytes, bit + n * self.width, self.width) == u64::from(wanted)).count()
            }
        }
    }
}

/// Up to 56 bits from bit `at`.
#[inline]
pub fn unpack(bytes: &[u8], at: usize, width: usize) -> u64 {
    let from = bytes.get(at / 8..).unwrap_or_default();
    let word = match from.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => little_endian(from),
    };
    word >> (at % 8) & ((1 << width) - 1)
}

/// Writes levels as repeated runs only, which is valid and all that a short-lived page needs.
#[derive(Debug)]
pub struct RunWriter {
    bytes: Vec<u8>,
    value_len: usize,
    value: u32,
    count: usize,
}

impl RunWriter {
    pub fn new(max_level: i16) -> Self {
        RunWriter { bytes: Vec::new(), value_len: bit_width(max_level).div_ceil(8).into(), value: 0, count: 0 }
    }

    #[inline]
    pub fn push(&mut self, value: u32, count: usize) {
        if value != self.value {
            self.flush();
            self.value = value;
        }
        self.count += count;
    }

    /// A column whose only level is 0 stores none.
    pub fn finish(mut self) -> Vec<u8> {
        self.flush();
        self.bytes
    }

    fn flush(&mut self) {
        if self.count > 0 && self.value_len > 0 {
            put_varint((self.count as u64) << 1, &mut self.bytes);
            self.bytes.extend_from_slice(&self.value.to_le_bytes()[..self.value_len]);
        }
        self.count = 0;
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// Random runs of both kinds, packed bit by bit.
    fn encode(rng: &mut StdRng, width: usize) -> (Vec<u32>, Vec<u8>) {
        let (mut numbers, mut bytes) = (Vec::new(), Vec::new());
        let number = |rng: &mut StdRng| (rng.random::<u64>() % (1 << width)) as u32 * u32::from(rng.random_bool(0.7));
        for _ in 0..rng.random_range(1..12) {
            let count = rng.random_range(1..20);
            if rng.random() {
                let value = number(rng);
                put_varint((count as u64) << 1, &mut bytes);
                bytes.extend(&value.to_le_bytes()[..width.div_ceil(8)]);
                numbers.extend(std::iter::repeat_n(value, count));
            } else {
                let run: Vec<u32> = (0..count * 8).map(|_| number(rng)).collect();
                let bits: Vec<u8> = run.iter().flat_map(|n| (0..width).map(move |bit| (n >> bit & 1) as u8)).collect();
                put_varint((count as u64) << 1 | 1, &mut bytes);
                bytes.extend(bits.chunks(8).map(|byte| byte.iter().rev().fold(0, |high, bit| high << 1 | bit)));
                numbers.extend(run);
            }
        }
        (numbers, bytes)
    }

    #[test]
    fn skipping_and_counting_agree_with_the_numbers() {
        let mut rng = StdRng::seed_from_u64(2);
        for round in 0..1000 {
            let width = if round % 2 == 0 { 1 } else { round % 33 };
            let (numbers, bytes) = encode(&mut rng, width);
            let at = rng.random_range(0..numbers.len());
            let zeros = numbers[..at].iter().filter(|n| **n == 0).count();
            let mut cursor = Hybrid::new(&bytes, width as u8);
            let next_zero = (at..numbers.len()).find(|n| numbers[*n] == 0).unwrap_or(numbers.len());
            assert_eq!(cursor.clone().skip_zeros(zeros, numbers.len()), Ok(next_zero));
            assert_eq!(cursor.clone().count(at, 0), Ok(zeros));
            let mut rest = Vec::new();
            cursor.skip(at).unwrap();
            cursor.read(numbers.len() - at, |n, times| rest.extend(std::iter::repeat_n(n, times))).unwrap();
            assert_eq!(rest, numbers[at..]);
            assert_eq!(cursor.skip(1), Err(RUNS_END));
        }
    }
}
