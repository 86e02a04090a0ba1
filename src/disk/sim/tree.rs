//! The names on a simulated disk, the files behind them, and what a power cut leaves of both.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;

use super::Loss;
use super::content::{Content, space_for};

pub(super) type Inode = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Node {
    Dir,
    File(Inode),
}

/// A create (no `from`), a removal (no `to`) or a rename.
#[derive(Clone)]
struct Move {
    node: Node,
    from: Option<OsString>,
    to: Option<OsString>,
}

impl Move {
    fn apply(&self, entries: &mut BTreeMap<OsString, Node>) {
        if let Some(from) = &self.from {
            entries.remove(from);
        }
        if let Some(to) = &self.to {
            entries.insert(to.clone(), self.node);
        }
    }
}

#[derive(Clone, Default)]
struct Dir {
    cached: BTreeMap<OsString, Node>,
    durable: BTreeMap<OsString, Node>,
    unsynced: Vec<Move>,
}

impl Dir {
    /// Loses the cache, and keeps the unsynced moves that `lands` picks. Once a move is lost, so is
    /// every later one that shares a name with it, which is why no file ends up with two names.
    fn cut(&mut self, mut lands: impl FnMut(Node) -> bool) {
        let mut stuck = BTreeSet::new();
        for change in self.unsynced.drain(..) {
            let names = || change.from.iter().chain(&change.to);
            if names().any(|name| stuck.contains(name)) || !lands(change.node) {
                stuck.extend(names().cloned());
            } else {
                change.apply(&mut self.durable);
            }
        }
        self.cached = self.durable.clone();
    }
}

/// A whole file system. A clone shares every directory and file until one side changes it.
#[derive(Clone)]
pub(super) struct Tree {
    /// Directories are never renamed or removed, so a path identifies one.
    dirs: BTreeMap<PathBuf, Arc<Dir>>,
    files: BTreeMap<Inode, Arc<Content>>,
    next_inode: Inode,
}

/// The absolute path without `.` and `..`. The working directory is the root.
pub(super) fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => _ = normal.pop(),
            _ => {}
        }
    }
    normal
}

fn split(path: &Path) -> (PathBuf, OsString) {
    let mut dir = normal(path);
    let name = dir.file_name().unwrap_or_default().to_owned();
    dir.pop();
    (dir, name)
}

impl Tree {
    pub fn new() -> Self {
        let dirs = BTreeMap::from([("/".into(), Arc::default())]);
        Self { dirs, files: BTreeMap::new(), next_inode: 0 }
    }

    pub fn lookup(&self, path: &Path) -> io::Result<Node> {
        let (dir, name) = split(path);
        if name.is_empty() {
            return Ok(Node::Dir);
        }
        self.entries(&dir)?.get(&name).copied().ok_or(ErrorKind::NotFound.into())
    }

