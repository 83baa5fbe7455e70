//! Tables named by path: one metadata file, or a folder whose newest metadata file is current.

use iceberg::spec::TableMetadata;
use needle::store::Location;
use needle::{Error, Result};

use super::metadata;

const ENDINGS: [&str; 3] = [".metadata.json", ".gz.metadata.json", ".metadata.json.gz"];

/// The current metadata file, and what it holds.
pub(super) fn load(path: &Location) -> Result<(Location, TableMetadata)> {
    let read = |file: Location| metadata::read(&file).map(|metadata| (file, metadata));
    if path.name().ends_with(".json") || path.name().ends_with(".json.gz") {
        return read(path.clone());
    }
    let folder = path.join("metadata")?;
    if let Some(file) = hinted(&folder)? {
        return read(file);
    }

    let files = folder.list()?;
    let mut versions: Vec<_> =
        files.iter().filter_map(|(name, identity)| Some((version(name)?, name, identity.mtime_ns))).collect();
    versions.sort_unstable();
    let ambiguous = |one: &str, other: &str| {
        Error::Catalog(format!(
            "cannot tell whether {one} or {other} in {folder} is current; name the table's catalog or the file itself"
        ))
    };
    let (newest, written) = match versions[..] {
        [] => {
            return Err(Error::Catalog(format!(
                "{path} is no Iceberg table, since {folder} holds no metadata file; \
                 name the folder that holds `metadata`, or a *.metadata.json file"
            )));
        }
        [.., (a, one, _), (b, other, _)] if a == b => return Err(ambiguous(one, other)),
        [.., (_, name, written)] => (name, written),
    };
    let (file, metadata) = read(folder.join(newest)?)?;
    // A table created over a dropped one starts counting again, below the files that the old one left.
    if let Some((_, later, _)) = versions.iter().filter(|other| other.2 > written).max_by_key(|other| other.2)
        && metadata::read(&folder.join(later)?)?.uuid() != metadata.uuid()
    {
        return Err(ambiguous(newest, later));
    }
    Ok((file, metadata))
}

/// The file that the version hint leads to. A hint is written after its commit, so later versions are tried too.
fn hinted(folder: &Location) -> Result<Option<Location>> {
    let Some((hint, _)) = folder.join("version-hint.text")?.read_all()? else { return Ok(None) };
    let hint = String::from_utf8_lossy(&hint);
    let hint = hint.trim_start_matches('\u{feff}').trim();
    let Ok(first) = hint.parse::<u32>() else {
        // Writers other than Hadoop's put a file's name there.
        let stem = hint.strip_suffix(ENDINGS[0]).unwrap_or(hint);
        let is_name =
            !stem.is_empty() && stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
        return if is_name { with_stem(folder, stem) } else { Ok(None) };
    };
    let mut newest = None;
    for version in u64::from(first).. {
        let Some(file) = with_stem(folder, &format!("v{version}"))? else { break };
        newest = Some(file);
    }
    Ok(newest)
}

fn with_stem(folder: &Location, stem: &str) -> Result<Option<Location>> {
    for ending in ENDINGS {
        let file = folder.join(&format!("{stem}{ending}"))?;
        if file.stat()?.is_some() {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// The number in `v7.metadata.json` or `00007-<uuid>.metadata.json`.
fn version(name: &str) -> Option<u64> {
    let stem = ENDINGS.iter().rev().find_map(|ending| name.strip_suffix(ending)).filter(|stem| !stem.contains('/'))?;
    match stem.split_once('-') {
        // Hadoop stages a commit as `<uuid>.metadata.json`, whose first eight characters may all be digits.
        Some((number, uuid)) if uuid.len() == 36 => number.parse().ok(),
        _ => stem.strip_prefix('v')?.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_committed_metadata_files_have_a_version() {
        let cases = [
            ("v10.metadata.json", Some(10)),
            ("v2.gz.metadata.json", Some(2)),
            ("v3.metadata.json.gz", Some(3)),
            ("00007-0b1c2d3e-0000-4000-8000-000000000000.metadata.json", Some(7)),
            ("12345678-0000-4000-8000-000000000000.metadata.json", None),
            (".v4.metadata.json.crc", None),
            ("old/v9.metadata.json", None),
        ];
        for (name, expected) in cases {
            assert_eq!(version(name), expected, "{name}");
        }
    }
}
