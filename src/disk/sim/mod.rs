//! A disk in memory that fails in the ways real ones do, repeatably.

mod content;
mod fault;
mod handles;
mod machine;
mod tree;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use content::SECTOR;
pub use fault::{Fault, Loss, Op};
pub use machine::Counters;
use machine::{Hardware, Machine, RecordedStep};
use tree::Tree;

/// A simulated disk, for testing what a program does after a crash or an I/O error.
///
/// It starts as an empty root directory, and relative paths start there too. A clone is another
/// handle on the same disk. The same seed and the same calls give the same outcome.
///
/// A [power cut](Self::power_cut) keeps what was synced. Of the rest:
///
/// - Each 512-byte sector holds any version of itself since the file's last sync, or is torn between
///   two. Bytes that no write covered never change.
/// - A file has any length that it has had since its last sync.
/// - Any creates, renames and removals are forgotten. A rename is atomic, and the changes to one
///   name or one file keep their order.
///
/// ```
/// use file_channel::testing::{Disk, Loss, OpenMode, SimDisk};
///
/// let disk = SimDisk::new(7);
/// disk.open("/never-synced".as_ref(), OpenMode::Create)?;
/// let disk = disk.power_cut_losing(Loss::All);
/// assert!(disk.files().is_empty());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Machine>>);

/// One change to a disk, from [`SimDisk::recorded_steps`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Step {
    /// What was done.
    pub op: Op,
    /// The name that the file was opened by or renamed to, or the directory.
    pub path: PathBuf,
    /// A [fork](SimDisk::fork) of the disk just afterwards.
    pub disk: SimDisk,
    /// How many [acknowledgements](SimDisk::acknowledge) came before the next step. A crash of
    /// `disk` must keep all that they promised.
    pub acknowledged: u64,
}

impl SimDisk {
    /// An empty disk of 1 TiB.
    pub fn new(seed: u64) -> Self {
        Self::from_machine(Machine::new(Tree::new(), Hardware::default(), Rng::with_seed(seed)))
    }

    fn from_machine(machine: Machine) -> Self {
        Self(Arc::new(Mutex::new(machine)))
    }

    fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock()
    }

    /// An independent copy, unsynced changes included, that copies no file's bytes.
    ///
    /// It has the same settings, but no open file, lock, fault or recording. Each fork has its own
    /// random numbers, so cutting the power of several gives several outcomes.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self::from_machine(self.machine().fork())
    }

    /// Kills every process that uses the disk, and gives the disk as the next process finds it.
    ///
    /// Nothing is lost and nothing becomes durable. Locks are released, and I/O fails from now on
    /// through this handle, its clones and the files that they opened.
    #[must_use = "only the returned handle works"]
    pub fn kill(&self) -> Self {
        let mut machine = self.machine();
        machine.halted = true;
        Self::from_machine(machine.fork())
    }

    /// As [`kill`](Self::kill), and a random part of what was not synced is lost.
    #[must_use = "only the returned handle works"]
    pub fn power_cut(&self) -> Self {
        self.power_cut_losing(Loss::Random)
    }

    /// As [`power_cut`](Self::power_cut), with a chosen outcome.
    #[must_use = "only the returned handle works"]
    pub fn power_cut_losing(&self, loss: Loss) -> Self {
        let restarted = self.kill();
        {
            let machine = &mut *restarted.machine();
            machine.tree.cut_power(&loss, &mut machine.rng);
        }
        restarted
    }

    /// Starts to keep a fork of the disk after each step, for a test to crash every one of them.
    pub fn record_steps(&self) {
        self.machine().recording.get_or_insert_default();
    }

    /// Hands over the steps recorded since the last call, oldest first. Recording goes on.
    pub fn recorded_steps(&self) -> Vec<Step> {
        let steps = self.machine().recording.as_mut().map(std::mem::take).unwrap_or_default();
        let step = |RecordedStep { op, path, machine, acknowledged }| Step {
            op,
            path,
            disk: Self::from_machine(machine),
            acknowledged,
        };
        steps.into_iter().map(step).collect()
    }

    /// Marks the moment at which the program tells someone that their data is safe. It is no step
    /// itself, and is counted in [`Step::acknowledged`] from the last recorded step on.
    ///
    /// ```
    /// use file_channel::testing::{Disk, SimDisk};
    ///
    /// let disk = SimDisk::new(1);
    /// disk.record_steps();
    /// disk.create_dir("/a".as_ref())?;
    /// disk.sync_dir("/".as_ref())?;
    /// disk.acknowledge();
    /// disk.create_dir("/b".as_ref())?;
    /// assert!(disk.recorded_steps().iter().map(|step| step.acknowledged).eq([0, 1, 1]));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn acknowledge(&self) {
        self.machine().acknowledge();
    }

    /// Arms a fault in place of any that has not struck yet. `None` only disarms.
    pub fn inject(&self, fault: impl Into<Option<Fault>>) {
        self.machine().fault = fault.into();
    }

    /// Lets `after` reads of files pass, and then fails `count` of them with `EIO`, like a disk that
    /// is out of reach for a moment.
    pub fn fail_reads(&self, after: u64, count: u64) {
        self.machine().failing_reads = after..after.saturating_add(count);
    }

    /// Makes every read fail with `EIO` that touches a 512-byte sector with any of these `bytes`.
    ///
    /// The sectors stay so through writes, renames, forks and crashes, until they are
    /// [made readable](Self::make_readable).
    pub fn make_unreadable(&self, path: impl AsRef<Path>, bytes: Range<u64>) -> io::Result<()> {
        let mut machine = self.machine();
        let inode = machine.tree.inode(path.as_ref())?;
        let end = bytes.end.div_ceil(SECTOR).saturating_mul(SECTOR);
        machine.unreadable.push((inode, bytes.start / SECTOR * SECTOR..end));
        Ok(())
    }

    /// Makes every sector readable again, with the bytes that were last written to it.
    pub fn make_readable(&self) {
        self.machine().unreadable.clear();
    }

    /// Sets the size of the disk, which may be less than is in use.
    ///
    /// Overwriting never needs space. So a size of 0 acts as a neighbour that has filled the disk
    /// and takes every byte that is freed.
    pub fn set_space(&self, bytes: u64) {
        self.machine().hardware.space = bytes;
    }

    /// Refuses every change, or allows them again.
    pub fn set_read_only(&self, read_only: bool) {
        self.machine().hardware.read_only = read_only;
    }

    /// Makes about half of all reads and writes stop short.
    pub fn set_short_io(&self, short: bool) {
        self.machine().hardware.short_io = short;
    }

    /// Makes each sync take this long, so that concurrent commits gather in groups.
    pub fn set_sync_time(&self, time: Duration) {
        self.machine().hardware.sync_time = time;
    }

    /// Makes syncs of files succeed and do nothing. A sound crash test must then fail.
    pub fn ignore_file_syncs(&self) {
        self.machine().hardware.ignores_file_syncs = true;
    }

    /// Makes syncs of directories succeed and do nothing. A sound crash test must then fail.
    pub fn ignore_dir_syncs(&self) {
        self.machine().hardware.ignores_dir_syncs = true;
    }

    /// What the disk has done.
    pub fn counters(&self) -> Counters {
        self.machine().counters
    }

    /// The bytes in use, in blocks of 4 KiB. A removed file counts until it is closed.
    pub fn space_used(&self) -> u64 {
        self.machine().space_used()
    }
}

/// Direct access, for setting a test up and looking at the result. It is not counted, meets no fault
/// or limit, and makes the file and the directories that it changes durable at once.
impl SimDisk {
    /// The path of every file, sorted by directory and name.
    pub fn files(&self) -> Vec<PathBuf> {
        self.machine().tree.named_files().map(|(dir, name, _)| dir.join(name)).collect()
    }

    /// A file's content.
    pub fn read_file(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let tree = &self.machine().tree;
        Ok(tree.content(tree.inode(path.as_ref())?).to_vec())
    }

    /// Replaces a file's content, creating it and its directories if need be.
    pub fn write_file(&self, path: impl AsRef<Path>, bytes: &[u8]) -> io::Result<()> {
        let path = tree::normal(path.as_ref());
        let tree = &mut self.machine().tree;
        let dirs: Vec<_> = path.ancestors().skip(1).collect();
        for dir in dirs.iter().rev() {
            if tree.lookup(dir).is_err() {
                tree.create_dir(dir)?;
            }
        }
        let inode = tree.inode(&path).or_else(|_| tree.create_file(&path))?;
        let content = tree.content_mut(inode);
        content.resize(0);
        content.write(bytes, 0);
        content.sync();
        dirs.into_iter().try_for_each(|dir| tree.sync_dir(dir))
    }

    /// Changes each bit of `mask` in the byte at `offset` of a file.
    pub fn flip_bits(&self, path: impl AsRef<Path>, offset: u64, mask: u8) -> io::Result<()> {
        let tree = &mut self.machine().tree;
        let content = tree.content_mut(tree.inode(path.as_ref())?);
        let mut byte = [0];
        if content.read(&mut byte, offset) == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        content.write(&[byte[0] ^ mask], offset);
        content.sync();
        Ok(())
    }

    /// Removes a file.
    pub fn delete_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let tree = &mut self.machine().tree;
        tree.remove(path.as_ref())?;
        tree.sync_dir(&path.as_ref().join(".."))
    }
}

impl fmt::Debug for SimDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimDisk").finish_non_exhaustive()
    }
}
