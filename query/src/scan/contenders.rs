//! The groups that can have the largest counts, found before the readers' summaries are merged on one thread.
//!
//! If one reader alone has enough groups with a count of `bar`, each of the top has at least that many in all, and so
//! at least an even share of it with some reader. Counts are mostly skewed, which leaves few such groups.

use arrow::error::ArrowError;

use super::Top;
use super::summary::Summary;
use super::texts::Texts;

/// Any groups give a bar, and the common ones are met early.
const SAMPLED_GROUPS: usize = 8192;
/// If more than one group in so many contends, merging them all is quicker.
const RARITY: usize = 8;

/// Leaves out of each summary the groups that cannot be among the `top` of all, which is by a count, descending.
pub(super) fn keep(summaries: &mut [&mut Summary], top: Top) -> Result<(), ArrowError> {
    let bar = summaries.iter().filter_map(|summary| least_of_largest(summary.by_text(top.place).1, top.count)).max();
    let share = bar.unwrap_or(0) / summaries.len().max(1) as i64;
    let mut contenders = Texts::new();
    for summary in summaries.iter() {
        let (keys, counts) = summary.by_text(top.place);
        let numbers = Vec::from_iter((0..counts.len()).filter(|number| counts[*number] >= share));
        if numbers.len() > counts.len() / RARITY {
            return Ok(());
        }
        contenders.number(&keys.array(numbers.into_iter().map(Some))?, &mut Vec::new());
    }
    summaries.iter_mut().for_each(|summary| summary.keep_only(&contenders));
    Ok(())
}

/// A count that at least `many` groups reach.
fn least_of_largest(counts: &[i64], many: usize) -> Option<i64> {
    let mut sample = counts[..counts.len().min(SAMPLED_GROUPS)].to_vec();
    let place = sample.len().checked_sub(many).filter(|_| many > 0)?;
    Some(*sample.select_nth_unstable(place).1)
}
