//! Stopping early in Zstandard.
//!
//! Every block of a frame may need all those before it, so a read always starts at the first. It can end after any,
//! or at a [`Stop`] inside one.

mod block;
mod stops;
mod tables;

use std::cell::RefCell;

use zstd::zstd_safe::{DCtx, DParameter, InBuffer, OutBuffer, ResetDirective};

pub use self::stops::Stop;
use super::segments::Cutter;
use crate::wire::Damage;

const INVALID: Damage = Damage("invalid Zstandard data");

thread_local!(static DECODER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));

/// Runs `work` with a decoder that writes straight into its output, which must have room for the whole page.
fn with_decoder<T>(work: impl FnOnce(&mut DCtx) -> Result<T, Damage>) -> Result<T, Damage> {
    DECODER.with_borrow_mut(|decoder| {
        decoder.reset(ResetDirective::SessionOnly).map_err(|_| INVALID)?;
        decoder.set_parameter(DParameter::StableOutBuffer(true)).map_err(|_| INVALID)?;
        work(decoder)
    })
}

/// Feeds all of `bytes`, and says how many more the decoder wants before it gives more output.
fn feed(decoder: &mut DCtx, bytes: &[u8], plain: &mut Vec<u8>) -> Result<usize, Damage> {
    let (mut input, mut wanted) = (InBuffer::around(bytes), 0);
    while input.pos() < bytes.len() {
        let len = plain.len();
        wanted = decoder.decompress_stream(&mut OutBuffer::around_pos(plain, len), &mut input).map_err(|_| INVALID)?;
    }
    Ok(wanted)
}

/// Cuts the frames that start at `start` of the stored page into blocks, and returns them decompressed, after `levels`.
pub(super) fn cut(cutter: &mut Cutter, start: usize, levels: &[u8], plain_len: usize) -> Result<Vec<u8>, Damage> {
    let (stored, reach, mut plain) = (cutter.stored, levels.len(), Vec::with_capacity(plain_len));
    plain.extend_from_slice(levels);
    with_decoder(|decoder| {
        let (mut at, mut wanted) = (start, 0);
        while at < stored.len() {
            let end = (at + wanted.max(1)).min(stored.len());
            wanted = feed(decoder, &stored[at..end], &mut plain)?;
            at = end;
            if plain.len() > cutter.end().1 || at == stored.len() {
                cutter.cut(at, plain.len(), reach);
            }
        }
        if wanted == 0 { Ok(()) } else { Err(INVALID) }
    })?;
    let stops = stops::find(&stored[start..], levels.len(), plain.len());
    cutter.stops = stops.filter(|stops| stops.iter().any(Stop::is_inside_block)).unwrap_or_default();
    Ok(plain)
}

/// Decompresses the start of the `frames` of a page of `plain_len` bytes, after its `levels`.
///
/// What follows the bytes that a `stop` gives is no part of the page.
pub(super) fn decompress(
    levels: &[u8],
    frames: &[u8],
    plain_len: usize,
    stop: Option<&Stop>,
) -> Result<Vec<u8>, Damage> {
    let (whole, last) = stop.map_or(Some((frames, Vec::new())), |stop| stop.shorten(frames)).ok_or(INVALID)?;
    let mut plain = Vec::with_capacity(plain_len);
    plain.extend_from_slice(levels);
    with_decoder(|decoder| feed(decoder, whole, &mut plain).and_then(|_| feed(decoder, &last, &mut plain)))?;
    Ok(plain)
}
