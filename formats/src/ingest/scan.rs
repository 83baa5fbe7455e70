//! A pull parser for JSON that borrows every value from its input.
//!
//! It takes exactly RFC 8259. Numbers stay text, so none is rounded. Half a surrogate pair, which loggers leave when
//! they cut a string short, is read as U+FFFD.

use super::value::Value;

/// How deep arrays and objects may nest. It bounds the stack, here and in whatever reads the stored JSON.
pub const MAX_DEPTH: u32 = 120;

/// Python's encoder writes these words unless it is told not to.
const NOT_A_NUMBER: &str = "expected a value (NaN and Infinity must be in quotes)";

/// Where and why some text is not JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} at byte {}", at + 1)]
pub struct Syntax {
    problem: &'static str,
    at: usize,
}

pub struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
    depth: u32,
}

impl<'a> Scanner<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Result<Self, Syntax> {
        if !bytes.is_ascii() {
            str::from_utf8(bytes).map_err(|error| Syntax { problem: "invalid UTF-8", at: error.valid_up_to() })?;
        }
        Ok(Scanner { bytes, at: 0, depth: 0 })
    }

    #[cold]
    pub fn error(&self, problem: &'static str) -> Syntax {
        Syntax { problem, at: self.at }
    }

    #[inline(always)]
    fn byte(&self) -> u8 {
        self.bytes.get(self.at).copied().unwrap_or(0)
    }

    /// The next byte that is not white space, or 0 at the end.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.byte() {
                byte @ b'!'.. => return byte,
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return byte,
            }
        }
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        self.at += usize::from(found);
        found
    }

    /// Checks that only white space is left.
    #[inline]
    pub fn end(&mut self) -> Result<(), Syntax> {
        self.peek();
        if self.at == self.bytes.len() { Ok(()) } else { Err(self.error("unexpected text after the value")) }
    }

    /// Reads an object. `member` must read a key and then its value.
    #[inline(always)]
    pub fn object<E: From<Syntax>>(&mut self, member: impl FnMut(&mut Self) -> Result<(), E>) -> Result<(), E> {
        self.sequence(*b"{}", ["expected an object", "expected `,` or `}`"], member)
    }

    /// Reads an array. `element` must read a value.
    #[inline(always)]
    pub fn array<E: From<Syntax>>(&mut self, element: impl FnMut(&mut Self) -> Result<(), E>) -> Result<(), E> {
        self.sequence(*b"[]", ["expected an array", "expected `,` or `]`"], element)
    }

    #[inline(always)]
    fn sequence<E: From<Syntax>>(
        &mut self,
        [open, close]: [u8; 2],
        [not_opened, not_closed]: [&'static str; 2],
        mut each: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.eat(open) {
            return Err(self.error(not_opened).into());
        }
        if self.depth == MAX_DEPTH {
            return Err(self.error("values nest too deeply").into());
        }
        self.depth += 1;
        if !self.eat(close) {
            loop {
                each(self)?;
                if !self.eat(b',') {
                    break;
                }
            }
            if !self.eat(close) {
                return Err(self.error(not_closed).into());
            }
        }
        self.depth -= 1;
        Ok(())
    }

    /// Reads a member's name and its colon. A name with escapes is spelled out in `scratch`.
    #[inline]
    pub fn key<'s>(&mut self, scratch: &'s mut Vec<u8>) -> Result<&'s [u8], Syntax>
    where
        'a: 's,
    {
        Ok(self.raw_key()?.text(scratch).unwrap_or_default())
    }

    /// Reads a member's name and its colon.
    #[inline(always)]
    pub fn raw_key(&mut self) -> Result<Value<'a>, Syntax> {
        if self.peek() != b'"' {
            return Err(self.error("expected a name in double quotes"));
        }
        let key = self.string()?;
        if self.eat(b':') { Ok(key) } else { Err(self.error("expected `:`")) }
    }

    /// Reads `key` if it comes next, which costs a fraction of reading a name and looking it up.
    #[inline(always)]
    pub fn eat_key(&mut self, key: &Key) -> bool {
        self.peek();
        let rest = &self.bytes[self.at..];
        let found = match rest.first_chunk() {
            Some(ahead) => {
                u128::from_le_bytes(*ahead) & key.mask == key.head
                    && (key.text.len() <= 16 || rest.starts_with(&key.text))
            }
            None => rest.starts_with(&key.text),
        };
        if found {
            self.at += key.text.len();
        }
        found
    }

    /// Reads a string with no escapes, if one comes next.
    #[inline(always)]
    pub fn plain_string(&mut self) -> Option<&'a [u8]> {
        if self.peek() != b'"' {
            return None;
        }
        let rest = &self.bytes[self.at + 1..];
        let (text, after) = rest.split_at(plain_length(rest));
        (after.first() == Some(&b'"')).then(|| {
            self.at += text.len() + 2;
            text
        })
    }

    /// Reads any value.
    #[inline(always)]
    pub fn value(&mut self) -> Result<Value<'a>, Syntax> {
        match self.peek() {
            b'"' => self.string(),
            b'0'..=b'9' | b'-' => self.number().map(Value::Number),
            b'{' | b'[' => self.nested(),
            b't' => self.word(b"true", Value::Bool(true)),
            b'f' => self.word(b"false", Value::Bool(false)),
            _ => self.word(b"null", Value::Null),
        }
    }

    #[inline]
    fn word<const N: usize>(&mut self, word: &[u8; N], value: Value<'a>) -> Result<Value<'a>, Syntax> {
        if self.bytes[self.at..].first_chunk() != Some(word) {
            return Err(self.error(if matches!(self.byte(), b'N' | b'I') { NOT_A_NUMBER } else { "expected a value" }));
        }
        self.at += N;
        Ok(value)
    }

    #[inline(never)]
    fn nested(&mut self) -> Result<Value<'a>, Syntax> {
        let start = self.at;
        if self.byte() == b'{' {
            self.object(|scanner| scanner.raw_key().and_then(|_| scanner.value()).map(drop))?;
        } else {
            self.array(|scanner| scanner.value().map(drop))?;
        }
        Ok(Value::Nested(&self.bytes[start..self.at]))
    }

    /// The next byte must start a number.
    #[inline(always)]
    pub fn number(&mut self) -> Result<&'a [u8], Syntax> {
        let start = self.at;
        self.at += usize::from(self.byte() == b'-');
        if self.byte() == b'0' {
            self.at += 1;
        } else {
            self.digits()?;
        }
        if self.byte() == b'.' {
            self.at += 1;
            self.digits()?;
        }
        if matches!(self.byte(), b'e' | b'E') {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), b'+' | b'-'));
            self.digits()?;
        }
        Ok(&self.bytes[start..self.at])
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<(), Syntax> {
        let count = self.bytes[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count > 0 { Ok(()) } else { Err(self.error("expected a digit")) }
    }

    /// The next byte must be the opening quote.
    #[inline(always)]
    fn string(&mut self) -> Result<Value<'a>, Syntax> {
        match self.plain_string() {
            Some(text) => Ok(Value::Text(text)),
            None => self.escaped_string().map(Value::Escaped),
        }
    }

    #[inline(never)]
    fn escaped_string(&mut self) -> Result<&'a [u8], Syntax> {
        self.at += 1;
        let start = self.at;
        loop {
            self.at += plain_length(&self.bytes[self.at..]);
            match &self.bytes[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => self.at += 2,
                escape if code_unit(escape).is_some() => self.at += 6,
                [b'\\', ..] => return Err(self.error("invalid escape")),
                [] => return Err(self.error("a string does not end")),
                _ => return Err(self.error("a control character is not escaped")),
            }
        }
        self.at += 1;
        Ok(&self.bytes[start..self.at - 1])
    }
}

