//! Compressed bodies.

use std::io::{self, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http::{HeaderValue, StatusCode};

use super::Refused;
use crate::listen::BodyError;

/// How a body is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Deflate,
    Zstd,
}

impl Compression {
    /// Reads `Content-Encoding`, or gRPC's `grpc-encoding`.
    pub fn named(name: Option<&HeaderValue>) -> Result<Self, Refused> {
        match &name.map_or(Vec::new(), |name| name.as_bytes().trim_ascii().to_ascii_lowercase())[..] {
            b"" | b"identity" => Ok(Compression::None),
            b"gzip" | b"x-gzip" => Ok(Compression::Gzip),
            b"deflate" => Ok(Compression::Deflate),
            b"zstd" => Ok(Compression::Zstd),
            _ => Err(Refused::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "unknown encoding; use gzip, deflate, zstd or none",
            )),
        }
    }

    /// Inflates all of `body`, and stops as soon as that passes `max_bytes`.
    pub(super) fn inflate(self, mut body: &[u8], max_bytes: usize) -> Result<Vec<u8>, Refused> {
        // Logs shrink about fivefold.
        let mut plain = Vec::with_capacity(body.len().saturating_mul(6).min(max_bytes));
        let mut read = |decoder: &mut dyn Read| decoder.take(max_bytes as u64 + 1).read_to_end(&mut plain);
        let outcome = match self {
            Compression::None => read(&mut body),
            Compression::Gzip => read(&mut MultiGzDecoder::new(&mut body)),
            Compression::Deflate => read(&mut ZlibDecoder::new(&mut body)),
            Compression::Zstd => zstd::Decoder::with_buffer(&mut body).and_then(|mut decoder| read(&mut decoder)),
        };
        let error = match outcome {
            Ok(length) if length > max_bytes => return Err(BodyError::TooLarge(max_bytes).into()),
            Ok(_) if body.is_empty() => return Ok(plain),
            Ok(_) => io::Error::other("bytes follow its end"),
            Err(error) => error,
        };
        Err(Refused::bad_request(format!("the body is not valid {}: {error}", format!("{self:?}").to_lowercase())))
    }
}

#[cfg(test)]
mod tests {
    use flate2::read::{GzEncoder, ZlibEncoder};

    use super::*;

    const ALL: [Compression; 3] = [Compression::Gzip, Compression::Deflate, Compression::Zstd];

    fn compress(compression: Compression, plain: &[u8]) -> Vec<u8> {
        let (mut packed, level) = (Vec::new(), flate2::Compression::fast());
        match compression {
            Compression::Gzip => GzEncoder::new(plain, level).read_to_end(&mut packed).unwrap(),
            Compression::Deflate => ZlibEncoder::new(plain, level).read_to_end(&mut packed).unwrap(),
            _ => return zstd::encode_all(plain, 1).unwrap(),
        };
        packed
    }

    fn inflate(compression: Compression, body: &[u8], max_bytes: usize) -> Result<Vec<u8>, u16> {
        compression.inflate(body, max_bytes).map_err(|refused| refused.status.as_u16())
    }

    #[test]
    fn g6_a_body_is_inflated_whole_or_refused() {
        let plain: Vec<u8> = (0..300).flat_map(|n| format!("{} ", n * n).into_bytes()).collect();
        for compression in ALL {
            let packed = compress(compression, &plain);
            assert_eq!(inflate(compression, &packed, 1 << 20).as_ref(), Ok(&plain));
            for cut in 1..packed.len() {
                assert_eq!(inflate(compression, &packed[..cut], 1 << 20), Err(400), "{compression:?} cut at {cut}");
            }
            assert_eq!(inflate(compression, &[&packed[..], b"junk"].concat(), 1 << 20), Err(400), "{compression:?}");
            let twice = if compression == Compression::Deflate { Err(400) } else { Ok(plain.repeat(2)) };
            assert_eq!(inflate(compression, &packed.repeat(2), 1 << 20), twice, "{compression:?}");
        }
    }

    #[test]
    fn f21_the_cap_counts_inflated_bytes() {
        for compression in ALL {
            let packed = compress(compression, &[0; 100_000]);
            assert_eq!(inflate(compression, &packed, 100_000).map(|plain| plain.len()), Ok(100_000));
            assert_eq!(inflate(compression, &packed, 99_999), Err(413));
        }
    }
}
