//! Whether a text has the tokens of a search.
//!
//! A text is never cut into tokens. It is folded to lower case in one buffer, each term is looked for in that as
//! bytes, and only a hit is checked for being a whole word.

use std::collections::HashMap;

use datafusion::common::plan_err;
use datafusion::error::Result;
use formats::ingest::Tokenizer;
use memchr::memmem::Finder;
use rust_stemmers::{Algorithm, Stemmer};

/// Each costs a pass over every row, and nothing can stop a batch midway.
const MAX_TERMS: usize = 256;
/// The English stemmer only changes a word's end, and puts at most this many new letters there: `dying` to `die`.
const NEW_LETTERS: usize = 2;

/// What a text must have of a search's tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    Terms,
    Any,
    Phrase,
    Prefix,
}

pub(super) struct Matcher {
    mode: Mode,
    raw: bool,
    terms: Vec<Term>,
    stems: Option<Stems>,
    folded: Vec<u8>,
}

struct Term {
    token: Vec<u8>,
    /// What every word with this token starts with.
    start: Finder<'static>,
}

/// The stemmer allocates, so each word goes through it once.
#[derive(Default)]
struct Stems(HashMap<Vec<u8>, Vec<u8>>);

impl Stems {
    fn of(&mut self, word: &[u8]) -> &[u8] {
        if !self.0.contains_key(word) {
            let stem = Stemmer::create(Algorithm::English).stem(&String::from_utf8_lossy(word)).as_bytes().to_vec();
            self.0.insert(word.to_vec(), stem);
        }
        &self.0[word]
    }
}

impl Matcher {
    pub fn new(mode: Mode, tokenizer: Tokenizer, search: &str) -> Result<Self> {
        let (raw, mut stems) = (tokenizer == Tokenizer::Raw, (tokenizer == Tokenizer::Stem).then(Stems::default));
        let mut folded = Vec::new();
        fold(search, raw, &mut folded);
        let term = |word: &[u8]| {
            let token = stems.as_mut().map_or(word, |stems| stems.of(word)).to_vec();
            let kept = if stems.is_some() { token.len().saturating_sub(NEW_LETTERS).max(1) } else { token.len() };
            Term { start: Finder::new(&token[..kept]).into_owned(), token }
        };
        let words = folded.split(|byte| !raw && !is_in_word(*byte)).filter(|word| !word.is_empty());
        let terms: Vec<_> = words.take(MAX_TERMS + 1).map(term).collect();
        match terms.len() {
            0 => plan_err!("the search has no letters or digits to look for; use LIKE to find other characters"),
            1..=MAX_TERMS => Ok(Matcher { mode, raw, terms, stems, folded }),
            _ => plan_err!("the search has over {MAX_TERMS} words; use fewer"),
        }
    }

    pub fn matches(&mut self, text: &str) -> bool {
        fold(text, self.raw, &mut self.folded);
        let Matcher { mode, raw, terms, stems, folded } = self;
        let fits = |term: &Term, token: &[u8]| match mode {
            Mode::Prefix => token.starts_with(&term.token),
            _ => token == term.token,
        };
        if *raw {
            return fits(&terms[0], folded);
        }
        // Whether the text has these terms side by side. Hits do not overlap, but none can hide a word's start.
        let mut has = |run: &[Term]| {
            let mut starts = run[0].start.find_iter(folded).filter(|at| *at == 0 || !is_in_word(folded[at - 1]));
            starts.any(|at| {
                let mut words = folded[at..].split(|byte| !is_in_word(*byte)).filter(|word| !word.is_empty());
                run.iter().all(|term| {
                    let word = words.next().filter(|word| word.starts_with(term.start.needle()));
                    word.is_some_and(|word| fits(term, stems.as_mut().map_or(word, |stems| stems.of(word))))
                })
            })
        };
        match mode {
            Mode::Terms => terms.chunks(1).all(has),
            Mode::Any | Mode::Prefix => terms.chunks(1).any(has),
            Mode::Phrase => has(terms),
        }
    }
}

/// Of folded text, where all that is not ASCII is a letter or digit.
fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii()
}

/// Puts `text` in lower case. Unless `raw`, a space stands for each separator that is not ASCII.
fn fold(text: &str, raw: bool, out: &mut Vec<u8>) {
    out.clear();
    if text.is_ascii() {
        return out.extend(text.bytes().map(|byte| byte.to_ascii_lowercase()));
    }
    for character in text.chars() {
        if character.is_ascii() {
            out.push(character.to_ascii_lowercase() as u8);
        } else if raw || character.is_alphanumeric() {
            // Σ has two lower cases, by its place in a word.
            for lower in character.to_lowercase().map(|lower| if lower == 'ς' { 'σ' } else { lower }) {
                out.extend_from_slice(lower.encode_utf8(&mut [0; 4]).as_bytes());
            }
        } else {
            out.push(b' ');
        }
    }
}
