//! Stopping early in Zstandard.
//!
//! Every block of a frame may need all those before it, so a read always starts at the first. It can end after any.

use std::cell::RefCell;

use zstd::zstd_safe::{DCtx, DParameter, InBuffer, OutBuffer, ResetDirective};

use super::segments::{Cutter, Piece};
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
    Ok(plain)
}

/// Decompresses a run of segments of a page of `plain_len` bytes.
pub(super) fn decompress<'a>(pieces: impl Iterator<Item = Piece<'a>>, plain_len: usize) -> Result<Vec<u8>, Damage> {
    let mut plain = Vec::with_capacity(plain_len);
    with_decoder(|decoder| {
        for piece in pieces {
            match piece {
                Piece::Verbatim(bytes) => plain.extend_from_slice(bytes),
                Piece::Compressed(bytes) => _ = feed(decoder, bytes, &mut plain)?,
            }
        }
        Ok(())
    })?;
    Ok(plain)
}
