//! One input of `put`: a file, or standard input.

use std::fmt;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, Mode, OFlags};

use crate::failure::{Failure, Result};

pub struct Source {
    /// `None` for standard input.
    path: Option<PathBuf>,
    len: Option<u64>,
}

impl Source {
    /// Checks that every argument can be read. None stays open, so there may be any number.
    pub fn check_all(arguments: &[PathBuf]) -> Result<Vec<Self>> {
        if arguments.is_empty() {
            return Ok(vec![Self::check(Path::new("-"))?]);
        }
        arguments.iter().map(|argument| Self::check(argument)).collect()
    }

    fn check(argument: &Path) -> Result<Self> {
        let path = (argument != Path::new("-")).then(|| argument.to_owned());
        let source = Self { path, len: None };
        match source.readable_metadata() {
            Ok(metadata) => {
                Ok(Self { len: metadata.is_file().then_some(metadata.len()), ..source })
            }
            Err(cause) => Err(Failure::bad_input(format_args!("cannot read {source}: {cause}"))
                .leaving("Nothing was stored")),
        }
    }

    fn readable_metadata(&self) -> io::Result<Metadata> {
        let metadata = match &self.path {
            // Opening a named pipe just to try it would end its writer.
            Some(path) => {
                rustix::fs::access(path, Access::READ_OK)?;
                fs::metadata(path)?
            }
            None => standard_input()?.metadata()?,
        };
        if metadata.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { Ok(metadata) }
    }

    /// The length of a regular file. A stream has none.
    pub fn len(&self) -> Option<u64> {
        self.len
    }

    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub fn is_standard_input(&self) -> bool {
        self.path.is_none()
    }

    pub fn open(&self) -> Result<File> {
        // A blocking open of a named pipe would wait for a writer, deaf to signals.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened = match &self.path {
            Some(path) => {
                rustix::fs::open(path, flags, Mode::empty()).map(File::from).map_err(Into::into)
            }
            None => standard_input(),
        };
        opened.map_err(|cause| Failure::io("open", "the input", cause))
    }
}

/// Without the standard library's buffer, which would hide bytes from `poll`.
fn standard_input() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => path.display().fmt(f),
            None => f.write_str("standard input"),
        }
    }
}
