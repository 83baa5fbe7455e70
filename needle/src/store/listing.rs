//! Lists everything under a prefix of a store.
//!
//! Each page of a listing must wait for the one before it, so a long listing is cut at folder names into spans that
//! are listed side by side.

use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, Result};

use super::bucket::Client;

const PARALLEL_LISTINGS: usize = 16;
/// Cutting costs some twenty requests, which a listing shorter than this would not win back.
const LONG_LISTING: usize = 5000;

/// For a store that lists in order of name, and from any name on. An object may be given twice.
pub(super) async fn in_spans(client: &Client, root: &Path) -> Result<Vec<ObjectMeta>> {
    let mut listing = client.list(Some(root)).fuse();
    let mut objects: Vec<_> = listing.by_ref().take(LONG_LISTING).try_collect().await?;
    let Some(last) = objects.get(LONG_LISTING - 1).map(|object| object.location.clone()) else { return Ok(objects) };

    // Only the levels above the files are opened: asking a folder of files for its subfolders would list them all.
    let mut folders = vec![root.clone()];
    for _ in root.parts_count() + 1..last.parts_count() {
        if folders.len() < PARALLEL_LISTINGS {
            folders = open(client, folders).await?.into_iter().flat_map(|level| level.common_prefixes).collect();
        }
    }
    folders.retain(|folder| *folder > last);
    folders.sort_unstable();
    let cuts: Vec<&Path> = folders.iter().step_by(folders.len().div_ceil(PARALLEL_LISTINGS).max(1)).collect();

    let later = cuts.iter().map(|cut| client.list_with_offset(Some(root), cut));
    let mut spans = Vec::new();
    for (number, span) in [listing.boxed()].into_iter().chain(later).enumerate() {
        let end = cuts.get(number).copied();
        let within = move |object: &ObjectMeta| future::ok(end.is_none_or(|end| object.location <= *end));
        spans.push(span.try_take_while(within).try_collect::<Vec<_>>().boxed());
    }
    objects.extend(future::try_join_all(spans).await?.into_iter().flatten());
    Ok(objects)
}

/// For WebDAV, whose servers commonly refuse a listing of unbounded depth.
pub(super) async fn by_level(client: &Client, root: &Path) -> Result<Vec<ObjectMeta>> {
    let (mut objects, mut folders) = (Vec::new(), vec![root.clone()]);
    while !folders.is_empty() {
        for level in open(client, std::mem::take(&mut folders)).await? {
            objects.extend(level.objects);
            folders.extend(level.common_prefixes);
        }
    }
    Ok(objects)
}

/// What each of `folders` holds directly.
async fn open(client: &Client, folders: Vec<Path>) -> Result<Vec<ListResult>> {
    let listings = stream::iter(folders).map(|folder| async move { client.list_with_delimiter(Some(&folder)).await });
    listings.buffer_unordered(PARALLEL_LISTINGS).try_collect().await
}
