use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use arrow::datatypes::DataType;
use formats::file::{ColumnId, Scalar};

use super::*;
use crate::store::mock::{Fault, MODIFIED, MockS3, Reply, serve};

/// The same files on a disk and in a bucket.
struct Tree {
    disk: tempfile::TempDir,
    s3: MockS3,
    stores: Stores,
}

impl Tree {
    /// A name that ends in a slash is a folder, and in the bucket a marker.
    fn new(names: &[&str]) -> Self {
        let s3 = MockS3::start();
        let tree = Tree { disk: tempfile::tempdir().unwrap(), stores: Stores::with_options(s3.options()), s3 };
        for name in names {
            std::fs::create_dir_all(tree.path(name.rsplit_once('/').map_or("", |(folder, _)| folder))).unwrap();
            if name.ends_with('/') {
                tree.s3.put(name, "");
            } else {
                tree.s3.put(name, "PAR1");
                std::fs::write(tree.path(name), "PAR1").unwrap();
            }
        }
        tree
    }

    fn path(&self, name: &str) -> PathBuf {
        self.disk.path().join(name)
    }

    fn list(&self, top: &str, data: &str) -> Result<Listing> {
        let index = self.stores.locate(&format!("{top}/out/index")).unwrap();
        Ok(Folder::new(&self.stores, &format!("{top}/{data}"), Some(&index))?.list(None)?.unwrap())
    }

    fn on_disk(&self, data: &str) -> Result<Listing> {
        self.list(self.disk.path().to_str().unwrap(), data)
    }

    fn on_both(&self, data: &str) -> [Result<Listing>; 2] {
        [self.on_disk(data), self.list("s3://lake", data)]
    }
}

fn paths(listing: Result<Listing>) -> Vec<String> {
    listing.unwrap().files.into_iter().map(|file| file.path).collect()
}

