//! The blocks of a Zstandard frame and their sections, as RFC 8878 lays them out.
//!
//! A compressed block is `literals | number of sequences | tables | bits`. A sequence takes some literals and then
//! copies earlier output. The bits are read from the last to the first, so the first sequences are at the block's end.

use std::ops::Range;

use super::tables::Description;
use crate::wire::{Input, little_endian};

const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const HEADER_LEN: usize = 3;
const REPEATED: usize = 1;
const COMPRESSED: usize = 2;
/// A number of sequences from here on takes three bytes.
const MANY_SEQUENCES: usize = 0x7f00;

/// One block of a frame.
pub struct Block<'a> {
    /// Where it is in the frame, with its header.
    pub place: Range<usize>,
    content: &'a [u8],
    /// Its plain length, unless it is compressed.
    pub plain_len: Option<usize>,
}

/// The parts of a compressed block.
pub struct Sections<'a> {
    literals: &'a [u8],
    pub literal_count: usize,
    pub sequences: usize,
    tables: &'a [u8],
    /// Of literal lengths, offsets and match lengths. `None` keeps the table of the block before.
    pub descriptions: [Option<Description>; 3],
    pub bits: &'a [u8],
}

/// The blocks of the frame that `frame` starts with, as far as they are whole.
pub fn blocks(frame: &[u8]) -> impl Iterator<Item = Block<'_>> {
    let mut next = frame.strip_prefix(&MAGIC).and_then(<[u8]>::first).map(|&flags| {
        let (flags, single_segment) = (usize::from(flags), usize::from(flags >> 5 & 1));
        MAGIC.len() + 2 - single_segment + [0, 1, 2, 4][flags & 3] + [single_segment, 2, 4, 8][flags >> 6]
    });
    std::iter::from_fn(move || {
        let start = next?;
        let header = little_endian(frame.get(start..start + HEADER_LEN)?) as usize;
        let (is_last, kind, size) = (header & 1 == 1, header >> 1 & 3, header >> 3);
        let end = start + HEADER_LEN + if kind == REPEATED { 1 } else { size };
        next = (!is_last).then_some(end);
        let content = frame.get(start + HEADER_LEN..end)?;
        Some(Block { place: start..end, content, plain_len: (kind != COMPRESSED).then_some(size) })
    })
}

impl<'a> Block<'a> {
    /// The parts of a compressed block.
    pub fn sections(&self) -> Option<Sections<'a>> {
        let header = little_endian(&self.content[..self.content.len().min(5)]) as usize;
        let (is_coded, format) = (header & 2 != 0, header >> 2 & 3);
        let field = |at: usize, bits: usize| header >> at & ((1 << bits) - 1);
        let (literal_count, literals_len) = if is_coded {
            let (header_len, bits) = [(3, 10), (3, 10), (4, 14), (5, 18)][format];
            (field(4, bits), header_len + field(4 + bits, bits))
        } else {
            let (header_len, count) =
                [(1, field(3, 5)), (2, field(4, 12)), (1, field(3, 5)), (3, field(4, 20))][format];
            (count, header_len + if header & 3 == REPEATED { 1 } else { count })
        };

        let mut input = Input(self.content);
        let literals = input.take(literals_len).ok()?;
        let mut number = |len| Some(little_endian(input.take(len).ok()?) as usize);
        let sequences = match number(1)? {
            few @ ..0x80 => few,
            0xff => MANY_SEQUENCES + number(2)?,
            high => (high - 0x80) << 8 | number(1)?,
        };
        let from_tables = input.0;
        let descriptions = if sequences > 0 { Description::read_all(&mut input)? } else { Default::default() };
        let tables = &from_tables[..from_tables.len() - input.0.len()];
        Some(Sections { literals, literal_count, sequences, tables, descriptions, bits: input.0 })
    }

    /// A valid block, not the last of its frame, with only the first `sequences`, which end at `bit` of the frame.
    ///
    /// It gives what those sequences give, and then the literals that they leave over.
    pub fn shortened(&self, sequences: usize, bit: usize) -> Option<Vec<u8>> {
        let Sections { literals, tables, bits, .. } = self.sections()?;
        let kept = bits.get((bit / 8).checked_sub(self.place.end - bits.len())?..)?;
        let mut out = Vec::with_capacity(self.place.len());
        out.extend_from_slice(&[0; HEADER_LEN]);
        out.extend_from_slice(literals);
        match sequences {
            ..0x80 => out.push(sequences as u8),
            0x80..MANY_SEQUENCES => out.extend((0x8000 | sequences as u16).to_be_bytes()),
            _ => out.extend([0xff].into_iter().chain(((sequences - MANY_SEQUENCES) as u16).to_le_bytes())),
        }
        out.extend_from_slice(tables);
        let shifted = |(low, high): (&u8, &u8)| (u16::from_le_bytes([*low, *high]) >> (bit % 8)) as u8;
        out.extend(kept.iter().zip(kept.get(1..)?).map(shifted));
        // The highest set bit marks where the bits begin, and has to be in the last byte.
        out.extend(Some(kept.last()? >> (bit % 8)).filter(|last| *last != 0));
        let header = (out.len() - HEADER_LEN) << 3 | COMPRESSED << 1;
        out[..HEADER_LEN].copy_from_slice(&header.to_le_bytes()[..HEADER_LEN]);
        Some(out)
    }
}
