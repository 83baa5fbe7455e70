//! Indexes a folder of Parquet files, or brings its index up to date, and prints one key's rows.
//!
//! ```sh
//! cargo run -p needle --example lookup -- DATA INDEX KEY_COLUMN KEY
//! ```

use std::error::Error;

use formats::json::{JsonOptions, RowWriter};
use needle::folder::Folder;
use needle::store::Stores;
use needle::{Control, Index, Indexer, Query, RefreshOptions, Settings, Silent};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [data, index, column, key] = &arguments[..] else {
        return Err("usage: lookup DATA INDEX KEY_COLUMN KEY".into());
    };

    let stores = Stores::default();
    let location = stores.locate(index)?;
    let folder = Folder::new(&stores, data, Some(&location))?;
    let settings = Settings { key_columns: vec![column.clone()], ..Settings::default() };
    let report = Indexer::new(&stores, location).refresh(&folder, &settings, &RefreshOptions::default(), &Silent)?;
    eprintln!("{} files are indexed; {} of them were read now", report.files, report.files_added);

    let answer = Index::open(index)?.snapshot().lookup(&[key], &Query::default(), &Control::default())?;
    let writer = RowWriter::new(&answer.rows, JsonOptions::default())?;
    for row in 0..answer.rows.num_rows() {
        let mut line = Vec::new();
        writer.write_object(row, &mut line);
        println!("{}", String::from_utf8(line)?);
    }
    eprintln!("{} bytes were read", answer.io.bytes_ranged);
    Ok(())
}
