//! Rebuilding the state from the newest snapshot and the frames after it. Nothing here writes.
//!
//! Replay goes on past damage and lists it; its caller decides whether that may be accepted.
//!
//! | At the end of the good frames             | It is          |
//! |-------------------------------------------|----------------|
//! | A seal, and its successor exists          | not the end    |
//! | A seal, and no successor                  | a missing file |
//! | Bad bytes that a later sync had covered   | damage         |
//! | Any other remains of a frame              | a torn tail    |
//! | Zeros, or frames of another file or epoch | the end        |

use std::sync::Arc;

use super::damage::{Damage, TornTail};
use super::discover::{Found, Scrutiny};
use super::files::DataFiles;
use super::format::Position;
use super::format::frame::HEADER_LEN;
use super::format::record::Verdict;
use super::queue::Run;
use super::reader::BAD_FRAME;
use super::roll::{LONG_FRAME, is_at_start};
use super::scanner::{Frame, Scanner};
use super::state::{ID_SKIP, State};
use crate::Result;

/// How far a quick open looks past a bad frame. Only the first frames of a file may be longer than
/// [`LONG_FRAME`], so anywhere else this reaches the next header even if the bad one is wiped out.
const LOOKAHEAD: u64 = LONG_FRAME + (64 << 10);

pub(crate) struct Replayed {
    pub state: State,
    pub files: Arc<DataFiles>,
    /// Where the last file's frames start.
    pub frames_start: u64,
    /// Everything before this offset of the last file is known to be on the disk.
    pub confirmed: u64,
    /// The last file has no frames, so the roll that made it may not have sealed its predecessor.
    pub is_last_file_empty: bool,
    pub bytes: u64,
    pub torn_tail: Option<TornTail>,
    /// What the state may be wrong by. The log cannot go on in a file that has any.
    pub damage: Vec<Damage>,
    /// Above the number of every file that exists or is mentioned.
    pub next_file: u64,
}

impl Replayed {
    /// Files that hold events and do not exist.
    pub fn missing_files(&self) -> Vec<Damage> {
        let queued = self
            .state
            .queue
            .runs()
            .flat_map(|run| run.files().map(|file| (file, Some(run.ids.clone()))));
        let extents = self.state.prepared.iter().flat_map(|prepared| &prepared.extents);
        let needed = queued.chain(extents.map(|extent| (extent.position.file, None)));
        let missing = needed.filter(|(file, _)| self.files.get(*file).is_none());
        missing
            .map(|(file, events)| Damage { events, ..Damage::missing(self.files.path(file)) })
            .collect()
    }
}

pub(crate) fn replay(found: Found, scrutiny: Scrutiny) -> Result<Replayed> {
    let Found { state, files, damage, has_checkpoint, starts_at_file } = found;
    let numbers: Vec<u64> = files.all().into_iter().map(|(number, _)| number).collect();
    let file_start = files.read_start(state.position.file, false)?.state;
    let mut replay = Replay {
        scanner: Scanner::new(files.clone(), state.channel.salt()),
        scrutiny,
        lookahead: if scrutiny == Scrutiny::Quick && has_checkpoint { LOOKAHEAD } else { u64::MAX },
        lost_from: (state.position.offset == 0).then_some(state.position),
        out: Replayed {
            frames_start: file_start.map_or(0, |start| start.position.offset),
            confirmed: state.position.offset,
            next_file: numbers.last().map_or(0, |last| *last).max(state.position.file) + 1,
            is_last_file_empty: starts_at_file,
            state,
            files,
            bytes: 0,
            torn_tail: None,
            damage,
        },
    };
    let mut successor = replay.replay_file()?;
    for number in numbers {
        if number > replay.out.state.position.file && replay.enter(number, successor)? {
            successor = replay.replay_file()?;
        }
    }
    if let Some(successor) = successor.filter(|_| scrutiny != Scrutiny::Live) {
        replay.out.next_file = replay.out.next_file.max(successor + 1);
        replay.out.damage.push(Damage::missing(replay.out.files.path(successor)));
    }
    Ok(replay.out)
}

struct Replay {
    scanner: Scanner,
    scrutiny: Scrutiny,
    lookahead: u64,
    /// Frames were lost from here on, and no later frame has yet said which ids they gave out.
    lost_from: Option<Position>,
    out: Replayed,
}

impl Replay {
    /// Replays the state's file to its end, and gives the successor that its seal names.
    fn replay_file(&mut self) -> Result<Option<u64>> {
        let start = self.out.state.position;
        let path = self.out.files.path(start.file);
        let Some(len) = self.out.files.current_len(start.file)? else {
            self.out.damage.push(Damage::missing(path));
            return Ok(None);
        };
        if len < start.offset {
            self.out.damage.push(Damage::new(path, len..len, "the file ends too soon"));
            return Ok(None);
        }
        let mut after_damage = false;
        if start.offset == 0 {
            let first = self.scanner.next_header(start, len)?.map_or(len, |at| at.position.offset);
            let problem = "both copies of the file's snapshot fail their checksums";
            self.out.damage.push(Damage::new(path.clone(), 0..first, problem));
            (self.out.state.position.offset, after_damage) = (first, true);
        }
        loop {
            let at = self.out.state.position;
            let frame = self.scanner.frame(at, len)?;
            match frame.filter(|frame| self.follows(frame, after_damage)) {
                Some(frame) if self.is_complete(&frame, len)? => {
                    self.apply(&frame);
                    after_damage = false;
                    if let Verdict::Seal { next_file, .. } = frame.records.verdict {
                        return Ok(Some(next_file));
                    }
                }
                None if self.is_confirmed(at, len)? => {
                    let next = self.scanner.next_after(at, len)?.unwrap_or(at.at(len));
                    self.out.damage.push(Damage::new(
                        path.clone(),
                        at.offset..next.offset,
                        BAD_FRAME,
                    ));
                    self.lost_from.get_or_insert(at);
                    (self.out.state.position, after_damage) = (next, true);
                }
                _ => return Ok(None),
            }
        }
    }

