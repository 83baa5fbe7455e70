//! The frozen v1 query body, written straight to bytes.

use std::fmt::Write;
use std::time::Duration;

use formats::json::{RowWriter, write_string};
use needle::{Covering, KeyAnswer};

use super::{Attempt, Found, RenderError, Sink, page};

pub(super) fn write(found: &Found, limit: Option<u64>, sink: &mut Sink) -> Result<Attempt, RenderError> {
    let Found { lookup, answer, .. } = found;
    let writer = RowWriter::new(&answer.rows, lookup.json)?;
    let mut rows = 0;
    if lookup.batch {
        sink.bytes.extend_from_slice(br#"{"results":["#);
    }
    for (position, (text, key)) in lookup.keys.iter().zip(&answer.keys).enumerate() {
        separate(position, &mut sink.bytes);
        sink.bytes.extend_from_slice(br#"{"key":"#);
        write_string(text, &mut sink.bytes);
        sink.bytes.extend_from_slice(br#","rows":["#);
        for (position, row) in page(key, limit).enumerate() {
            separate(position, &mut sink.bytes);
            writer.write_object(row, &mut sink.bytes);
            rows += 1;
            if sink.is_over()? {
                return Ok(Attempt::TooLarge { rows });
            }
        }
        sink.bytes.push(b']');
        covering(if lookup.omit_covering { &[] } else { &key.entries }, &mut sink.bytes);
        timings(found, &mut sink.bytes);
        totals(found, key, limit, &mut sink.bytes);
        sink.bytes.push(b'}');
        if sink.is_over()? {
            return Ok(Attempt::TooLarge { rows });
        }
    }
    if lookup.batch {
        sink.bytes.extend_from_slice(b"]}");
    }
    Ok(if sink.is_over()? { Attempt::TooLarge { rows } } else { Attempt::Fits })
}

fn covering(entries: &[Covering], out: &mut Vec<u8>) {
    out.extend_from_slice(br#","covering":["#);
    let mut text = String::with_capacity(256);
    for (position, entry) in entries.iter().enumerate() {
        separate(position, out);
        text.clear();
        write!(text, "{entry}").expect("a string takes any text");
        write_string(&text, out);
    }
    out.extend_from_slice(br#"],"covering_values":["#);
    for (position, entry) in entries.iter().enumerate() {
        separate(position, out);
        out.extend_from_slice(br#"{"file":"#);
        write_string(&entry.file, out);
        number(r#","value_count":"#, entry.rows, out);
        number(r#","listen_count":"#, entry.rows, out);
        number(r#","total_duration_ms":"#, entry.sum, out);
        nullable(r#","min_ts":"#, entry.min_ms, out);
        nullable(r#","max_ts":"#, entry.max_ms, out);
        out.push(b'}');
    }
    out.push(b']');
}

fn timings(found: &Found, out: &mut Vec<u8>) {
    let timings = &found.answer.timings;
    let phases: [(&str, &str, Duration); 5] = [
        (r#","timings":{"index_lookup_ms":"#, r#","index_lookup_us":"#, timings.index_lookup),
        (r#","metadata_resolve_ms":"#, r#","metadata_resolve_us":"#, timings.metadata_resolve),
        (r#","ranged_read_ms":"#, r#","ranged_read_us":"#, timings.ranged_read),
        (r#","decode_extract_ms":"#, r#","decode_extract_us":"#, timings.decode_extract),
        (r#","total_ms":"#, r#","total_us":"#, found.started.elapsed()),
    ];
    for (ms, us, time) in phases {
        let micros = time.as_micros() as u64;
        number(ms, micros / 1000, out);
        number(us, micros, out);
    }
    out.push(b'}');
}

fn totals(found: &Found, key: &KeyAnswer, limit: Option<u64>, out: &mut Vec<u8>) {
    number(r#","totals":{"rows":"#, page(key, limit).len(), out);
    number(r#","value_count":"#, key.value_count, out);
    number(r#","bytes_ranged":"#, found.answer.io.bytes_ranged, out);
    number(r#","pages_touched":"#, found.answer.io.pages_touched, out);
    number(r#","files_touched":"#, key.files_touched, out);
    number(r#","skipped_by_predicate":"#, key.skipped_by_predicate, out);
    number(r#","offset":"#, found.lookup.query.offset, out);
    nullable(r#","limit":"#, limit, out);
    out.extend_from_slice(br#","index_version":"#);
    write_string(found.index_version, out);
    out.push(b'}');
}

fn separate(position: usize, out: &mut Vec<u8>) {
    if position > 0 {
        out.push(b',');
    }
}

fn number(prefix: &str, value: impl itoa::Integer, out: &mut Vec<u8>) {
    nullable(prefix, Some(value), out);
}

fn nullable(prefix: &str, value: Option<impl itoa::Integer>, out: &mut Vec<u8>) {
    out.extend_from_slice(prefix.as_bytes());
    let mut digits = itoa::Buffer::new();
    out.extend_from_slice(value.map_or("null", |value| digits.format(value)).as_bytes());
}