fn assert_refused(listing: Result<Listing>, words: &str) {
    let message = listing.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn o3_markers_hidden_names_and_the_index_are_not_data() {
    let tree = Tree::new(&[
        "out/",
        "out/_SUCCESS",
        "out/.part-0.parquet.crc",
        "out/_temporary/0/part-0.parquet",
        "out/empty.parquet/",
        "out/index/registry",
        "out/index-2",
        "out/job/",
        "out/job/part-1",
        "out/part-0.parquet",
        "outside.parquet",
    ]);
    for listing in tree.on_both("out") {
        assert_eq!(paths(listing), ["index-2", "job/part-1", "part-0.parquet"]);
    }
}

#[test]
fn the_root_is_the_folder_above_a_file_or_the_first_pattern() {
    let tree = Tree::new(&["t/d=1/a.parquet", "t/d=1/b", "t/d=2/h=0/c.parquet", "t/e.parquet", "[x]/_f.parquet"]);
    let cases: [(_, _, &[_]); 9] = [
        ("t/d=1/a.parquet", "d=1", &["a.parquet"]),
        ("t/d=1/b", "d=1", &["b"]),
        ("t/*.parquet", "t", &["e.parquet"]),
        ("t/*/*.parquet", "t", &["d=1/a.parquet"]),
        ("t/**/*.parquet", "t", &["d=1/a.parquet", "d=2/h=0/c.parquet", "e.parquet"]),
        ("t/d=[2-9]", "t", &["d=2/h=0/c.parquet"]),
        ("t/{d=1/b,e.parquet}", "t", &["d=1/b", "e.parquet"]),
        ("t/*.csv", "t", &[]),
        ("[x]/_f.parquet", "[x]", &["_f.parquet"]),
    ];
    for (data, root, files) in cases {
        for listing in tree.on_both(data) {
            assert_eq!(listing.as_ref().unwrap().root.name(), root, "{data}");
            assert_eq!(paths(listing), files, "{data}");
        }
    }
    assert_refused(tree.on_disk("t/[a"), "no valid glob");
}

#[test]
fn p5_folder_values_are_integers_only_if_all_print_back_the_same() {
    let null = "__HIVE_DEFAULT_PARTITION__";
    let cases = [
        (["7", "-12"], DataType::Int64),
        (["7", null], DataType::Int64),
        (["007", "7"], DataType::Utf8),
        (["+7", "8"], DataType::Utf8),
        (["-0", "8"], DataType::Utf8),
        (["", "8"], DataType::Utf8),
        (["9223372036854775808", "8"], DataType::Utf8),
        ([null, null], DataType::Utf8),
    ];
    for (values, expected) in cases {
        let identity = Identity { size: 1, mtime_ns: None, etag: None };
        let (_, fields) = hive::read_folders(values.map(|v| (format!("shop={v}/f=1"), identity.clone())).into());
        assert_eq!((fields.len(), fields[0].data_type()), (1, &expected), "{values:?}");
    }
}

#[test]
fn o1_folder_values_below_the_root_are_decoded_once() {
    let text = |value: &str| Scalar::Text(value.into());
    let cases = [
        ("p=100%/f", text("100%")),
        ("p=__HIVE_DEFAULT_PARTITION__/f", Scalar::Null),
        ("p=a%253A/f", text("a%3A")),
        ("p=a%3Ab/f", text("a:b")),
        ("p=a:b/f", text("a:b")),
        ("p=c d+e=f/f+1", text("c d+e=f")),
        ("p=outer/plain/p=é/f#1", text("é")),
    ];
    let names = cases.clone().map(|(name, _)| format!("above=1/{name}"));
    for listing in Tree::new(&names.each_ref().map(String::as_str)).on_both("above=1") {
        let files = listing.unwrap().files;
        assert_eq!(files.len(), cases.len());
        for (file, (path, value)) in files.iter().zip(cases.clone()) {
            assert_eq!(file.path, path);
            assert_eq!(file.constants, [formats::file::Constant { column: ColumnId::Name("p".into()), value }]);
        }
    }
}

#[test]
fn a_folder_that_is_holds_or_lies_in_a_table_is_refused() {
    let logs = [("metadata/v1.metadata.json", "Iceberg"), ("_delta_log/0.json", "Delta"), (".hoodie/x", "Hudi")];
    for (log, format) in logs {
        let tree = Tree::new(&[&format!("w/t/{log}"), "w/t/data/d=1/a.parquet", "w/plain/b.parquet"]);
        for data in ["w", "w/t", "w/t/data/d=1", "w/t/data/d=1/a.parquet", "w/*/data/*/*.parquet"] {
            tree.on_both(data).into_iter().for_each(|listing| assert_refused(listing, format));
        }
        for listing in tree.on_both("w/*/*.parquet") {
            assert_eq!(paths(listing), ["plain/b.parquet"]);
        }
        symlink(tree.path("w/t/data"), tree.path("w/plain/link")).unwrap();
        assert_refused(tree.on_disk("w/plain"), format);
        assert_refused(tree.on_disk("w/plain/link"), format);
    }
    for listing in Tree::new(&["t/metadata/a.parquet", "t/_trash/_delta_log/0.json"]).on_both("t") {
        assert_eq!(paths(listing), ["metadata/a.parquet"]);
    }
}

#[test]
fn a_table_is_recognized_when_manifests_fill_the_first_page_of_its_listing() {
    let tree = Tree::new(&["t/metadata/v1.metadata.json", "t/data/a.parquet"]);
    (0..1000).for_each(|n| tree.s3.put(&format!("t/metadata/{n:08x}-50b0-4c94-b5d0-7024b8478146-m0.avro"), "Obj"));
    assert_refused(tree.list("s3://lake", "t/data"), "Iceberg");
}

#[test]
fn a_missing_or_failing_folder_is_an_error() {
    let tree = Tree::new(&["t/a.parquet"]);
    for data in ["gone", "gone.parquet", "gone/*.parquet"] {
        tree.on_both(data).into_iter().for_each(|listing| assert_refused(listing, "o such file"));
    }
    let emptied = Folder::new(&tree.stores, "s3://lake/gone", None).unwrap().allow_empty(true);
    assert_eq!(emptied.list(None).unwrap().unwrap().files, []);
    (0..1500).for_each(|n| tree.s3.put(&format!("t/{n}"), "PAR1"));
    tree.s3.script([Fault::None, Fault::Refuse(403, "AccessDenied")]);
    assert_refused(tree.list("s3://lake", "t"), "denied");
    assert_refused(tree.on_disk("out/index"), "folder of its own");
}

#[test]
fn links_are_followed_but_no_file_is_listed_twice() {
    let tree = Tree::new(&["t/d=1/a", "t/.blobs/b", "elsewhere/c"]);
    for (link, target) in [("latest", "d=1"), ("d=1/loop", ".."), ("b", ".blobs/b"), ("more", "../elsewhere")] {
        symlink(target, tree.path("t").join(link)).unwrap();
    }
    assert_eq!(paths(tree.on_disk("t")), ["b", "d=1/a", "more/c"]);
    symlink("unmounted", tree.path("t/disk")).unwrap();
    assert_refused(tree.on_disk("t"), "t/disk: cannot follow");
}

#[test]
fn a_name_that_is_not_utf8_is_an_error_if_it_hides_rows() {
    let tree = Tree::new(&["t/a"]);
    let odd = tree.path("t").join(OsStr::from_bytes(b"caf\xe9"));
    std::fs::write(&odd, "notes").unwrap();
    assert_eq!(paths(tree.on_disk("t")), ["a"]);
    std::fs::write(&odd, "PAR1").unwrap();
    assert_refused(tree.on_disk("t"), "not UTF-8");
}

#[test]
fn a_plain_web_server_gives_a_file_and_webdav_gives_a_folder() {
    let entry = |href: &str| {
        let kind = if href.ends_with('/') { "<collection/>" } else { "" };
        format!(
            "<response><href>{href}</href><propstat><prop><getlastmodified>{MODIFIED}</getlastmodified>\
             <getcontentlength>4</getcontentlength><resourcetype>{kind}</resourcetype></prop>\
             <status>HTTP/1.1 200 OK</status></propstat></response>"
        )
    };
    let listing = move |hrefs: &[&str]| {
        Reply::new(207, format!("<multistatus>{}</multistatus>", hrefs.iter().map(|h| entry(h)).collect::<String>()))
    };
    let url = serve(move |request| match (request.method.as_str(), request.path.as_str()) {
        ("PROPFIND", "/dav") => listing(&["/dav/", "/dav/a", "/dav/p=c%20d/"]),
        ("PROPFIND", "/dav/p=c d") => listing(&["/dav/p=c%20d/", "/dav/p=c%20d/b"]),
        ("PROPFIND", _) => Reply::new(405, ""),
        (_, "/dav" | "/plain") => Reply::file(request, b"<html>"),
        _ => Reply::file(request, b"PAR1"),
    });
    let tree = Tree::new(&[]);
    assert_eq!(paths(tree.list(&url, "plain/a%20b")), ["a b"]);
    assert_eq!(paths(tree.list(&url, "dav")), ["a", "p=c d/b"]);
    assert_refused(tree.list(&url, "plain"), "WebDAV");
}