    /// Moves on to a later file, which has no snapshot that can be read. False if it is a stray.
    fn enter(&mut self, number: u64, successor: Option<u64>) -> Result<bool> {
        let start = Position { file: number, offset: 0 };
        let len = self.out.files.current_len(number)?.unwrap_or(0);
        let is_ours = self.scrutiny != Scrutiny::Live
            && (successor == Some(number) || self.scanner.next_header(start, len)?.is_some());
        if is_ours {
            if let Some(skipped) = successor.filter(|successor| *successor != number) {
                self.out.damage.push(Damage::missing(self.out.files.path(skipped)));
            }
            (self.out.state.position, self.out.confirmed) = (start, 0);
            self.lost_from = Some(start);
            self.out.torn_tail = None;
        }
        Ok(is_ours)
    }

    /// Whether `frame` was written right after those replayed, and is no leftover of an earlier
    /// cut. Damage may have hidden the start of an epoch, so after it any epoch will do.
    fn follows(&self, frame: &Frame, after_damage: bool) -> bool {
        let state = &self.out.state;
        let epoch = match frame.records.verdict {
            Verdict::Open { previous_epoch, .. } => previous_epoch,
            _ => frame.header.epoch,
        };
        let ids_follow = frame.records.next_id_before().is_none_or(|next_id| {
            next_id == state.next_id || (next_id > state.next_id && self.lost_from.is_some())
        });
        (after_damage || epoch == state.epoch) && ids_follow
    }

    /// A frame that was once durable counts even with damaged events: takers will meet those.
    fn is_complete(&mut self, frame: &Frame, len: u64) -> Result<bool> {
        let at = frame.header.position;
        Ok(at.offset < self.out.confirmed
            || self.scanner.events(&frame.header, len)?.1
            || self.is_confirmed(at, len)?)
    }

    fn apply(&mut self, Frame { header, records }: &Frame) {
        if let Some(next_id) = records.next_id_before()
            && let Some(lost_from) = self.lost_from.take()
        {
            self.queue_lost_ids(lost_from, header.position, next_id);
        }
        self.out.state.apply(header, records);
        self.out.confirmed = self.out.confirmed.max(header.synced);
        self.out.bytes += header.end().offset - header.position.offset;
        self.out.is_last_file_empty = false;
    }

    /// Ids that lost frames gave out are queued like any others, pointing at the damage. Later
    /// takes then remove those that were delivered, and only the rest are ever counted as lost.
    fn queue_lost_ids(&mut self, from: Position, to: Position, next_id: u64) {
        let state = &mut self.out.state;
        // A lost open record may have skipped ids that were never given out.
        let ids = next_id - (next_id - state.next_id) % ID_SKIP..next_id;
        if !ids.is_empty() {
            let start = from.max(to.at(0));
            let (bytes, borrowed_files) = (0, Vec::new());
            state.queue.push(Run {
                ids: ids.clone(),
                start,
                end_offset: to.offset,
                bytes,
                key: None,
                borrowed_files,
            });
            if let Some(damage) = self.out.damage.last_mut() {
                damage.events = Some(ids);
            }
        }
        state.next_id = next_id;
    }

    /// Whether a later frame says that a sync covered the bad one at `bad`. If none does, notes
    /// what remains there as the torn tail.
    fn is_confirmed(&mut self, bad: Position, len: u64) -> Result<bool> {
        if bad.offset >= len || self.scrutiny == Scrutiny::Live {
            return Ok(false);
        }
        if bad.offset < self.out.confirmed {
            return Ok(true);
        }
        let is_mangled =
            self.scanner.header(bad, len)?.is_none() && self.scanner.is_remnant(bad, len)?;
        let may_be_long = is_at_start(bad.offset, self.out.frames_start);
        let lookahead = if is_mangled || may_be_long { u64::MAX } else { self.lookahead };
        let mut torn_end = bad.offset + if is_mangled { HEADER_LEN } else { 0 };
        let mut from = bad;
        while let Some(header) =
            self.scanner.next_header(from, len.min(from.offset.saturating_add(lookahead)))?
        {
            if header.synced > bad.offset {
                self.out.confirmed = header.synced;
                return Ok(true);
            }
            // A leftover from before an earlier cut may have been overwritten by shorter frames.
            let is_current = header.epoch == self.out.state.epoch;
            torn_end = if is_current { header.end().offset } else { torn_end };
            from = if is_current { header.end() } else { header.records_start() };
        }
        self.out.torn_tail = (torn_end > bad.offset).then(|| TornTail {
            file: self.out.files.path(bad.file),
            offset: bad.offset,
            bytes: torn_end - bad.offset,
        });
        Ok(false)
    }
}
