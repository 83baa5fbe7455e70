//! Reaching a page's values by their index.

use std::ops::Range;

use parquet::basic::Type;
use parquet::schema::types::ColumnDescriptor;

use super::hybrid::Hybrid;
use super::view::{OrInvalid, PageAccess, PageView};
use super::{VALUES_HYBRID, ValueMark};
use crate::wire::{Damage, Input};

/// The size of a PLAIN value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Bit,
    Bytes(usize),
    /// Four bytes of length, then that many.
    Counted,
}

impl Width {
    pub fn of(column: &ColumnDescriptor) -> Width {
        match column.physical_type() {
            Type::BOOLEAN => Width::Bit,
            Type::INT32 | Type::FLOAT => Width::Bytes(4),
            Type::INT64 | Type::DOUBLE => Width::Bytes(8),
            Type::INT96 => Width::Bytes(12),
            Type::FIXED_LEN_BYTE_ARRAY => Width::Bytes(column.type_length().max(0) as usize),
            Type::BYTE_ARRAY => Width::Counted,
        }
    }
}

/// The next [`Width::Counted`] value, with its length.
#[inline]
pub fn next_counted<'a>(input: &mut Input<'a>) -> Result<&'a [u8], Damage> {
    let len = u32::from_le_bytes(input.clone().array()?);
    input.take(4 + len as usize)
}

/// Plain bytes that are read in one pass, and the wanted values among them.
pub struct Window<'a> {
    pub bytes: Range<usize>,
    first_value: usize,
    wanted: &'a [Range<usize>],
}

/// Groups `wanted` values, which ascend, by the bytes that hold them.
pub fn windows<'a>(view: &PageView, width: Width, wanted: &'a [Range<usize>]) -> Vec<Window<'a>> {
    let (start, end) = (view.info.values_start.get() as usize, view.info.plain_len.get() as usize);
    let marks = view.marks();
    let place = |mark: &ValueMark| (mark.value.get() as usize, mark.offset.get() as usize);
    let marked = |values: &Range<usize>| {
        let after = marks.partition_point(|mark| place(mark).0 <= values.start);
        let (first_value, from) = marks[..after].last().map_or((0, start), place);
        let to = marks[after..].iter().map(place).find(|mark| mark.0 >= values.end).map_or(end, |mark| mark.1);
        (first_value, from..to)
    };
    let mut windows: Vec<Window> = Vec::new();
    let mut first = 0;
    for (n, values) in wanted.iter().enumerate() {
        let (first_value, bytes) = match width {
            _ if view.info.values_kind == VALUES_HYBRID => marked(values),
            Width::Counted => marked(values),
            Width::Bytes(len) => (values.start, start + values.start * len..start + values.end * len),
            Width::Bit => (values.start / 8 * 8, start + values.start / 8..start + values.end.div_ceil(8)),
        };
        match windows.last_mut() {
            // Joining near neighbours saves a search for each, and skips no whole segment.
            Some(last) if bytes.start <= last.bytes.end + 256 => {
                (last.bytes.end, last.wanted) = (bytes.end, &wanted[first..=n]);
            }
            _ => {
                first = n;
                windows.push(Window { bytes, first_value, wanted: &wanted[n..=n] });
            }
        }
    }
    windows
}

/// Loads the windows of `wanted`, and gives each with its bytes to `read`.
fn read_windows<A: PageAccess>(
    view: &mut PageView,
    width: Width,
    wanted: &[Range<usize>],
    access: &A,
    mut read: impl FnMut(&Window, &[u8]) -> Result<(), Damage>,
) -> Result<(), A::Error> {
    let windows = windows(view, width, wanted);
    view.load(windows.iter().map(|window| window.bytes.clone()), access)?;
    windows.iter().try_for_each(|window| read(window, view.bytes(window.bytes.clone())?)).or_invalid(access)
}

impl Window<'_> {
    /// Each wanted range as the values to skip before it, and its length.
    fn steps(&self) -> impl Iterator<Item = (usize, usize)> {
        let step = |at: &mut usize, values: &Range<usize>| {
            Some((values.start - std::mem::replace(at, values.end), values.len()))
        };
        self.wanted.iter().scan(self.first_value, step)
    }
}

/// Appends the `wanted` values of a PLAIN page to `out` as they are, but booleans as a byte each.
pub fn copy_plain<A: PageAccess>(
    view: &mut PageView,
    width: Width,
    wanted: &[Range<usize>],
    access: &A,
    out: &mut Vec<u8>,
) -> Result<(), A::Error> {
    read_windows(view, width, wanted, access, |window, bytes| {
        let (mut input, mut bits) = (Input(bytes), Hybrid::packed(bytes, 1));
        for (skip, count) in window.steps() {
            match width {
                Width::Bit => {
                    bits.skip(skip)?;
                    bits.read(count, |bit, _| out.push(bit as u8))?;
                }
                Width::Bytes(len) => out.extend_from_slice(&input.take((skip + count) * len)?[skip * len..]),
                Width::Counted => {
                    (0..skip).try_for_each(|_| next_counted(&mut input).map(drop))?;
                    let from = input.0;
                    (0..count).try_for_each(|_| next_counted(&mut input).map(drop))?;
                    out.extend_from_slice(&from[..from.len() - input.0.len()]);
                }
            }
        }
        Ok(())
    })
}

/// Gives the `wanted` numbers of a hybrid-encoded page to `each`, as a number and how often it repeats.
pub fn read_hybrid<A: PageAccess>(
    view: &mut PageView,
    wanted: &[Range<usize>],
    access: &A,
    mut each: impl FnMut(u32, usize),
) -> Result<(), A::Error> {
    let index_width = view.info.index_width;
    read_windows(view, Width::Counted, wanted, access, |window, bytes| {
        let mut numbers = Hybrid::new(bytes, index_width);
        window.steps().try_for_each(|(skip, count)| numbers.skip(skip).and_then(|()| numbers.read(count, &mut each)))
    })
}
