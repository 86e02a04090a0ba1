//! The operating system's file system. Every system-specific call of the library is here.

use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::UNIX_EPOCH;

use super::{DirEntry, DirLock, Disk, DiskFile, LockMode, OpenMode};

/// The operating system's file system.
#[derive(Debug, Clone, Copy, Default)]
pub struct RealDisk;

impl Disk for RealDisk {
    fn resolve(&self, path: &Path) -> PathBuf {
        std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
    }

    // Inode numbers are reused at once, so the time of birth counts too, where there is one.
    fn identify(&self, dir: &Path) -> io::Result<Vec<u8>> {
        let metadata = fs::metadata(dir)?;
        let born = metadata.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
        Ok(format!("{}-{}", metadata.ino(), born.unwrap_or_default().as_nanos()).into_bytes())
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let len = match fs::metadata(entry.path()) {
                Ok(metadata) if metadata.is_dir() => 0,
                Ok(metadata) => metadata.len(),
                // A running channel renames and removes files under a reader's feet.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => return Err(error),
            };
            entries.push(DirEntry { name: entry.file_name(), len });
        }
        Ok(entries)
    }

    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>> {
        let file = File::options()
            .read(true)
            .write(mode != OpenMode::Read)
            .create(mode == OpenMode::Create)
            .open(path)?;
        Ok(Box::new(RealFile { file, uncached: OnceLock::new() }))
    }

    #[expect(unsafe_code)]
    fn map(&self, path: &Path) -> io::Result<Box<dyn AsRef<[u8]>>> {
        let file = File::open(path)?;
        // SAFETY: the map is read-only, and the one caller holds the directory's exclusive lock and
        // drops the map before it writes, so nothing changes or shortens the file meanwhile.
        let map = unsafe { memmap2::Mmap::map(&file)? };
        // A sector that cannot be read is an error here, and would be SIGBUS on first touch.
        #[cfg(target_os = "linux")]
        map.advise(memmap2::Advice::PopulateRead)?;
        Ok(Box::new(map))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }

    fn free_space(&self, dir: &Path) -> io::Result<u64> {
        fs2::available_space(dir)
    }

    // Locking the directory itself needs no free inode, works on a read-only disk, and leaves no
    // lock file that someone could delete to let a second writer in.
    fn lock(&self, dir: &Path, mode: LockMode) -> io::Result<DirLock> {
        let handle = File::open(dir)?;
        match mode {
            LockMode::Exclusive => fs2::FileExt::try_lock_exclusive(&handle)?,
            LockMode::Shared => fs2::FileExt::try_lock_shared(&handle)?,
        }
        Ok(Box::new(Flock(handle)))
    }
}

struct Flock(File);

impl Drop for Flock {
    fn drop(&mut self) {
        // Closing alone would leave the lock with a child that is between fork and exec.
        let _ = fs2::FileExt::unlock(&self.0);
    }
}

struct RealFile {
    file: File,
    /// The same file opened with `O_DIRECT`, once that has been wanted, if it is to be had.
    uncached: OnceLock<Option<File>>,
}

impl RealFile {
    /// By descriptor, because the file has been renamed since it was opened.
    #[cfg(target_os = "linux")]
    fn open_uncached(&self) -> Option<File> {
        use rustix::fs::{Mode, OFlags};
        let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.file));
        let flags = OFlags::WRONLY | OFlags::DIRECT | OFlags::CLOEXEC;
        let opened = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
        let identity = |file: &File| file.metadata().map(|it| (it.dev(), it.ino())).ok();
        (identity(&opened)? == identity(&self.file)?).then_some(opened)
    }

    #[cfg(not(target_os = "linux"))]
    fn open_uncached(&self) -> Option<File> {
        None
    }
}

impl DiskFile for RealFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_at(buffer, offset)
    }

    fn write_at(&self, parts: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        match parts {
            [only] => self.file.write_at(only, offset),
            _ => Ok(rustix::io::pwritev(&self.file, parts, offset)?),
        }
    }

    fn write_uncached(&self, pages: &[u8], offset: u64) -> io::Result<usize> {
        let uncached = self.uncached.get_or_init(|| self.open_uncached()).as_ref();
        match uncached.map(|file| file.write_at(pages, offset)) {
            // The device wants a coarser alignment.
            Some(Err(error)) if error.kind() == io::ErrorKind::InvalidInput => {}
            Some(written) => return written,
            None => {}
        }
        self.file.write_at(pages, offset)
    }

    // The standard library makes this `fdatasync` on Linux and `F_FULLFSYNC` on macOS.
    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        let current = self.len()?;
        if len <= current {
            return Ok(());
        }
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{FallocateFlags, fallocate};
            let grow = || fallocate(&self.file, FallocateFlags::empty(), current, len - current);
            match rustix::io::retry_on_intr(grow) {
                Err(rustix::io::Errno::OPNOTSUPP | rustix::io::Errno::NOSYS) => {}
                result => return Ok(result?),
            }
        }
        static ZEROS: [u8; 64 << 10] = [0; 64 << 10];
        (current..len).step_by(ZEROS.len()).try_for_each(|offset| {
            let count = (len - offset).min(ZEROS.len() as u64);
            self.file.write_all_at(&ZEROS[..count as usize], offset)
        })
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }
}
