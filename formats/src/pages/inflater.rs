//! A Snappy decoder that can start and stop between any two elements, and says how far back its copies reached.
//!
//! Library decoders can do neither, and on columns of ids they spend most of their time on mispredicted branches, since
//! literals and copies of a few bytes alternate at random. Here both are the same move of [`WIDE`] bytes: a window of
//! the input is kept in front of the output, in one buffer, so that only the offset to move from differs.

use std::hint::select_unpredictable;

use bytes::Bytes;

use crate::wire::{Damage, Input, little_endian};

pub const INVALID: Damage = Damage("invalid Snappy data");

/// The decoder stops before a literal this long, which its caller can then treat as uncompressed.
const LONG_LITERAL: usize = 1024;
const WIDE: usize = 32;
/// Room for a move that starts at the last byte of the window, or of the output.
const SLACK: usize = 4 * WIDE;
const WINDOW: usize = 1024;
/// Where the output starts in the buffer.
const FRONT: usize = WINDOW + SLACK;

/// What an element's first byte says.
#[derive(Clone, Copy)]
struct Tag {
    len: u8,
    /// A copy's distance is these bits of the next two bytes, plus `distance_high`.
    distance_mask: u16,
    distance_high: u16,
    /// A plain move is right from this distance on. A nearer copy repeats its own output.
    least_distance: u16,
}

static TAGS: [Tag; 256] = {
    let rare = Tag { len: 0, distance_mask: 0, distance_high: 0, least_distance: 1 };
    let (mut tags, mut byte) = ([rare; 256], 0);
    while byte < 256 {
        let high = byte as u16 >> 2;
        let (len, distance_mask, distance_high) = match byte & 3 {
            0 if high < 60 => (high + 1, 0, 0),
            1 => ((high & 7) + 4, 0xff, high >> 3 << 8),
            2 => (high + 1, 0xffff, 0),
            _ => (0, 0, 0),
        };
        if len > 0 {
            let least_distance = if distance_mask == 0 { 0 } else { len };
            tags[byte] = Tag { len: len as u8, distance_mask, distance_high, least_distance };
        }
        byte += 1;
    }
    tags
};

enum Element<'a> {
    Literal(&'a [u8]),
    Copy { distance: usize, len: usize },
}

impl<'a> Element<'a> {
    fn read(input: &mut Input<'a>) -> Result<Self, Damage> {
        let [tag] = input.array()?;
        let mut number = |len| Ok(little_endian(input.take(len)?) as usize);
        let high = usize::from(tag >> 2);
        Ok(match tag & 3 {
            0 => {
                let len = if high < 60 { high } else { number(high - 59)? } + 1;
                Element::Literal(input.take(len)?)
            }
            1 => Element::Copy { distance: high >> 3 << 8 | number(1)?, len: (high & 7) + 4 },
            kind => Element::Copy { distance: number(if kind == 2 { 2 } else { 4 })?, len: high + 1 },
        })
    }
}

pub struct Inflater {
    buffer: Vec<u8>,
    /// For each byte of the window, the size of an element that started there. Looking that up is what keeps the way
    /// from one element to the next short.
    sizes: [u8; WINDOW],
    out: usize,
}

/// Why [`Inflater::run`] returned.
pub struct Stop<'a> {
    /// The earliest output that it depended on.
    pub reach: usize,
    /// The long literal that comes next, if one does, and the input after it.
    pub long_literal: Option<(&'a [u8], &'a [u8])>,
}

impl Inflater {
    /// A decoder for exactly `len` bytes of output.
    pub fn new(len: usize) -> Self {
        Inflater { buffer: vec![0; FRONT + len + SLACK], sizes: [0; WINDOW], out: FRONT }
    }

    /// How much output there is.
    pub fn len(&self) -> usize {
        self.out - FRONT
    }

    fn end(&self) -> usize {
        self.buffer.len() - SLACK
    }

    pub fn push(&mut self, literal: &[u8]) -> Result<(), Damage> {
        let (start, end) = (self.out, self.end());
        self.out += literal.len();
        self.buffer[..end].get_mut(start..self.out).ok_or(INVALID)?.copy_from_slice(literal);
        Ok(())
    }