    pub fn inode(&self, path: &Path) -> io::Result<Inode> {
        match self.lookup(path)? {
            Node::File(inode) => Ok(inode),
            Node::Dir => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub fn entries(&self, dir: &Path) -> io::Result<&BTreeMap<OsString, Node>> {
        match self.dirs.get(&normal(dir)) {
            Some(dir) => Ok(&dir.cached),
            None => self.lookup(dir).and(Err(ErrorKind::NotADirectory.into())),
        }
    }

    /// Every file that has a name, in the order of their paths.
    pub fn named_files(&self) -> impl Iterator<Item = (&Path, &OsString, Inode)> {
        self.dirs.iter().flat_map(|(path, dir)| {
            dir.cached.iter().filter_map(move |(name, node)| match node {
                Node::File(inode) => Some((path.as_path(), name, *inode)),
                Node::Dir => None,
            })
        })
    }

    pub fn content(&self, inode: Inode) -> &Content {
        &self.files[&inode]
    }

    pub fn content_mut(&mut self, inode: Inode) -> &mut Content {
        Arc::make_mut(self.files.entry(inode).or_default())
    }

    /// The space taken by the files that have a name or are `open`.
    pub fn space_used(&self, open: &[Inode]) -> u64 {
        let mut live: Vec<_> = self.named_files().map(|(.., inode)| inode).collect();
        live.extend(open);
        live.sort_unstable();
        live.dedup();
        live.into_iter().map(|inode| space_for(self.content(inode).len())).sum()
    }

    fn change(&mut self, dir: &Path, change: Move) -> io::Result<()> {
        self.entries(dir)?;
        let dir = Arc::make_mut(self.dirs.entry(dir.to_owned()).or_default());
        change.apply(&mut dir.cached);
        dir.unsynced.push(change);
        Ok(())
    }

    fn link(&mut self, path: &Path, node: Node) -> io::Result<()> {
        if self.lookup(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let (dir, name) = split(path);
        self.change(&dir, Move { node, from: None, to: Some(name) })
    }

    pub fn create_dir(&mut self, path: &Path) -> io::Result<()> {
        self.link(path, Node::Dir)?;
        self.dirs.insert(normal(path), Arc::default());
        Ok(())
    }

    pub fn create_file(&mut self, path: &Path) -> io::Result<Inode> {
        let inode = self.next_inode;
        self.link(path, Node::File(inode))?;
        self.files.insert(inode, Arc::default());
        self.next_inode += 1;
        Ok(inode)
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let node = Node::File(self.inode(from)?);
        if self.lookup(to).is_ok() {
            self.inode(to)?;
        }
        let ((dir, from), (to_dir, to)) = (split(from), split(to));
        if dir != to_dir {
            return Err(ErrorKind::CrossesDevices.into());
        }
        self.change(&dir, Move { node, from: Some(from), to: Some(to) })
    }

    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        let node = Node::File(self.inode(path)?);
        let (dir, name) = split(path);
        self.change(&dir, Move { node, from: Some(name), to: None })
    }

    pub fn sync_dir(&mut self, dir: &Path) -> io::Result<()> {
        self.entries(dir)?;
        Arc::make_mut(self.dirs.entry(normal(dir)).or_default()).cut(|_| true);
        Ok(())
    }

    /// Frees the files that are not `open`, and that no power cut could give a name again.
    pub fn collect_garbage(&mut self, open: &[Inode]) {
        let mut reachable = BTreeSet::from_iter(open.iter().copied());
        for dir in self.dirs.values() {
            let nodes = dir.durable.values().chain(dir.unsynced.iter().map(|change| &change.node));
            reachable.extend(nodes.filter_map(|node| match node {
                Node::File(inode) => Some(*inode),
                Node::Dir => None,
            }));
        }
        self.files.retain(|inode, _| reachable.contains(inode));
    }

    pub fn cut_power(&mut self, loss: &Loss, rng: &mut Rng) {
        let singled_out = match loss {
            Loss::AllBut(path) | Loss::Only(path) => self.lookup(path).ok(),
            Loss::Random | Loss::All => None,
        };
        // `None` leaves it to chance.
        let survives = |node| match loss {
            Loss::Random => None,
            Loss::All => Some(false),
            Loss::AllBut(_) => Some(Some(node) == singled_out),
            Loss::Only(_) => Some(Some(node) != singled_out),
        };

        // Parents sort before their children, so a lost directory takes its whole subtree along.
        for (path, mut dir) in std::mem::take(&mut self.dirs) {
            if !dir.unsynced.is_empty() {
                let odds = rng.u8(1..4);
                Arc::make_mut(&mut dir)
                    .cut(|node| survives(node).unwrap_or_else(|| rng.u8(0..4) < odds));
            }
            if self.lookup(&path).is_ok_and(|node| node == Node::Dir) {
                self.dirs.insert(path, dir);
            }
        }
        self.collect_garbage(&[]);

        for (inode, content) in self.files.iter_mut().filter(|(_, file)| !file.is_durable()) {
            let content = Arc::make_mut(content);
            match survives(Node::File(*inode)) {
                Some(true) => content.sync(),
                Some(false) => {}
                None => content.write_back_some(rng),
            }
            content.revert();
        }
    }
}
