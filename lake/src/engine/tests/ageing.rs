use std::collections::BTreeSet;

use needle::origin::Origin;

use super::*;
use crate::{Catalog, IcebergTable, Secrets, SqlCatalog, TableName, TableSpec};

#[test]
fn hundreds_of_commits_leave_few_manifests_fragments_snapshots_and_spare_files() {
    let lake = Fixture::new();
    let table = lake.lake.shared.open_table(&tenant(), "orders").unwrap();
    (0..270).for_each(|id| lake.commit(id..id + 1));
    eventually("a merge is published", || table.committed().parts().unwrap().len() < 24);
    drop(table);
    let lake = lake.restart(|_| {});
    lake.lake.shared.delete_garbage(now_ms() + 2 * millis(HOUR)).unwrap();
    assert_eq!(all_ids(&lake.view()), up_to(270));

    let committed = lake.lake.shared.open_table(&tenant(), "orders").unwrap().committed();
    assert_eq!((committed.manifests().unwrap().len(), committed.total("total-records")), (15, 270));
    let metadata = metadata::read(&committed.folder.join(&committed.row.metadata_location).unwrap()).unwrap();
    assert_eq!(metadata.snapshots().len(), 100);
    // Every snapshot that is left can be read whole, and nothing else is left.
    let mut named = BTreeSet::from([committed.row.metadata_location.clone()]);
    named.extend(metadata.metadata_log().iter().map(|log| log.metadata_file.clone()));
    for snapshot in metadata.snapshots() {
        let old = committed::Committed::new(
            committed.folder.stores(),
            committed.row.clone(),
            committed.shape.clone(),
            &metadata,
        );
        let old = committed::Committed { snapshot: Some(snapshot.clone()), ..old.unwrap() };
        let folder = keys::folder(&old.folder).unwrap();
        named.extend([snapshot.manifest_list().into(), format!("{}/{}", old.folder, old.summary(keys::LIST).unwrap())]);
        named.extend(old.manifests().unwrap().iter().map(|manifest| manifest.manifest_path.clone()));
        named.extend(old.parts().unwrap().iter().map(|part| part.location(&folder).unwrap().to_string()));
    }
    let stored = lake.files().into_iter().filter(|name| !name.starts_with("data/"));
    let stored: BTreeSet<_> = stored.map(|name| format!("{}/{name}", committed.folder)).collect();
    assert_eq!(named.difference(&stored).next(), None);
    // One commit merged a manifest that it had just made.
    assert_eq!(stored.difference(&named).count(), 1);
}

#[test]
fn f16_a_view_outlives_its_snapshot_until_the_retention_has_passed() {
    let lake = Fixture::with(|options| options.snapshot_retention = Duration::from_millis(1));
    lake.commit(0..1);
    let lake = lake.restart(|_| {});
    let (late, taken) = (lake.view(), now_ms());
    (1..4).for_each(|id| lake.commit(id..id + 1));
    lake.lake.shared.delete_garbage(taken).unwrap();
    let lists = || lake.files().iter().filter(|name| name.starts_with("metadata/snap-")).count();
    assert_eq!((lists(), in_files(&late)), (4, vec![0]));
    lake.lake.shared.delete_garbage(now_ms() + 1).unwrap();
    assert!(lists() < 4 && look_up(&late, "k", "a").ok().is_none_or(|ids| ids == [0]));
    assert_eq!(all_ids(&lake.view()), up_to(4));
}

#[test]
fn a_reader_of_sql_catalogs_finds_a_table_by_name() {
    let lake = Fixture::new();
    (0..18).for_each(|id| lake.commit(id..id + 1));
    let uri = lake.options.catalog_url();
    let table = TableName { namespace: "default".into(), name: "orders".into() };
    let spec = TableSpec { catalog: Catalog::Sql(SqlCatalog { uri, name: None, table }), snapshot_id: None };
    let listing = IcebergTable::new(&Stores::with_options([]), spec, Secrets::default()).unwrap().list(None).unwrap();
    assert_eq!(listing.unwrap().files.len(), 18);
}
