//! Trace and span ids. They are text, never numbers, so their leading zeros stay.

use std::borrow::Cow;

use crate::{Error, Result};

pub(super) const TRACE_DIGITS: usize = 32;
pub(super) const SPAN_DIGITS: usize = 16;

/// A trace's id as a client or a row wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceId(pub(super) String);

impl TraceId {
    /// Reads hex digits of any case.
    pub fn parse(text: &str) -> Result<Self> {
        if !is_hex(text, TRACE_DIGITS) {
            return Err(Error::invalid(format!("a trace id is 1 to {TRACE_DIGITS} hex digits")));
        }
        Ok(TraceId(text.to_owned()))
    }

    pub(super) fn canonical(&self) -> Cow<'_, str> {
        canonical(&self.0, TRACE_DIGITS)
    }

    /// What rows may have for it. OTLP gives the canonical form, but a bulk document can bring upper case, the 16
    /// digits of a 64-bit id, or no leading zeros.
    pub(super) fn spellings(&self) -> Vec<String> {
        let mut spellings = vec![self.0.clone()];
        if is_hex(&self.0, TRACE_DIGITS) {
            let full = self.canonical();
            let short = full.trim_start_matches('0');
            for form in [&*full, &*canonical(short, SPAN_DIGITS), short].into_iter().filter(|form| !form.is_empty()) {
                spellings.extend([form.to_owned(), form.to_ascii_uppercase()]);
            }
        }
        spellings.sort();
        spellings.dedup();
        spellings
    }
}

fn is_hex(text: &str, most: usize) -> bool {
    (1..=most).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// An id in lower case and with all its digits. What is no id stays as it is.
pub(super) fn canonical(id: &str, digits: usize) -> Cow<'_, str> {
    let is_canonical = id.len() == digits && !id.bytes().any(|byte| byte.is_ascii_uppercase());
    if is_canonical || !is_hex(id, digits) {
        id.into()
    } else {
        format!("{:0>digits$}", id.to_ascii_lowercase()).into()
    }
}
