//! The [`Disk`] interface of a simulated disk, with its open files and locks.

use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};

use super::tree::{Inode, Node, normal};
use super::{Op, SimDisk};
use crate::disk::{DirEntry, DirLock, Disk, DiskFile, LockMode, OpenMode};

impl SimDisk {
    /// Spends the time of a sync with the disk unlocked, so that other threads go on meanwhile.
    fn await_sync(&self) {
        let time = self.machine().hardware.sync_time;
        std::thread::sleep(time);
    }
}

impl Disk for SimDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let mut machine = self.machine();
        // Even a read-only disk says that the name is taken before it says anything else.
        if machine.tree.lookup(dir).is_ok() {
            return machine.begin(Op::Read).and(Err(ErrorKind::AlreadyExists.into()));
        }
        machine.step(Op::Create, dir, |machine| {
            machine.check_room_for_name(dir)?;
            machine.tree.create_dir(dir)
        })
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let mut machine = self.machine();
        machine.begin(Op::Read)?;
        let entries = machine.tree.entries(dir)?.iter().map(|(name, node)| {
            let len = match node {
                Node::File(inode) => machine.tree.content(*inode).len(),
                Node::Dir => 0,
            };
            DirEntry { name: name.clone(), len }
        });
        let mut entries: Vec<_> = entries.collect();
        machine.rng.shuffle(&mut entries);
        Ok(entries)
    }

    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>> {
        let mut machine = self.machine();
        let writable = mode != OpenMode::Read;
        let inode = if mode == OpenMode::Create && machine.tree.lookup(path).is_err() {
            machine.step(Op::Create, path, |machine| {
                machine.check_room_for_name(path)?;
                machine.tree.create_file(path)
            })?
        } else {
            machine.begin(Op::Read)?;
            machine.tree.inode(path)?
        };
        if writable && machine.hardware.read_only {
            return Err(ErrorKind::ReadOnlyFilesystem.into());
        }
        machine.open.push(inode);
        Ok(Box::new(SimFile { disk: self.clone(), inode, path: path.to_owned(), writable }))
    }

    fn map(&self, path: &Path) -> io::Result<Box<dyn AsRef<[u8]>>> {
        let mut machine = self.machine();
        machine.begin(Op::Read)?;
        let inode = machine.tree.inode(path)?;
        let bytes = machine.tree.content(inode).to_vec();
        machine.check_readable(inode, 0..bytes.len() as u64)?;
        machine.counters.bytes_read += bytes.len() as u64;
        Ok(Box::new(bytes))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.machine().step(Op::Rename, to, |machine| machine.tree.rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.machine().step(Op::Remove, path, |machine| machine.tree.remove(path))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.await_sync();
        self.machine().step(Op::SyncDir, dir, |machine| {
            if !machine.hardware.ignores_dir_syncs {
                machine.tree.sync_dir(dir)?;
                machine.tree.collect_garbage(&machine.open);
            }
            Ok(())
        })
    }

    fn free_space(&self, dir: &Path) -> io::Result<u64> {
        let mut machine = self.machine();
        machine.begin(Op::Read)?;
        machine.tree.lookup(dir)?;
        Ok(machine.free_space())
    }

    fn lock(&self, dir: &Path, mode: LockMode) -> io::Result<DirLock> {
        let mut machine = self.machine();
        machine.begin(Op::Read)?;
        machine.tree.lookup(dir)?;
        let dir = normal(dir);
        let mut held = machine.locks.iter().filter(|(locked, _)| *locked == dir);
        if held.any(|(_, held)| [*held, mode].contains(&LockMode::Exclusive)) {
            return Err(ErrorKind::WouldBlock.into());
        }
        machine.locks.push((dir.clone(), mode));
        Ok(Box::new(SimLock { disk: self.clone(), dir }))
    }
}

fn remove_one<T>(items: &mut Vec<T>, matches: impl FnMut(&T) -> bool) {
    if let Some(index) = items.iter().position(matches) {
        items.swap_remove(index);
    }
}

struct SimLock {
    disk: SimDisk,
    dir: PathBuf,
}

impl Drop for SimLock {
    fn drop(&mut self) {
        remove_one(&mut self.disk.machine().locks, |(dir, _)| *dir == self.dir);
    }
}

struct SimFile {
    disk: SimDisk,
    inode: Inode,
    /// The name that it was opened by.
    path: PathBuf,
    writable: bool,
}

impl SimFile {
    fn check_writable(&self) -> io::Result<()> {
        if self.writable { Ok(()) } else { Err(io::Error::other("the file is open to read only")) }
    }
}

impl DiskFile for SimFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.disk.machine().read(self.inode, buffer, offset)
    }

    fn write_at(&self, parts: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        self.check_writable()?;
        self.disk.machine().write(self.inode, &self.path, parts, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.await_sync();
        self.disk.machine().sync(self.inode, &self.path)
    }

    fn len(&self) -> io::Result<u64> {
        let mut machine = self.disk.machine();
        machine.begin(Op::Read)?;
        Ok(machine.tree.content(self.inode).len())
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.check_writable()?;
        let mut machine = self.disk.machine();
        machine.step(Op::Allocate, &self.path, |machine| machine.allocate(self.inode, len))
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.check_writable()?;
        self.disk.machine().step(Op::Truncate, &self.path, |machine| {
            let content = machine.tree.content_mut(self.inode);
            if len > content.len() {
                return Err(ErrorKind::InvalidInput.into());
            }
            content.resize(len);
            Ok(())
        })
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        remove_one(&mut self.disk.machine().open, |inode| *inode == self.inode);
    }
}
