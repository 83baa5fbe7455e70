//! The three FSE tables that a block's sequences are coded with (RFC 8878, 3.1.1.3.2 and 4.1).

use std::iter::repeat_n;

use super::super::hybrid::unpack;
use crate::wire::Input;

const MAX_LOG: usize = 9;

/// What the symbols of one table stand for.
pub struct Alphabet {
    /// Each symbol stands for the values after those of the one before, and the first for this one on.
    first_value: u32,
    /// How many symbols stand for one value each.
    exact: usize,
    /// For each of the others, the bits that choose among its values.
    extra_bits: &'static [u8],
    default_log: usize,
    default_shares: &'static [i16],
}

/// Literal lengths, offsets and match lengths, in the order that a block describes them.
#[rustfmt::skip]
static ALPHABETS: [Alphabet; 3] = [
    Alphabet {
        first_value: 0,
        exact: 16,
        extra_bits: &[1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16],
        default_log: 6,
        default_shares: &[
            4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1,
        ],
    },
    Alphabet {
        first_value: 1,
        exact: 1,
        extra_bits: &[
            1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31,
        ],
        default_log: 5,
        default_shares: &[1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1],
    },
    Alphabet {
        first_value: 3,
        exact: 32,
        extra_bits: &[1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16],
        default_log: 6,
        default_shares: &[
            1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
            1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1,
        ],
    },
];

/// How a table's `2^log` states are shared among its symbols. A share of -1 is one state, for a rare symbol.
pub struct Description {
    alphabet: &'static Alphabet,
    log: usize,
    shares: Vec<i16>,
}

/// One state of a table.
#[derive(Clone, Copy, Default)]
pub struct State {
    /// Its value is this plus a number of `extra_bits`.
    pub value: u32,
    pub extra_bits: u8,
    /// The next state is `next` plus a number of `next_bits`.
    pub next_bits: u8,
    pub next: u16,
}

impl Description {
    /// Reads the byte of modes, and what each mode needs after it.
    pub fn read_all(input: &mut Input) -> Option<[Option<Self>; 3]> {
        let ([modes], mut all) = (input.array().ok()?, <[Option<Self>; 3]>::default());
        for ((description, alphabet), shift) in all.iter_mut().zip(&ALPHABETS).zip([6, 4, 2]) {
            let (log, shares) = match modes >> shift & 3 {
                0 => (alphabet.default_log, alphabet.default_shares.to_vec()),
                1 => (0, repeat_n(0, input.array::<1>().ok()?[0].into()).chain([1]).collect()),
                2 => read_shares(input)?,
                _ => continue,
            };
            *description = Some(Description { alphabet, log, shares });
        }
        Some(all)
    }

    /// The table's states.
    pub fn states(&self) -> Option<Vec<State>> {
        let size = 1 << self.log;
        let (mut symbols, mut common) = (vec![0; size], size);
        for (symbol, _) in self.shares.iter().enumerate().filter(|(_, share)| **share < 0) {
            common -= 1;
            symbols[common] = symbol;
        }
        let step = size / 2 + size / 8 + 3;
        let places = (0..size).map(|n| (n * step) & (size - 1)).filter(|place| *place < common);
        let spread =
            self.shares.iter().enumerate().flat_map(|(symbol, share)| repeat_n(symbol, *share.max(&0) as usize));
        places.zip(spread).for_each(|(place, symbol)| symbols[place] = symbol);

        let Alphabet { first_value, exact, extra_bits, .. } = *self.alphabet;
        let meaning = |value: &mut u32, bits: u8| Some((std::mem::replace(value, value.wrapping_add(1 << bits)), bits));
        let meanings: Vec<_> =
            repeat_n(0, exact).chain(extra_bits.iter().copied()).scan(first_value, meaning).collect();
        let mut numbers: Vec<u16> = self.shares.iter().map(|share| share.unsigned_abs()).collect();
        let state = |symbol: usize| {
            let (&(value, extra_bits), number) = (meanings.get(symbol)?, numbers[symbol]);
            numbers[symbol] += 1;
            let next_bits = self.log.checked_sub(number.checked_ilog2()? as usize)? as u8;
            Some(State { value, extra_bits, next_bits, next: (number << next_bits) - size as u16 })
        };
        symbols.into_iter().map(state).collect()
    }
}

/// Reads a table's log and shares, each of which takes just the bits that the states left call for.
fn read_shares(input: &mut Input) -> Option<(usize, Vec<i16>)> {
    let peek = |at: usize, bits: usize| unpack(input.0, at, bits) as usize;
    let log = Some(peek(0, 4) + 5).filter(|log| *log <= MAX_LOG)?;
    let (mut at, mut left, mut shares) = (4, 1_usize << log, Vec::new());
    while left > 0 {
        let bits = (left + 1).ilog2() as usize;
        // Numbers below this are a bit shorter.
        let short = (2 << bits) - 2 - left;
        let (low, long) = (peek(at, bits), peek(at, bits + 1));
        let share = if low < short || low == long { low } else { long - short } as i16 - 1;
        at += bits + usize::from(low >= short);
        left = left.checked_sub(share.unsigned_abs().into())?;
        shares.push(share);
        let mut zeros = if share == 0 { 3 } else { 0 };
        while zeros == 3 {
            (zeros, at) = (peek(at, 2), at + 2);
            shares.extend(repeat_n(0, zeros));
        }
    }
    input.take(at.div_ceil(8)).ok().map(|_| (log, shares))
}