    /// Decodes elements from the front of `input` until it ends, a long literal comes, or the output has `stop` bytes.
    pub fn run<'a>(&mut self, input: &mut &'a [u8], stop: usize) -> Result<Stop<'a>, Damage> {
        let (stop, mut reach) = (stop.saturating_add(FRONT).min(self.end()), self.out);
        if self.out >= stop {
            return Err(INVALID);
        }
        while !input.is_empty() && self.out < stop {
            let (window, mut at) = (self.load(input), 0);
            loop {
                at = self.run_common(at, window, stop, &mut reach);
                if at >= window || self.out >= stop {
                    break;
                }
                let mut rest = Input(&input[at..]);
                match Element::read(&mut rest).map_err(|_| INVALID)? {
                    Element::Literal(bytes) if bytes.len() >= LONG_LITERAL => {
                        *input = &input[at..];
                        return Ok(Stop { reach: reach - FRONT, long_literal: Some((bytes, rest.0)) });
                    }
                    Element::Literal(bytes) => self.push(bytes)?,
                    Element::Copy { distance, len } => reach = reach.min(self.copy(distance, len)?),
                }
                at = input.len() - rest.0.len();
            }
            *input = input.get(at..).ok_or(INVALID)?;
        }
        Ok(Stop { reach: reach - FRONT, long_literal: None })
    }

    pub fn finish(self) -> Result<Bytes, Damage> {
        if self.out == self.end() { Ok(Bytes::from(self.buffer).slice(FRONT..self.out)) } else { Err(INVALID) }
    }

    /// Moves the front of `input` into the window, and says how many bytes of it elements may start at.
    fn load(&mut self, input: &[u8]) -> usize {
        let loaded = input.len().min(FRONT);
        self.buffer[..loaded].copy_from_slice(&input[..loaded]);
        for (size, tag) in self.sizes.iter_mut().zip(input) {
            *size = if tag & 3 == 0 { (tag >> 2) + 2 } else { (tag & 3) + 1 };
        }
        loaded.min(WINDOW)
    }

    /// Decodes the window from `at`, up to an element that takes more than a move. Returns where it stopped.
    #[inline(never)]
    fn run_common(&mut self, mut at: usize, window: usize, stop: usize, reach: &mut usize) -> usize {
        let (buffer, mut out, mut earliest) = (&mut self.buffer[..], self.out, *reach);
        // These hold already. Saying so lets the compiler drop most bounds checks.
        let (window, stop) = (window.min(WINDOW), stop.min(buffer.len() - SLACK));
        assert!(buffer.len() >= FRONT + SLACK && out >= FRONT);
        while at < window && out < stop {
            let tag = TAGS[usize::from(buffer[at])];
            let next = buffer[at + 1..].first_chunk().map_or(0, |next| u16::from_le_bytes(*next));
            let distance = usize::from(next & tag.distance_mask | tag.distance_high);
            if distance < usize::from(tag.least_distance) || distance + FRONT > out {
                break;
            }
            let from = select_unpredictable(distance == 0, at + 1, out - distance);
            earliest = earliest.min(out - distance);
            buffer.copy_within(from..from + WIDE, out);
            if usize::from(tag.len) > WIDE {
                buffer.copy_within(from + WIDE..from + 2 * WIDE, out + WIDE);
            }
            out += usize::from(tag.len);
            at += usize::from(self.sizes[at]);
        }
        (self.out, *reach) = (out, earliest);
        at
    }

    /// Any copy. Returns where it started from.
    fn copy(&mut self, distance: usize, len: usize) -> Result<usize, Damage> {
        if distance == 0 || distance > self.len() {
            return Err(INVALID);
        }
        let (from, end) = (self.out - distance, self.out + len);
        // What has been repeated so far can be repeated at once, so the steps double.
        while self.out < end {
            let step = (self.out - from).min(end - self.out);
            self.buffer.copy_within(from..from + step, self.out);
            self.out += step;
        }
        Ok(from)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn inflate(stream: &[u8], stride: usize) -> Result<Bytes, Damage> {
        let mut input = Input(stream);
        let mut inflater = Inflater::new(input.varint()? as usize);
        while !input.0.is_empty() {
            if let Some((literal, rest)) = inflater.run(&mut input.0, inflater.len() + stride)?.long_literal {
                inflater.push(literal)?;
                input.0 = rest;
            }
        }
        inflater.finish()
    }

    #[test]
    fn it_agrees_with_the_snap_crate_on_valid_and_on_damaged_streams() {
        let mut rng = StdRng::seed_from_u64(7);
        for _ in 0..150 {
            let mut plain = Vec::new();
            for _ in 0..rng.random_range(1..30) {
                let (len, symbols) = (1 << rng.random_range(0..12), *[1, 2, 16, 255].choose(&mut rng).unwrap());
                let piece: Vec<u8> = (0..len).map(|_| rng.random_range(0..symbols)).collect();
                plain.extend(piece.repeat(rng.random_range(1..4)));
            }
            let mut stream = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
            assert_eq!(inflate(&stream, rng.random_range(50..9000)).unwrap(), plain);
            for _ in 0..5 {
                let at = rng.random_range(stream.len().min(4) - 1..stream.len());
                stream[at] = rng.random();
                let expected = snap::raw::Decoder::new().decompress_vec(&stream).ok();
                assert_eq!(inflate(&stream, 4096).ok().map(Vec::from), expected);
            }
        }
    }
}
