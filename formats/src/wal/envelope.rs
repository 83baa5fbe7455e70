//! What starts every log file, in every version: `magic | version | length | body | checksum`.
//!
//! The checksum is checked before the version, so that damage is never taken for a newer format.

use super::{ReadError, VERSION, read_u32, read_u64};
use crate::wire::{Damage, Input, checksum};

pub(super) const ENVELOPE_LEN: usize = 24;

pub(super) fn wrap(magic: &[u8; 8], body: &[u8]) -> Vec<u8> {
    let mut out = [magic.as_slice(), &VERSION.to_le_bytes(), &(body.len() as u32).to_le_bytes(), body].concat();
    out.extend(checksum(&out).to_le_bytes());
    out
}

/// Reads the body with `read`. Whatever follows the checksum is not looked at.
pub(super) fn unwrap<T>(
    magic: &[u8; 8],
    bytes: &[u8],
    read: impl FnOnce(&mut Input) -> Result<T, Damage>,
) -> Result<T, ReadError> {
    match split(magic, bytes).map_err(ReadError::at(0))? {
        (VERSION, body) => read(&mut Input(body)).map_err(ReadError::at(0)),
        (version, _) => Err(ReadError::Version(version)),
    }
}

fn split<'a>(magic: &[u8; 8], bytes: &'a [u8]) -> Result<(u32, &'a [u8]), Damage> {
    let mut input = Input(bytes);
    if input.array()? != *magic {
        return Err(Damage("the file's magic bytes are wrong"));
    }
    let (version, len) = (read_u32(&mut input)?, read_u32(&mut input)?);
    let body = input.take(len as usize)?;
    let covered = &bytes[..bytes.len() - input.0.len()];
    if read_u64(&mut input)? != checksum(covered) {
        return Err(Damage("the file's header fails its checksum"));
    }
    Ok((version, body))
}
