//! Borrowed views that read a row of an Arrow array, whatever its width or layout.

use arrow::array::*;
use arrow::datatypes::*;

/// An array whose values all fit an `i64`: integers but `UInt64`, and temporal types.
#[derive(Clone, Copy)]
pub(crate) enum Integers<'a> {
    I8(&'a [i8]),
    I16(&'a [i16]),
    I32(&'a [i32]),
    I64(&'a [i64]),
    U8(&'a [u8]),
    U16(&'a [u16]),
    U32(&'a [u32]),
}

impl<'a> Integers<'a> {
    pub(crate) fn new(array: &'a dyn Array) -> Option<Self> {
        use TimeUnit::*;
        Some(match array.data_type() {
            DataType::Int8 => Self::I8(values::<Int8Type>(array)),
            DataType::Int16 => Self::I16(values::<Int16Type>(array)),
            DataType::Int32 => Self::I32(values::<Int32Type>(array)),
            DataType::Int64 => Self::I64(values::<Int64Type>(array)),
            DataType::UInt8 => Self::U8(values::<UInt8Type>(array)),
            DataType::UInt16 => Self::U16(values::<UInt16Type>(array)),
            DataType::UInt32 => Self::U32(values::<UInt32Type>(array)),
            DataType::Date32 => Self::I32(values::<Date32Type>(array)),
            DataType::Date64 => Self::I64(values::<Date64Type>(array)),
            DataType::Time32(Second) => Self::I32(values::<Time32SecondType>(array)),
            DataType::Time32(Millisecond) => Self::I32(values::<Time32MillisecondType>(array)),
            DataType::Time64(Microsecond) => Self::I64(values::<Time64MicrosecondType>(array)),
            DataType::Time64(Nanosecond) => Self::I64(values::<Time64NanosecondType>(array)),
            DataType::Timestamp(Second, _) => Self::I64(values::<TimestampSecondType>(array)),
            DataType::Timestamp(Millisecond, _) => Self::I64(values::<TimestampMillisecondType>(array)),
            DataType::Timestamp(Microsecond, _) => Self::I64(values::<TimestampMicrosecondType>(array)),
            DataType::Timestamp(Nanosecond, _) => Self::I64(values::<TimestampNanosecondType>(array)),
            DataType::Decimal32(..) => Self::I32(values::<Decimal32Type>(array)),
            DataType::Decimal64(..) => Self::I64(values::<Decimal64Type>(array)),
            _ => return None,
        })
    }

    #[inline]
    pub(crate) fn get(self, row: usize) -> i64 {
        match self {
            Self::I8(values) => values[row].into(),
            Self::I16(values) => values[row].into(),
            Self::I32(values) => values[row].into(),
            Self::I64(values) => values[row],
            Self::U8(values) => values[row].into(),
            Self::U16(values) => values[row].into(),
            Self::U32(values) => values[row].into(),
        }
    }
}

/// An array of strings or of binary.
#[derive(Clone, Copy)]
pub(crate) enum Slices<'a> {
    Small(&'a [i32], &'a [u8]),
    Large(&'a [i64], &'a [u8]),
    StringView(&'a StringViewArray),
    BinaryView(&'a BinaryViewArray),
    Fixed(&'a FixedSizeBinaryArray),
}

impl<'a> Slices<'a> {
    pub(crate) fn new(array: &'a dyn Array) -> Option<Self> {
        fn parts<T: ByteArrayType>(array: &dyn Array) -> (&[T::Offset], &[u8]) {
            let array = array.as_bytes::<T>();
            (array.value_offsets(), array.value_data())
        }
        let small = |(offsets, data)| Self::Small(offsets, data);
        let large = |(offsets, data)| Self::Large(offsets, data);
        Some(match array.data_type() {
            DataType::Utf8 => small(parts::<Utf8Type>(array)),
            DataType::Binary => small(parts::<BinaryType>(array)),
            DataType::LargeUtf8 => large(parts::<LargeUtf8Type>(array)),
            DataType::LargeBinary => large(parts::<LargeBinaryType>(array)),
            DataType::Utf8View => Self::StringView(array.as_string_view()),
            DataType::BinaryView => Self::BinaryView(array.as_binary_view()),
            DataType::FixedSizeBinary(_) => Self::Fixed(array.as_fixed_size_binary()),
            _ => return None,
        })
    }

    #[inline]
    pub(crate) fn get(self, row: usize) -> &'a [u8] {
        match self {
            Self::Small(offsets, data) => &data[offsets[row] as usize..offsets[row + 1] as usize],
            Self::Large(offsets, data) => &data[offsets[row] as usize..offsets[row + 1] as usize],
            Self::StringView(array) => array.value(row).as_bytes(),
            Self::BinaryView(array) => array.value(row),
            Self::Fixed(array) => array.value(row),
        }
    }
}

pub(crate) fn values<T: ArrowPrimitiveType>(array: &dyn Array) -> &[T::Native] {
    array.as_primitive::<T>().values()
}
