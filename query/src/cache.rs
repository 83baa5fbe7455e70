//! Small, complete results. A key names the state of the tables that were read, so an entry is never stale.

use bytes::Bytes;
use lake::engine::Tenant;
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;

use crate::scan::Cost;

const MAX_ENTRIES: u64 = 256;
const MAX_BYTES: u64 = 4 << 20;
/// One entry must not push all others out.
pub(crate) const MAX_ENTRY_BYTES: usize = 1 << 20;

/// All that decides a result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CacheKey(Vec<u8>);

impl CacheKey {
    /// The first of `parts` names the kind of result. The others must include the version of each table.
    pub fn new(tenant: &Tenant, parts: &[&str]) -> Self {
        let mut key = Vec::new();
        for part in [tenant.as_str()].iter().chain(parts) {
            key.extend_from_slice(&(part.len() as u32).to_le_bytes());
            key.extend_from_slice(part.as_bytes());
        }
        CacheKey(key)
    }
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub body: Bytes,
    pub cost: Cost,
}

pub(crate) struct ResultCache(Mutex<Cache<CacheKey, Entry, AtLeastASlot>>);

/// Holds the cache to both of its limits with one number.
#[derive(Clone)]
struct AtLeastASlot;

impl Weighter<CacheKey, Entry> for AtLeastASlot {
    fn weight(&self, key: &CacheKey, entry: &Entry) -> u64 {
        (size(key, entry) as u64).max(MAX_BYTES / MAX_ENTRIES)
    }
}

fn size(key: &CacheKey, entry: &Entry) -> usize {
    key.0.len() + entry.body.len()
}

impl ResultCache {
    pub fn new() -> Self {
        ResultCache(Mutex::new(Cache::with_weighter(MAX_BYTES, AtLeastASlot)))
    }

    pub fn get(&self, key: &CacheKey) -> Option<Entry> {
        self.0.lock().get(key).cloned()
    }

    pub fn insert(&self, key: CacheKey, entry: Entry) {
        if size(&key, &entry) <= MAX_ENTRY_BYTES {
            self.0.lock().insert(key, entry);
        }
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub fn bytes(&self) -> usize {
        self.0.lock().iter().map(|(key, entry)| size(key, entry)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_keeps_to_its_entries_and_its_bytes() {
        for body_bytes in [1, 100_000] {
            let cache = ResultCache::new();
            for n in 0..1000 {
                let key = CacheKey::new(&Tenant::default(), &[&n.to_string()]);
                cache.insert(key.clone(), Entry { body: vec![0; body_bytes].into(), cost: Cost::default() });
                assert!(cache.get(&key).is_some());
                assert!(cache.bytes() as u64 <= MAX_BYTES && cache.0.lock().len() as u64 <= MAX_ENTRIES);
            }
        }
    }
}
