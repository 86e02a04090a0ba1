//! Deriving a channel's gauges from its state.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::head::HeadCommit;
use crate::log::files::index::DataFiles;
use crate::log::state::State;
use crate::log::state::id_set::IdSet;
use crate::{FileHolder, Health, Stats};

/// Adds to `stats` all that follows from the state. `pinned` is the oldest file of an open put.
pub(crate) fn describe(
    state: &State,
    claimed: &IdSet,
    pinned: Option<u64>,
    files: &Arc<DataFiles>,
    head: &mut HeadCommit,
    stats: &mut Stats,
) {
    stats.events = state.queue.len();
    stats.available = state.queue.unclaimed(claimed);
    stats.takes_in_flight = stats.events - stats.available;
    stats.puts_in_flight += state.prepared_puts();
    stats.bytes = state.queue.bytes();

    let age = Some(stats.health)
        .filter(|health| *health != Health::Closed)
        .and_then(|_| oldest_age(state, files, head));
    let oldest = state.needed_files().first().copied().into_iter().chain(pinned).min();
    let oldest = oldest.unwrap_or(state.position.file);
    let file = stats.file.get_or_insert_default();
    file.data_files = files.sum(|_, _| 1);
    file.oldest_file = Some((files.path(oldest), holder(state, claimed, pinned, oldest)));
    file.oldest_event_age = age;
    file.totals = state.totals;
}

fn oldest_age(state: &State, files: &Arc<DataFiles>, head: &mut HeadCommit) -> Option<Duration> {
    let run = state.queue.runs().next()?;
    head.seek(files, state.channel, run, run.ids.start);
    let time_ms = head.time_ms()?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Some(now.saturating_sub(Duration::from_millis(time_ms)))
}

fn holder(state: &State, claimed: &IdSet, pinned: Option<u64>, file: u64) -> FileHolder {
    let runs = || state.queue.runs().filter(|run| run.files().any(|needed| needed == file));
    if runs().any(|run| claimed.gap_from(run.ids.start).start < run.ids.end) {
        return FileHolder::Backlog;
    }
    let prepared = state.prepared.iter().find(|prepared| {
        let takes = || prepared.takes.iter().map(|taken| &taken.ids);
        prepared.extents.iter().any(|extent| extent.position.file == file)
            || runs()
                .any(|run| takes().any(|ids| ids.start < run.ids.end && run.ids.start < ids.end))
    });
    match prepared {
        Some(prepared) => FileHolder::Prepared(prepared.label.xid.clone()),
        None if runs().next().is_some() => FileHolder::OpenTake,
        None if pinned == Some(file) => FileHolder::OpenPut,
        None => FileHolder::Writer,
    }
}
