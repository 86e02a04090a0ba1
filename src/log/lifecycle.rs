//! Opening a log, which recovers it, and closing it.

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::books::{Books, Phase};
use super::chores::{Chores, tolerate};
use super::damage::{Damage, TornTail};
use super::data_dir::FurtherDir;
use super::directory::{self, not_a_channel};
use super::discover::{Scrutiny, discover, random_channel_id};
use super::files::DataFiles;
use super::format::Position;
use super::format::record::Verdict;
use super::group::GroupCommit;
use super::pack::{Key, Packer};
use super::reader::EventReader;
use super::replay::{Replayed, replay};
use super::roll::SEAL_ROOM;
use super::scanner::Scanner;
use super::space::{Purpose, Space};
use super::state::{ChannelId, DataDir, ID_SKIP, State};
use super::strangers::weed_out_strangers;
use super::writer::{ActiveFile, Writer};
use super::{Log, Request, keys};
use crate::disk::{DirLock, Disk, DiskFile, LockMode, OpenMode};
use crate::error::IoContext;
use crate::fork::Origin;
use crate::random::random;
use crate::settings::Settings;
use crate::sync::{Condvar, Mutex, RwLock};
use crate::{Compression, Error, OnDamage, Result};

/// What opening a channel found and did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovery {
    /// The directory held no channel, and one was created.
    pub created: bool,
    /// The last owner did not close the channel. Ids have skipped ahead.
    pub unclean: bool,
    /// How much log was replayed after the newest snapshot.
    pub replayed_bytes: u64,
    /// The remains of an unfinished write, which were cut off.
    pub torn_tail: Option<TornTail>,
    /// Damage that `on-damage=skip` went past.
    pub damage: Vec<Damage>,
}

/// How to open a log.
#[derive(Clone)]
pub(crate) struct OpenPlan {
    pub disk: Arc<dyn Disk>,
    pub dir: PathBuf,
    pub settings: Settings,
    pub may_create: bool,
    pub has_chores_thread: bool,
    /// For a reopen, the channel that must be there.
    pub expected: Option<ChannelId>,
}

impl OpenPlan {
    /// For one that will lock the directory and write to it.
    pub fn pinned(&self) -> Self {
        Self { disk: self.disk.pinned().unwrap_or_else(|| self.disk.clone()), ..self.clone() }
    }
}

/// A repair's open: it holds the lock already, and has put the damaged bytes in quarantine.
pub(crate) struct Salvage {
    pub lock: DirLock,
    pub replayed: Replayed,
}

impl Log {
    pub fn open(plan: &OpenPlan) -> Result<(Arc<Self>, Recovery)> {
        let plan = &plan.pinned();
        let OpenPlan { disk, dir, settings, .. } = plan;
        Packer::check(settings)?;
        let (lock, keys) = lock_and_load_keys(plan)?;
        let found = discover(disk, dir, settings.data_dirs.as_deref(), Scrutiny::Quick)?;
        let created = found.is_none();
        let mut replayed = match found {
            Some(found) => replay(found, Scrutiny::Quick)?,
            None if plan.may_create => blank_slate(disk, dir)?,
            None => return Err(not_a_channel(dir, None)),
        };
        // Of the id, only the salt survives the loss of every snapshot.
        if plan.expected.is_some_and(|id| id.salt() != replayed.state.channel.salt()) {
            return Err(Error::Moved { path: dir.clone() });
        }
        let packer = Packer::new(dir, replayed.state.channel, keys).writing(settings);
        let lost_keys = keys::check(plan, &replayed.state, &packer, &settings.lost_keys)?;
        let has_switched = keys::switch(plan, &mut replayed.state, &packer, &lost_keys)?;
        // A prepared put can be decided only in an open channel, so its missing file stops nothing.
        let missing = replayed.missing_files().into_iter().filter(|file| file.events.is_some());
        if settings.on_damage == OnDamage::Stop
            && let Some(damage) = replayed.damage.iter().cloned().chain(missing).next()
        {
            return Err(damage.into());
        }
        replayed.damage.iter().try_for_each(|damage| damage.set_aside(&**disk, dir))?;
        if let Some(torn_tail) = &replayed.torn_tail {
            tracing::warn!("{torn_tail}; cutting it off");
        }

        let recovery = Recovery {
            created,
            unclean: !replayed.state.closed,
            replayed_bytes: replayed.bytes,
            torn_tail: replayed.torn_tail.clone(),
            damage: replayed.damage.clone(),
        };
        let can_continue = !created && replayed.damage.is_empty();
        let log = Self::start(plan, lock, replayed, packer, can_continue, has_switched)?;
        if let Err(error) = log.give_up(&lost_keys) {
            let _ = log.close();
            return Err(error.outside_commit());
        }
        Ok((log, recovery))
    }

