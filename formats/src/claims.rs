//! A check of the counts in a Parquet page that the Parquet library allocates for before it reads a value.

use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use crate::wire::Input;

/// Whether the decompressed `page` has room for what it claims. One that has not could make an allocation fail, and
/// that ends the process.
pub fn is_plausible(page: &Page, column: &ColumnDescriptor) -> bool {
    let delta_runs = match page.encoding() {
        _ if page.is_dictionary_page() => {
            let least_bits = match column.physical_type() {
                Physical::BOOLEAN => 1,
                Physical::FIXED_LEN_BYTE_ARRAY => 8 * u64::from(column.type_length().unsigned_abs()),
                _ => 32,
            };
            return u64::from(page.num_values()).saturating_mul(least_bits) <= 8 * page.buffer().len() as u64;
        }
        Encoding::DELTA_BINARY_PACKED | Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
        Encoding::DELTA_BYTE_ARRAY => 2,
        _ => return true,
    };
    values(page, column).map(Input).is_some_and(|mut values| {
        (0..delta_runs).all(|_| values.0.is_empty() || skip_deltas(&mut values, page.num_values().into()).is_some())
    })
}

/// What follows a data page's levels.
fn values<'a>(page: &'a Page, column: &ColumnDescriptor) -> Option<&'a [u8]> {
    match page {
        Page::DataPage { buf, num_values, rep_level_encoding, def_level_encoding, .. } => {
            let levels = [(column.max_rep_level(), rep_level_encoding), (column.max_def_level(), def_level_encoding)];
            levels.into_iter().filter(|(max, _)| *max > 0).try_fold(&buf[..], |rest, (max, encoding)| match encoding {
                Encoding::RLE => {
                    let (length, rest) = rest.split_first_chunk()?;
                    rest.get(u32::from_le_bytes(*length) as usize..)
                }
                _ => rest.get((*num_values as usize * (max.ilog2() as usize + 1)).div_ceil(8)..),
            })
        }
        Page::DataPageV2 { buf, rep_levels_byte_len, def_levels_byte_len, .. } => {
            buf.get(*rep_levels_byte_len as usize..)?.get(*def_levels_byte_len as usize..)
        }
        Page::DictionaryPage { .. } => None,
    }
}

/// Steps over one run of DELTA_BINARY_PACKED numbers, if it has at most `most` of them.
fn skip_deltas(bytes: &mut Input, most: u64) -> Option<()> {
    let (block, miniblocks, count) = (bytes.varint().ok()?, bytes.varint().ok()?, bytes.varint().ok()?);
    let _first_value = bytes.varint().ok()?;
    let per_miniblock = block.checked_div(miniblocks).filter(|values| *values > 0 && count <= most)?;
    let mut left = count.saturating_sub(1);
    while left > 0 {
        let _least_delta = bytes.varint().ok()?;
        for width in bytes.take(usize::try_from(miniblocks).ok()?).ok()? {
            if left > 0 {
                // Some writers do not pad the last miniblock.
                let length = usize::try_from(per_miniblock.checked_mul((*width).into())? / 8).ok()?;
                bytes.0 = bytes.0.get(length..).unwrap_or_default();
                left = left.saturating_sub(per_miniblock);
            }
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use parquet::schema::types::Type;

    use super::*;

    #[test]
    fn f5_a_page_must_have_room_for_what_it_claims() {
        let leaf = Type::primitive_type_builder("c", Physical::BYTE_ARRAY).build().unwrap();
        let column = ColumnDescriptor::new(leaf.into(), 0, 0, "c".into());
        let dictionary = |num_values| Page::DictionaryPage {
            buf: vec![0; 8].into(),
            num_values,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        let run = |count: u8| [0x80, 1, 4, count, 0, 0, 0, 0, 0, 0];
        let deltas = |prefixes, suffixes| Page::DataPage {
            buf: [run(prefixes), run(suffixes)].concat().into(),
            num_values: 3,
            encoding: Encoding::DELTA_BYTE_ARRAY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let pages = [dictionary(2), dictionary(3), deltas(3, 3), deltas(4, 3), deltas(3, 4)];
        assert_eq!(pages.map(|page| is_plausible(&page, &column)), [true, false, true, false, false]);
    }
}
