//! Places inside blocks at which decoding can end.
//!
//! The library decodes whole blocks, of up to 128 KiB. But the first sequences of a block are a valid block too, once
//! it is known how many bits they take. So the builder walks the sequences, without their copying, and notes that.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::super::hybrid::unpack;
use super::super::{STRIDE, narrow};
use super::block::{Sections, blocks};
use super::tables::State;

/// A smaller page gains too little.
const LEAST_PAGE_BYTES: usize = 32 << 10;

/// Stop number `n` of a page gives at least its first `n` × [`STRIDE`] plain bytes.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Stop {
    /// [`Stop::TAG`] plus the sequences of its block to keep, or plus 0 if the block is needed whole.
    sequences: U32,
    /// Where in the frame the bits of those sequences end.
    bit: U32,
}

impl Stop {
    /// Stops follow a page's value marks, and with this they sort as marks past its last value.
    pub const TAG: u32 = 1 << 31;

    fn new(sequences: usize, bit: usize) -> Self {
        Stop { sequences: (Self::TAG | sequences as u32).into(), bit: narrow(bit) }
    }

    fn sequences(&self) -> usize {
        (self.sequences.get() & !Self::TAG) as usize
    }

    /// Whether it ends a block early.
    pub fn is_inside_block(&self) -> bool {
        self.sequences() > 0
    }

    /// The start of `frame` up to the stop's block, and what takes that block's place.
    pub(super) fn shorten<'a>(&self, frame: &'a [u8]) -> Option<(&'a [u8], Vec<u8>)> {
        let bit = self.bit.get() as usize;
        let block = blocks(frame).find(|block| block.place.contains(&(bit / 8)))?;
        Some((&frame[..block.place.start], block.shortened(self.sequences(), bit)?))
    }
}

/// The stops of a page of `plain_len` bytes, whose `frame` gives those from `start` on. Several frames have none.
pub fn find(frame: &[u8], start: usize, plain_len: usize) -> Option<Vec<Stop>> {
    if plain_len < LEAST_PAGE_BYTES || u32::try_from(frame.len() * 8).is_err() {
        return None;
    }
    // No read ends at stop 0. Taken for a mark, it says that the values end where the page does.
    let mut walk = Walk { stops: vec![Stop::new(0, plain_len)], plain: start, plain_len, tables: Default::default() };
    walk.note(0, 0);
    for block in blocks(frame) {
        walk.plain += match block.plain_len {
            Some(len) => len,
            None => walk.pass(&block.sections()?, &frame[..block.place.end])?,
        };
        walk.note(0, 0);
    }
    // The library has decoded the same frame, so this holds the walk to it.
    (walk.plain == plain_len).then_some(walk.stops)
}

struct Walk {
    stops: Vec<Stop>,
    /// The plain offset that has been reached.
    plain: usize,
    plain_len: usize,
    tables: [Vec<State>; 3],
}

impl Walk {
    /// Adds the stops that have been reached.
    #[inline]
    fn note(&mut self, sequences: usize, bit: usize) {
        while self.stops.len() * STRIDE <= self.plain.min(self.plain_len) {
            self.stops.push(Stop::new(sequences, bit));
        }
    }

    /// Passes the sequences of the block that `frame` ends with, and says how many literals they leave over.
    fn pass(&mut self, block: &Sections, frame: &[u8]) -> Option<usize> {
        if block.sequences == 0 {
            return Some(block.literal_count);
        }
        let mut tables = std::mem::take(&mut self.tables);
        for (table, description) in tables.iter_mut().zip(&block.descriptions) {
            if let Some(description) = description {
                *table = description.states()?;
            }
        }
        let mut bits = Bits { frame, unread: (frame.len() - 1) * 8 + block.bits.last()?.checked_ilog2()? as usize };
        let mut first = |table: &[State]| table.get(bits.take(table.len().checked_ilog2()? as u8)?).copied();
        let [literal_states, offset_states, copy_states] = &tables;
        let (mut literal, mut offset, mut copy) = (first(literal_states)?, first(offset_states)?, first(copy_states)?);
        let mut literals_left = block.literal_count;
        for passed in 1..=block.sequences {
            if passed > 1 {
                let mut next = |table: &[State], state: State| {
                    table.get(usize::from(state.next) + bits.take(state.next_bits)?).copied()
                };
                (literal, copy, offset) =
                    (next(literal_states, literal)?, next(copy_states, copy)?, next(offset_states, offset)?);
            }
            let mut value = |state: State| Some(state.value as usize + bits.take(state.extra_bits)?);
            let (_, copied, literals) = (value(offset)?, value(copy)?, value(literal)?);
            literals_left = literals_left.checked_sub(literals)?;
            self.plain += literals + copied;
            self.note(passed, bits.unread);
        }
        self.tables = tables;
        (bits.unread == (frame.len() - block.bits.len()) * 8).then_some(literals_left)
    }
}