    /// Goes on in a new file, so that no later replay has to cross the damage. It has no keys,
    /// and needs none as long as it is given no events and no values.
    pub fn salvage(plan: &OpenPlan, Salvage { lock, replayed }: Salvage) -> Result<Arc<Self>> {
        let can_continue = replayed.damage.is_empty();
        let packer = Packer::new(&plan.dir, replayed.state.channel, Vec::new());
        Self::start(plan, lock, replayed, packer, can_continue, true)
    }

    fn start(
        plan: &OpenPlan,
        lock: DirLock,
        mut replayed: Replayed,
        packer: Packer,
        can_continue: bool,
        must_roll: bool,
    ) -> Result<Arc<Self>> {
        weed_out_strangers(&replayed)?;
        let dirs = data_dirs(&replayed, plan.settings.data_dirs.as_deref());
        let must_roll = must_roll || !can_continue || dirs != replayed.state.dirs;
        replayed.state.dirs = dirs;
        let log = Arc::new(Self::assemble(plan, lock, &replayed, packer.into())?);
        if must_roll && replayed.state.key.is_some() {
            // It may hold what was written before there was this key.
            log.with_space(Space::drop_spare)?;
        }

        let started = log.resume(&replayed, can_continue, must_roll).and_then(|()| {
            let may_have_lost_ids = !(replayed.state.closed && replayed.damage.is_empty());
            log.begin_epoch(&replayed.state, may_have_lost_ids || replayed.torn_tail.is_some())?;
            tolerate("restore the reserve", log.restore_reserve());
            tolerate("reclaim a file", log.reclaim());
            log.check_open()?;
            if plan.has_chores_thread { log.start_chores() } else { Ok(()) }
        });
        match started {
            Ok(()) => Ok(log),
            Err(Error::CommitUnknown { cause } | Error::ReopenNeeded { cause }) => {
                Err((*cause).clone())
            }
            Err(error) => Err(error),
        }
    }

    fn assemble(
        plan: &OpenPlan,
        lock: DirLock,
        replayed: &Replayed,
        packer: Arc<Packer>,
    ) -> Result<Self> {
        let Replayed { state, files, .. } = replayed;
        let (home, salt) = (&files.home, state.channel.salt());
        let in_use = state.dirs.iter().filter(|dir| !dir.retired).map(|dir| home.join(&dir.path));
        let in_use = [home.clone()].into_iter().chain(in_use).collect();
        let mut space = Space::new(files.clone(), &plan.settings, in_use, state);
        space.expect_snapshots(0);
        space.adopt_leftovers(home)?;

        let mut dir_locks = vec![lock];
        for DataDir { path, .. } in &state.dirs {
            let further = FurtherDir { disk: &*plan.disk, channel: state.channel, home, path };
            let dir = further.dir();
            dir_locks.push(further.lock(files.all().iter().any(|(_, file)| file.dir() == dir))?);
            space.adopt_leftovers(&dir)?;
        }

        let mut books = Books::new(state.clone(), state.position.at(replayed.confirmed));
        books.room.usage = space.usage();
        let epoch = Some(u32::from_le_bytes(random()?)).filter(|epoch| *epoch != state.epoch);
        Ok(Self {
            settings: plan.settings.clone(),
            channel: state.channel,
            origin: Origin::current(),
            files: files.clone(),
            packer: packer.clone(),
            opened_at: (state.next_id, state.position),
            group: GroupCommit::new(),
            chores: Chores::default(),
            dir_locks: Mutex::new(dir_locks),
            reader: Mutex::new(EventReader::new(Scanner::new(files.clone(), salt), packer)),
            checkpointer: Mutex::default(),
            lock: RwLock::new(()),
            writer: Mutex::new(Writer::new(
                replayed.next_file,
                epoch.unwrap_or(!state.epoch),
                salt,
            )),
            reclaiming: Mutex::new(()),
            space: Mutex::new(space),
            syncing: Mutex::new(()),
            head: Mutex::default(),
            books: Mutex::new(books),
            events_available: Condvar::new(),
            room_freed: Condvar::new(),
        })
    }

