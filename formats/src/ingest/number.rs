//! Decimal numbers, read without passing through a float.

/// The most significant digits kept. A time has at most 21, and a 64-bit integer 20.
const MAX_DIGITS: u32 = 30;

/// `digits` times ten to the `exponent`.
#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    digits: i128,
    exponent: i64,
    /// Whether no digit but zeros was left out.
    exact: bool,
}

impl From<i64> for Decimal {
    fn from(integer: i64) -> Self {
        Decimal { digits: integer.into(), exponent: 0, exact: true }
    }
}

impl Decimal {
    /// Reads a JSON number, which may also have space around it, a `+` and leading zeros.
    pub fn parse(text: &[u8]) -> Option<Self> {
        if let Some(integer) = plain_integer(text) {
            return Some(integer.into());
        }
        let (sign, text) = split_sign(text.trim_ascii());
        let (mantissa, exponent) = split_at_any(text, b"eE");
        let (whole, fraction) = split_at_any(mantissa, b".");
        if !is_digits(whole) || !fraction.is_none_or(is_digits) {
            return None;
        }
        let fraction = fraction.unwrap_or_default();
        let exponent = exponent.map_or(Some(0), parse_exponent)? - fraction.len() as i64;
        let mut number = Decimal { digits: 0, exponent, exact: true };
        for digit in whole.iter().chain(fraction).map(|digit| i128::from(digit - b'0')) {
            if number.digits < const { 10_i128.pow(MAX_DIGITS - 1) } {
                number.digits = number.digits * 10 + digit;
            } else {
                number.exponent += 1;
                number.exact &= digit == 0;
            }
        }
        Some(Decimal { digits: sign * number.digits, ..number })
    }

    /// The number times ten to the `power`, rounded toward zero, and whether that is exact.
    pub fn scaled(self, power: i64) -> Option<(i128, bool)> {
        let exponent = self.exponent + power;
        let factor = u32::try_from(exponent.unsigned_abs()).ok().and_then(|places| 10_i128.checked_pow(places));
        match factor {
            _ if self.digits == 0 => Some((0, true)),
            _ if exponent >= 0 => Some((self.digits.checked_mul(factor?)?, self.exact)),
            Some(divisor) => Some((self.digits / divisor, self.exact && self.digits % divisor == 0)),
            None => Some((0, false)),
        }
    }
}

/// Reads a number that is whole, however it is spelled: `1e3` and `2.0` are, `2.5` is not.
pub fn parse_integer(text: &[u8]) -> Option<i128> {
    if let Some(integer) = plain_integer(text) {
        return Some(integer.into());
    }
    Decimal::parse(text)?.scaled(0).and_then(|(integer, exact)| exact.then_some(integer))
}

#[inline]
pub fn parse_long(text: &[u8]) -> Option<i64> {
    plain_integer(text).or_else(|| parse_integer(text)?.try_into().ok())
}

#[inline]
fn plain_integer(text: &[u8]) -> Option<i64> {
    if !(1..=19).contains(&text.len()) {
        return None;
    }
    let add = |sum: u64, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0'));
    text.iter().try_fold(0, add)?.try_into().ok()
}

fn parse_exponent(text: &[u8]) -> Option<i64> {
    let (sign, digits) = split_sign(text);
    let add = |sum: i64, digit: &u8| (sum * 10 + i64::from(digit - b'0')).min(1 << 40);
    is_digits(digits).then(|| sign as i64 * digits.iter().fold(0, add))
}

fn split_sign(text: &[u8]) -> (i128, &[u8]) {
    match text {
        [b'-', rest @ ..] => (-1, rest),
        [b'+', rest @ ..] | rest => (1, rest),
    }
}

fn split_at_any<'a>(text: &'a [u8], marks: &[u8]) -> (&'a [u8], Option<&'a [u8]>) {
    match text.iter().position(|byte| marks.contains(byte)) {
        Some(at) => (&text[..at], Some(&text[at + 1..])),
        None => (text, None),
    }
}

fn is_digits(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}
