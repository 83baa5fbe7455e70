//! Text that people saved, and text that people will read.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, ensure};

/// Reads a text file, or standard input for `-`. It is UTF-8 unless a byte order mark says UTF-16.
pub fn read_file(path: &Path) -> anyhow::Result<String> {
    let bytes = if path == Path::new("-") {
        let mut bytes = Vec::new();
        std::io::Read::read_to_end(&mut std::io::stdin(), &mut bytes).map(|_| bytes)
    } else {
        std::fs::read(path)
    };
    let bytes = bytes.with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed && !text.contains('\0'), "{} is not UTF-8 text; save it as UTF-8", path.display());
    Ok(text.into_owned())
}

/// The lines that are not blank, whichever way they end.
pub fn filled_lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\r', '\n']).filter(|line| !line.trim().is_empty())
}

/// Whether a terminal would act on this character, or reorder the text around it.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text, with an escape in place of each character that a terminal would act on.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if is_unprintable(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}

/// An error and its causes on one line, without those that an outer message already quotes.
pub fn causes(error: &anyhow::Error) -> String {
    let mut line = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_terminal_would_act_on_is_escaped() {
        let cases = [
            ("São Paulo 😀", "São Paulo 😀"),
            ("a\tb\r\n", r"a\tb\r\n"),
            ("\x1b[2J\x7f\u{9b}", r"\u{1b}[2J\u{7f}\u{9b}"),
            ("a\u{202e}b", r"a\u{202e}b"),
        ];
        for (text, shown) in cases {
            assert_eq!(printable(text), shown);
        }
    }
}