/// Bits that are read from the last to the first.
struct Bits<'a> {
    frame: &'a [u8],
    unread: usize,
}

impl Bits<'_> {
    #[inline]
    fn take(&mut self, count: u8) -> Option<usize> {
        self.unread = self.unread.checked_sub(count.into())?;
        Some(unpack(self.frame, self.unread, count.into()) as usize)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::super::decompress;
    use super::*;

    /// Stretches of numbers, ids, noise and one byte, so that blocks and tables come in every mode.
    fn page(rng: &mut StdRng) -> Vec<u8> {
        let mut plain = Vec::new();
        while plain.len() < 150_000 {
            let (count, spread) = (1 << rng.random_range(3..16), 1_u64 << rng.random_range(0..40));
            let (kind, mut number) = (rng.random_range(0..6), || rng.random_range(0..spread));
            match kind {
                0 | 1 => plain.extend((0..count).flat_map(|_| number().to_le_bytes())),
                2 => plain.extend((0..count).flat_map(|_| (number() as u32 % 60).to_le_bytes())),
                3 => plain.extend((0..count / 4).flat_map(|_| format!("user_{:x}", number()).into_bytes())),
                4 => plain.extend((0..count * 8).map(|_| number() as u8)),
                _ => plain.extend(std::iter::repeat_n(7, count * 16)),
            }
        }
        plain
    }

    #[test]
    fn every_stop_gives_the_bytes_that_the_whole_frame_does() {
        let mut checked = 0;
        for seed in 0..24 {
            let mut rng = StdRng::seed_from_u64(seed);
            let (plain, level) = (page(&mut rng), *[-3, 1, 3, 7, 13].choose(&mut rng).unwrap());
            let start = rng.random_range(0..2) * 5000;
            let frame = match rng.random() {
                true => zstd::bulk::compress(&plain[start..], level).unwrap(),
                false => zstd::encode_all(&plain[start..], level).unwrap(),
            };
            let stops = find(&frame, start, plain.len()).unwrap_or_else(|| panic!("seed {seed}"));
            let inside = stops.iter().enumerate().filter(|(_, stop)| stop.is_inside_block());
            for (number, stop) in inside.choose_multiple(&mut rng, 12) {
                let found = decompress(&[], &frame, plain.len(), Some(stop)).unwrap();
                assert!(found[..number * STRIDE - start] == plain[start..number * STRIDE], "seed {seed}");
                checked += 1;
            }
            assert!(find(&frame.repeat(2), start, 2 * plain.len() - start).is_none());
        }
        assert!(checked > 200);
    }

    #[test]
    fn a_damaged_frame_never_panics() {
        let mut rng = StdRng::seed_from_u64(1);
        let plain: Vec<u8> = (0..400).flat_map(|_| [rng.random_range(0..9); 100]).collect();
        let good = zstd::bulk::compress(&plain, 3).unwrap();
        let (stop, mut refused) = (find(&good, 0, plain.len()).unwrap()[3], 0);
        for _ in 0..2000 {
            let mut frame = good.clone();
            *frame.choose_mut(&mut rng).unwrap() = rng.random();
            stop.shorten(&frame);
            refused += usize::from(find(&frame, 0, plain.len()).is_none());
        }
        assert!(refused > 0);
    }
}