    /// Makes the disk hold what replay saw. After a kill or a failed sync, the page cache can show
    /// names and frames that a power cut would take away.
    fn resume(&self, replayed: &Replayed, can_continue: bool, must_roll: bool) -> Result<()> {
        let (disk, home, state) = (&self.files.disk, &self.files.home, &replayed.state);
        let mut writer = self.writer.lock();
        if let Some(file) = self.files.get(state.position.file) {
            let others = state.dirs.iter().map(|dir| home.join(&dir.path));
            for dir in others.chain([home.clone()]) {
                disk.sync_dir(&dir).at("sync", &dir)?;
            }
            let handle: Arc<dyn DiskFile> =
                disk.open(&file.path, OpenMode::Write).at("open", &file.path)?.into();
            // Opening it to write may have replaced a hard link with a copy.
            self.files.close_descriptor();
            self.books.lock().active = Some(Arc::clone(&handle));
            let tail = state.position.offset;
            if tail <= file.len {
                for part in self.files.readable(state.position.file, replayed.confirmed..tail) {
                    self.rewrite(&*handle, state.position.at(part.start), part.end)?;
                }
            }
            if can_continue {
                self.check_again(state.position.at(replayed.confirmed), tail)?;
            }
            // The repair of a file that has been cut short must not try to seal beyond its end.
            let has_seal_room =
                tail + SEAL_ROOM <= file.len || handle.allocate(tail + SEAL_ROOM).is_ok();
            if can_continue && has_seal_room {
                let start = replayed.frames_start;
                let allocated = file.len.max(tail + SEAL_ROOM);
                let (limit, landmarks) =
                    (self.limit_after(start), self.landmarks(state.position.file)?);
                writer.active =
                    Some(ActiveFile { handle, start, limit, allocated, written: tail, landmarks });
            }
        }
        if replayed.is_last_file_empty
            && let Some(predecessor) = state.predecessor.and_then(|at| self.files.get(at.file))
        {
            let handle =
                disk.open(&predecessor.path, OpenMode::Write).at("open", &predecessor.path)?;
            self.seal(&*handle, state, state.position.file)?;
        }
        if must_roll || writer.active.is_none() {
            self.roll(&mut writer, SEAL_ROOM * 2, Purpose::Anchor)?;
        }
        for DataDir { path, .. } in &state.dirs {
            let further = FurtherDir { disk: &**disk, channel: state.channel, home, path };
            // A full disk is no reason to stay shut.
            tolerate("mark a data directory", further.record_owner().at("write", &further.dir()));
        }
        directory::record_pid(&**disk, home, Some(std::process::id()));
        Ok(())
    }

    /// Dirties the bytes again: after a failed sync, the cache takes them for written.
    fn rewrite(&self, file: &dyn DiskFile, from: Position, to: u64) -> Result<()> {
        const CHUNK_LEN: u64 = 1 << 20;
        let mut buffer = vec![0; CHUNK_LEN.min(to - from.offset) as usize];
        for offset in (from.offset..to).step_by(CHUNK_LEN as usize) {
            let chunk = &mut buffer[..CHUNK_LEN.min(to - offset) as usize];
            let len = self.files.read(chunk, from.at(offset))?;
            let written = file.write_all_at(&mut [IoSlice::new(&chunk[..len])], offset);
            written.at("write", &self.files.path(from.file))?;
        }
        Ok(())
    }

    /// Pages that a failed sync left clean can be evicted between the replay and the rewrite, which
    /// has then written older bytes. Now that they are dirty, what is read is what will be synced.
    fn check_again(&self, from: Position, tail: u64) -> Result<()> {
        let mut scanner = Scanner::new(self.files.clone(), self.channel.salt());
        // An offset that was read from the disk is not trusted to be that of a frame.
        let mut at = scanner.next_header(from, tail)?.map_or(from.at(tail), |first| first.position);
        while at.offset < tail {
            match scanner.frame(at, tail)? {
                Some(frame) if scanner.events(&frame.header, tail)?.1 => at = frame.header.end(),
                _ => {
                    let cause =
                        io::Error::other("its end changed meanwhile; open the channel again");
                    return Err(Error::io("recover", self.files.path(at.file), cause));
                }
            }
        }
        Ok(())
    }

    fn begin_epoch(&self, state: &State, skip_ids: bool) -> Result<()> {
        let skip = if skip_ids { ID_SKIP } else { 0 };
        let open = Verdict::Open { previous_epoch: state.epoch, next_id: state.next_id, skip };
        self.append(Request::new(open, Vec::new(), true)).map(drop)
    }

    /// Wakes every waiter, makes everything durable and frees the directory.
    pub fn close(&self) -> Result<()> {
        self.books.lock().is_being_replaced = false;
        self.shut_down()
    }

