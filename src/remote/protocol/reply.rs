//! What an owner answers.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::consumers::{read_all_stats, read_with_history, write_all_stats, write_with_history};
use super::errors::write_in_version_2;
use super::fields::{Input, Output};
use crate::{Error, Event, Prepared, Stats};

#[derive(Debug, Clone)]
pub(crate) enum Reply {
    Welcome(Welcome),
    Failed(Error),
    /// Nothing was done, and the connection ends: the directory is about to be free.
    Leaving,
    Done,
    Events(Vec<Event>),
    Committed(Range<u64>),
    /// Whether the commit counts, if its mark is still there to tell.
    Settled(Option<bool>),
    Cursors(BTreeMap<String, Bytes>),
    Stats(Box<Stats>),
    Prepared(Vec<Prepared>),
    Dropped(u64),

    /// Since version 2, as are those below. An event's attempts are those before this delivery.
    Deliveries {
        batch: u64,
        events: Vec<Event>,
    },
    /// The owner does not hold a delivery that was named, so nothing has been settled.
    Stale,
    Count(u64),
}

#[derive(Debug, Clone)]
pub(crate) struct Welcome {
    /// The version in which the connection goes on.
    pub version: u64,
    pub pid: u32,
    pub channel: String,
    /// The owner's storage settings, by key.
    pub settings: BTreeMap<String, Bytes>,
}

impl Reply {
    pub fn encode(&self, version: u64, buffer: &mut Vec<u8>) {
        let mut out = Output(buffer);
        match self {
            Self::Welcome(Welcome { version, pid, channel, settings }) => {
                out.tag(0).put(version).put(pid).put(channel).put(settings)
            }
            Self::Failed(error) if version == 1 => out.tag(1).put(error),
            Self::Failed(error) => write_in_version_2(error, out.tag(1)),
            Self::Leaving => out.tag(2),
            Self::Done => out.tag(3),
            Self::Events(events) if version == 1 => out.tag(4).put(events),
            Self::Events(events) => write_with_history(events, out.tag(11)),
            Self::Committed(ids) => out.tag(5).put(ids),
            Self::Settled(counts) => out.tag(6).put(counts),
            Self::Cursors(cursors) => out.tag(7).put(cursors),
            Self::Stats(stats) if version == 1 => out.tag(8).put(&**stats),
            Self::Stats(stats) => write_all_stats(stats, out.tag(12)),
            Self::Prepared(prepared) => out.tag(9).put(prepared),
            Self::Dropped(count) => out.tag(10).put(count),
            Self::Deliveries { batch, events } => {
                write_with_history(events, out.tag(13).put(batch))
            }
            Self::Stale => out.tag(14),
            Self::Count(count) => out.tag(15).put(count),
        };
    }

    pub fn decode(message: &Bytes) -> Option<Self> {
        let mut it = Input::new(message);
        let reply = match it.get::<u64>()? {
            0 => Self::Welcome(Welcome {
                version: it.get()?,
                pid: it.get()?,
                channel: it.get()?,
                settings: it.get()?,
            }),
            1 => Self::Failed(it.get()?),
            2 => Self::Leaving,
            3 => Self::Done,
            4 => Self::Events(it.get()?),
            5 => Self::Committed(it.get()?),
            6 => Self::Settled(it.get()?),
            7 => Self::Cursors(it.get()?),
            8 => Self::Stats(Box::new(it.get()?)),
            9 => Self::Prepared(it.get()?),
            10 => Self::Dropped(it.get()?),
            11 => Self::Events(read_with_history(&mut it)?),
            12 => Self::Stats(Box::new(read_all_stats(&mut it)?)),
            13 => Self::Deliveries { batch: it.get()?, events: read_with_history(&mut it)? },
            14 => Self::Stale,
            15 => Self::Count(it.get()?),
            _ => return None,
        };
        it.end(reply)
    }
}