/// A name that needs no escapes, with its quotes and colon, ready to be compared sixteen bytes at once.
#[derive(Debug)]
pub struct Key {
    text: Box<[u8]>,
    head: u128,
    mask: u128,
}

impl Key {
    pub fn new(name: &str) -> Self {
        let text = format!("\"{name}\":").into_bytes();
        let pack = |bytes: &[u8]| bytes.iter().take(16).rev().fold(0, |word, byte| word << 8 | u128::from(*byte));
        Key { head: pack(&text), mask: pack(&vec![0xff; text.len()]), text: text.into() }
    }
}

/// How many bytes come before the first quote, backslash or control character.
#[inline(always)]
fn plain_length(bytes: &[u8]) -> usize {
    let is_special = |byte: u8| (byte < 0x20) | (byte == b'"') | (byte == b'\\');
    let (chunks, rest) = bytes.as_chunks::<16>();
    for (place, chunk) in chunks.iter().enumerate() {
        // With no branch in it, this compiles to a few vector instructions.
        let mut marks = *chunk;
        for byte in &mut marks {
            *byte = if is_special(*byte) { 0xff } else { 0 };
        }
        if let Some(first) = first_mark(marks) {
            return place * 16 + first;
        }
    }
    chunks.len() * 16 + rest.iter().take_while(|byte| !is_special(**byte)).count()
}

/// The place of the first byte that is 0xff, where all others are 0.
#[inline(always)]
fn first_mark(marks: [u8; 16]) -> Option<usize> {
    // The portable form goes through the stack, and the next token cannot be read until it is done.
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    // SAFETY: the `cfg` says that SSE2 is there.
    let (bits, per_mark) = (unsafe { std::arch::x86_64::_mm_movemask_epi8(zerocopy::transmute!(marks)) }, 1);
    #[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
    let (bits, per_mark) = (u128::from_le_bytes(marks), 8);
    (bits != 0).then(|| bits.trailing_zeros() as usize / per_mark)
}

/// The value of the `\uXXXX` that `text` starts with.
fn code_unit(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(b"\\u")?.first_chunk::<4>()?;
    digits.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
}

/// Appends the text that the inside of a valid JSON string stands for.
pub fn unescape(mut escaped: &[u8], out: &mut Vec<u8>) {
    loop {
        let (plain, escape) = escaped.split_at(plain_length(escaped));
        out.extend_from_slice(plain);
        let (character, length) = match escape {
            [] | [_] => return,
            [_, b'u', ..] => {
                let units = escape.chunks(6).map_while(code_unit);
                let character = char::decode_utf16(units).next().and_then(Result::ok).unwrap_or('\u{fffd}');
                (character, 6 * character.len_utf16())
            }
            [_, b'b', ..] => ('\x08', 2),
            [_, b'f', ..] => ('\x0c', 2),
            [_, b'n', ..] => ('\n', 2),
            [_, b'r', ..] => ('\r', 2),
            [_, b't', ..] => ('\t', 2),
            [_, itself, ..] => (char::from(*itself), 2),
        };
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        escaped = &escape[length..];
    }
}

/// Appends valid JSON without its white space and with the fewest escapes, so that how a client spelled it is not kept.
pub fn write_compact(json: &[u8], out: &mut Vec<u8>) {
    let mut scanner = Scanner { bytes: json, at: 0, depth: 0 };
    loop {
        match scanner.peek() {
            0 => return,
            b'"' => scanner.string().unwrap_or(Value::Null).write_json(out),
            byte => {
                out.push(byte);
                scanner.at += 1;
            }
        }
    }
}