    /// As `close`, except that a failed log goes on telling callers to reopen. They come back to a
    /// working channel, where `Closed` would have made them give up.
    pub fn close_to_reopen(&self) -> Result<()> {
        let mut books = self.books.lock();
        books.is_being_replaced |= books.phase == Phase::Open;
        drop(books);
        self.shut_down()
    }

    fn shut_down(&self) -> Result<()> {
        let mut dir_locks = self.dir_locks.lock();
        if dir_locks.is_empty() {
            return Ok(());
        }
        self.books.lock().phase = Phase::Closing;
        self.wake_everyone();
        self.chores.stop();
        self.group.stop();
        // A group that had started before the phase changed finishes first.
        drop(self.lock.write());
        let finished = self.finish();

        // Passing through every lock that I/O runs under leaves none running.
        let mut checkpointer = self.checkpointer.lock();
        let _no_append = self.lock.write();
        self.writer.lock().active = None;
        let _no_chore = (self.reclaiming.lock(), self.space.lock(), self.syncing.lock());
        let mut books = self.books.lock();
        (books.phase, books.active) = (Phase::Closed, None);
        drop(books);
        *checkpointer = Default::default();
        self.files.close_descriptor();
        directory::record_pid(&*self.files.disk, &self.files.home, None);
        dir_locks.clear();
        finished
    }

    fn finish(&self) -> Result<()> {
        self.sync()?;
        tolerate("give space back", self.give_space_back(None));
        let mut close = [Request::new(Verdict::Close { next_id: 0 }, Vec::new(), true)];
        self.write_group(&mut close);
        // Everything is durable already. Without this record the next open only skips some ids.
        tolerate("record the close", close[0].outcome().map(drop));
        tolerate("reclaim a file", self.reclaim());
        if self.settings.compression != Compression::None {
            tolerate("trim the last file", self.trim_active());
        }
        tolerate("write a checkpoint", self.checkpoint());
        self.books.lock().check_writable()
    }
}

/// A key file may be a pipe, so an open that finds the directory in use leaves it unread for the
/// next try. One that is unfit must not leave a new directory behind.
fn lock_and_load_keys(plan: &OpenPlan) -> Result<(DirLock, Vec<Key>)> {
    let lock = || directory::lock(&*plan.disk, &plan.dir, LockMode::Exclusive);
    match lock() {
        Err(Error::NotAChannel { .. }) if plan.may_create => {
            let keys = keys::load(plan)?;
            directory::create(&*plan.disk, &plan.dir)?;
            Ok((lock()?, keys))
        }
        locked => Ok((locked?, keys::load(plan)?)),
    }
}

/// The state of a channel that is about to be created in `dir`.
fn blank_slate(disk: &Arc<dyn Disk>, dir: &Path) -> Result<Replayed> {
    directory::sync_ancestors(&**disk, dir)?;
    Ok(Replayed {
        state: State::new(random_channel_id()?),
        files: Arc::new(DataFiles::new(disk.clone(), dir)),
        frames_start: 0,
        confirmed: 0,
        is_last_file_empty: false,
        bytes: 0,
        torn_tail: None,
        damage: Vec::new(),
        next_file: 1,
    })
}

/// The further directories from now on: those configured, and others while they still hold files.
fn data_dirs(
    Replayed { state, files, damage, .. }: &Replayed,
    configured: Option<&[PathBuf]>,
) -> Vec<DataDir> {
    let resolve = |path: &Path| files.home.join(path);
    let remembered =
        || state.dirs.iter().filter(|dir| !damage.iter().any(|d| d.file == resolve(&dir.path)));
    let in_use: Vec<&PathBuf> = match configured {
        Some(paths) => paths.iter().collect(),
        None => remembered().filter(|dir| !dir.retired).map(|dir| &dir.path).collect(),
    };
    let all_files = files.all();
    let holds_files =
        |dir: &&DataDir| all_files.iter().any(|(_, file)| file.dir() == resolve(&dir.path));
    let retired = remembered().filter(holds_files).map(|dir| (&dir.path, true));
    let mut dirs: Vec<DataDir> = Vec::new();
    for (path, retired) in in_use.into_iter().map(|path| (path, false)).chain(retired) {
        let is_home = resolve(path) == files.home || *path == files.home;
        if !is_home && !dirs.iter().any(|dir| resolve(&dir.path) == resolve(path)) {
            dirs.push(DataDir { path: path.clone(), retired });
        }
    }
    dirs
}
