//! Stopping early in gzip. A read starts at the first byte of the page, and can end at any.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use parquet::basic::Compression;
use parquet::schema::types::ColumnDescPtr;

use super::survey::uncompressed_len;
use super::{PageError, whole};
use crate::wire::Damage;

const INVALID: Damage = Damage("invalid gzip data");

/// The first `len` plain bytes of a stored page.
pub(super) fn decompress(stored: Bytes, len: usize, column: &ColumnDescPtr) -> Result<Bytes, PageError> {
    let page = whole::parse_as(Compression::UNCOMPRESSED, stored, column)?;
    let (body, verbatim) = (page.buffer(), uncompressed_len(&page));
    if len <= verbatim {
        return Ok(body.slice(..len.min(body.len())));
    }
    let (levels, stream) = body.split_at_checked(verbatim).ok_or(INVALID)?;
    let mut plain = vec![0; len];
    plain[..verbatim].copy_from_slice(levels);
    MultiGzDecoder::new(stream).read_exact(&mut plain[verbatim..]).map_err(|_| INVALID)?;
    Ok(plain.into())
}
