//! Numbering distinct texts, in a table that is kept small because cache misses decide its speed.

use std::hash::BuildHasher;

use arrow::array::{BinaryViewBuilder, StringViewArray};
use arrow::error::ArrowError;
use foldhash::fast::RandomState;

/// Text up to this long lies in its view.
const INLINE_BYTES: usize = 12;
const FIRST_SLOTS: usize = 1 << 10;
/// Not 0, since a zeroed page that is read before it is written faults twice.
const EMPTY: u64 = u64::MAX;

/// Texts, numbered from 0 as they are first seen. They may take 4 GiB.
#[derive(Clone)]
pub(super) struct Texts {
    /// As Arrow has them: a length, then short text, or else a prefix and at the top an offset, here into `long`.
    views: Vec<u128>,
    long: Vec<u8>,
    /// Open addressing, at most half full. A slot is [`EMPTY`], or 32 bits of a hash above a number.
    slots: Vec<u64>,
    hasher: RandomState,
}

impl Texts {
    pub fn new() -> Self {
        Texts { views: Vec::new(), long: Vec::new(), slots: Vec::new(), hasher: RandomState::default() }
    }

    pub fn len(&self) -> usize {
        self.views.len()
    }

    pub fn bytes(&self) -> usize {
        self.views.capacity() * size_of::<u128>() + self.long.capacity() + size_of_val(&self.slots[..])
    }

    /// Some of the texts, by their numbers.
    pub fn array(&self, numbers: impl Iterator<Item = Option<usize>>) -> Result<StringViewArray, ArrowError> {
        let mut texts = BinaryViewBuilder::new();
        for number in numbers {
            match number.map(|number| self.views[number]) {
                Some(view) if is_inline(view) => texts.append_value(&view.to_le_bytes()[4..][..length(view)]),
                view => texts.append_option(view.map(|view| long_text(&self.long, view))),
            }
        }
        texts.finish().to_string_view()
    }

    /// Appends the number of each row's text. A null row gets that of whatever its view holds.
    pub fn number(&mut self, texts: &StringViewArray, numbers: &mut Vec<u32>) {
        self.number_views(texts.views(), |row, _| texts.value(row).as_bytes(), numbers);
    }

    /// Appends the number here of each text of `other`.
    pub fn number_all(&mut self, other: &Texts, numbers: &mut Vec<u32>) {
        for views in other.views.chunks(super::job::BATCH_ROWS) {
            self.number_views(views, |_, view| long_text(&other.long, view), numbers);
        }
    }

    fn number_views<'a>(&mut self, views: &[u128], long: impl Fn(usize, u128) -> &'a [u8], numbers: &mut Vec<u32>) {
        /// How many rows' slots are fetched together.
        const AHEAD: usize = 64;
        self.reserve(views.len());
        let mask = self.slots.len() - 1;
        for (views, first) in views.chunks(AHEAD).zip((0..).step_by(AHEAD)) {
            let (mut hashes, mut touched) = ([0; AHEAD], 0);
            for ((hash, &view), row) in hashes.iter_mut().zip(views).zip(first..) {
                *hash = if is_inline(view) { self.hasher.hash_one(view) } else { self.hasher.hash_one(long(row, view)) }
                    as u32;
                touched |= self.slots[*hash as usize & mask];
            }
            // No branch waits for those loads, so their misses overlap.
            std::hint::black_box(touched);
            for ((hash, &view), row) in hashes.into_iter().zip(views).zip(first..) {
                numbers.push(self.find_or_add(hash, view, || long(row, view)));
            }
        }
    }

    #[inline]
    fn find_or_add<'a>(&mut self, hash: u32, view: u128, long: impl Fn() -> &'a [u8]) -> u32 {
        let mask = self.slots.len() - 1;
        let mut place = hash as usize & mask;
        while self.slots[place] != EMPTY {
            let slot = self.slots[place];
            if (slot >> 32) as u32 == hash {
                let number = slot as u32;
                let known = self.views[number as usize];
                let is_same = match is_inline(view) {
                    true => known == view,
                    false => length(known) == length(view) && long_text(&self.long, known) == long(),
                };
                if is_same {
                    return number;
                }
            }
            place = (place + 1) & mask;
        }
        let number = self.views.len() as u32;
        if is_inline(view) {
            self.views.push(view);
        } else {
            self.views.push(u128::from(view as u64) | (self.long.len() as u128) << 96);
            self.long.extend_from_slice(long());
        }
        self.slots[place] = u64::from(hash) << 32 | u64::from(number);
        number
    }

    fn reserve(&mut self, more: usize) {
        let wanted = (2 * (self.len() + more)).next_power_of_two().max(FIRST_SLOTS);
        if wanted <= self.slots.len() {
            return;
        }
        for slot in std::mem::replace(&mut self.slots, vec![EMPTY; wanted]).into_iter().filter(|slot| *slot != EMPTY) {
            let mut place = (slot >> 32) as usize & (wanted - 1);
            while self.slots[place] != EMPTY {
                place = (place + 1) & (wanted - 1);
            }
            self.slots[place] = slot;
        }
    }
}

fn length(view: u128) -> usize {
    view as u32 as usize
}

fn is_inline(view: u128) -> bool {
    length(view) <= INLINE_BYTES
}

fn long_text(long: &[u8], view: u128) -> &[u8] {
    &long[(view >> 96) as usize..][..length(view)]
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn texts_are_numbered_as_by_a_plain_map(
            batches in prop::collection::vec(prop::collection::vec("(a{10})?[ab\0é]{0,6}", 0..900), 1..4)
        ) {
            let (mut plain, mut texts, mut merged) = (HashMap::new(), Texts::new(), Texts::new());
            for batch in &batches {
                let (mut numbers, array) = (Vec::new(), StringViewArray::from_iter_values(batch));
                texts.number(&array, &mut numbers);
                for (text, number) in batch.iter().zip(&numbers) {
                    let next = plain.len() as u32;
                    prop_assert_eq!(*plain.entry(text).or_insert(next), *number);
                }
                prop_assert_eq!(texts.array(numbers.iter().map(|number| Some(*number as usize))).unwrap(), array);
                numbers.clear();
                merged.number_all(&texts, &mut numbers);
                prop_assert!(numbers.into_iter().eq(0..plain.len() as u32));
            }
        }
    }
}
