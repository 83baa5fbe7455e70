//! What a lookup would read, from the index alone.

use super::find::{Hit, Resolved};
use super::select::take_page_of_hits;
use super::{Explanation, Query, Request, Searcher};
use crate::read::{Halt, Holding, RowReader};
use crate::source::Source;
use crate::{Control, Result};

impl Searcher {
    /// As [`Snapshot::explain`](crate::Snapshot::explain).
    pub fn explain(&self, source: &dyn Source, key: &str, query: &Query, control: &Control) -> Result<Explanation> {
        let request = Request::new(source, &[key], query, control)?;
        let found = request.find()?;
        let Resolved { holders, hits } = request.resolve(&found, control)?;
        let mut hits: Vec<Hit> = hits.into_iter().flatten().collect();
        let (num_entries, skipped_by_predicate) = (hits.len() as u64, request.drop_hits(&mut hits));

        let hash = source.table().hash(request.keys[0].as_deref().unwrap_or(key.as_bytes()));
        let first = source.fragments().first();
        let mut explanation = Explanation {
            bucket: first.map_or(Ok(0), |first| first.fragment.bucket_of(request.key_number, hash))?,
            num_entries,
            entries: hits.iter().map(|hit| hit.covering.clone()).collect(),
            skipped_by_predicate,
            reads: Vec::new(),
            estimated_bytes: 0,
            estimated_range_gets: 0,
        };
        if !query.covering_only {
            let reader = RowReader::new(self, source, &holders, query, control, false);
            for (rows, columns) in request.possible_reads(&hits) {
                reader.explain(&rows, &columns, &mut explanation).map_err(Halt::into_error)?;
            }
        }
        Ok(explanation)
    }
}

impl Request<'_> {
    /// The rows and columns of each stage of reading. Where the page depends on times not yet read, it may be any row.
    fn possible_reads(&self, hits: &[Hit]) -> Vec<(Vec<Holding>, Vec<usize>)> {
        let (table, query) = (self.source.table(), self.query);
        let mut time = Vec::new();
        table.add_columns(table.time.iter().map(|time| &time.column), &mut time);
        let straddling: Vec<_> = hits.iter().filter(|hit| query.straddles(hit.times)).flat_map(Hit::runs).collect();
        let mut page = Vec::new();
        match query.order {
            _ if self.page_end(query.limit) == 0 => {}
            _ if !straddling.is_empty() => page.extend(hits.iter().flat_map(Hit::runs)),
            Some(order) => page.extend(order.contenders(hits, self.page_end(query.limit)).flat_map(Hit::runs)),
            None => take_page_of_hits(hits, query.offset, query.limit.unwrap_or(u64::MAX), &mut page),
        }
        let ordering = if query.order.is_some() { page.clone() } else { Vec::new() };
        vec![(straddling, time.clone()), (ordering, time), (page, self.columns.clone())]
    }
}
