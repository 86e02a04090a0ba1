//! What a random workload is made of. Any action can follow any other, so a list of them shrinks.

use std::io::ErrorKind;
use std::time::Duration;

use fastrand::Rng;
use file_channel::testing::{Fault, Op};
use file_channel::{Bytes, Compression, FileChannel, FileOptions, SyncPolicy};

/// Threads that put. As many again take.
pub const PUTTERS: usize = 2;

const KEY_FILES: [&str; 2] = [
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/keys/a-then-b"),
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/keys/b-then-a"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    Plain,
    Lz4,
    Encrypted,
    /// Each run has its own compression, and its own key or none.
    Switching,
}

impl Packing {
    /// The options for one run.
    pub fn apply(self, options: &FileOptions, rng: &mut Rng) -> FileOptions {
        let options = options.clone();
        match self {
            Self::Plain => options,
            Self::Lz4 => options.compression(Compression::Lz4),
            Self::Encrypted => options.key_file(KEY_FILES[0]),
            Self::Switching => {
                let codecs = [Compression::None, Compression::Lz4, Compression::Zstd];
                let codec = codecs[rng.usize(..if cfg!(feature = "zstd") { 3 } else { 2 })];
                options
                    .compression(codec)
                    .key_file(KEY_FILES[rng.usize(..2)])
                    .encrypt(rng.u8(..3) > 0)
            }
        }
    }
}

/// The features that a workload uses beyond puts, takes, cursors, checkpoints and restarts.
#[derive(Debug, Clone, Copy)]
pub struct Mix {
    pub prepares: bool,
    pub data_dirs: bool,
    pub tight_space: bool,
    pub faults: bool,
    pub interval: bool,
    pub packing: Packing,
}

impl Mix {
    pub const PLAIN: Self = Self {
        prepares: false,
        data_dirs: false,
        tight_space: false,
        faults: false,
        interval: false,
        packing: Packing::Plain,
    };

    pub fn random(rng: &mut Rng) -> Self {
        let [prepares, data_dirs, tight_space, faults, interval] = [(); 5].map(|()| rng.bool());
        let others = [Packing::Lz4, Packing::Encrypted, Packing::Switching];
        let packing = if rng.bool() { Packing::Plain } else { others[rng.usize(..3)] };
        Self { prepares, data_dirs, tight_space, faults, interval, packing }
    }

    /// Settings with files so small that most runs rotate, stream, recycle and reclaim.
    pub fn options(self, rng: &mut Rng) -> FileOptions {
        let mut options = FileChannel::options()
            .max_file_size(if rng.u8(0..4) > 0 { 4096 } else { 16 << 10 })
            .min_free_space(0)
            .keep_alive(Duration::ZERO)
            .without_background_thread();
        if self.data_dirs {
            options = options.data_dirs(["/data-a", "/data-b"]);
        }
        if self.interval {
            options = options.sync(SyncPolicy::Interval(Duration::from_secs(3600)));
        }
        options
    }
}

#[derive(Debug, Clone)]
pub enum Action {
    /// Puts a batch of events of these sizes.
    Put {
        putter: usize,
        sizes: Vec<usize>,
        then: Then,
    },
    Take {
        taker: usize,
        count: usize,
        then: Then,
    },
    /// Decides one of the prepared transactions, if there is any.
    Decide {
        choice: usize,
        commit: bool,
    },
    DropOldest(usize),
    Checkpoint,
    /// Leaves this much space free. With `None`, a neighbour also takes all that is freed later.
    Squeeze(Option<u64>),
    FreeSpace,
    Inject(Fault),
    /// Restarts, with a fault armed for the recovery.
    Restart(Restart, Option<Fault>),
}

/// What a transaction does after a put or take. With no `end` it stays open.
#[derive(Debug, Clone)]
pub struct Then {
    pub cursor: Option<(String, Option<Bytes>)>,
    pub end: Option<End>,
}

#[derive(Debug, Clone, Copy)]
pub enum End {
    Commit,
    CommitFirst(usize),
    Prepare,
    Rollback,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Restart {
    Close,
    Reopen,
    Kill,
    PowerCut,
}

impl Action {
    pub fn random(mix: Mix, rng: &mut Rng) -> Self {
        loop {
            break match rng.u8(0..100) {
                0..32 => Self::Put {
                    putter: rng.usize(0..PUTTERS),
                    sizes: (0..batch_len(rng)).map(|_| event_size(rng)).collect(),
                    then: Then::random(mix, false, rng),
                },
                32..62 => Self::Take {
                    taker: rng.usize(0..PUTTERS),
                    count: if rng.u8(0..4) == 0 { 100 } else { rng.usize(1..5) },
                    then: Then::random(mix, true, rng),
                },
                62..66 => Self::Checkpoint,
                66..68 => Self::DropOldest(rng.usize(1..4)),
                68..73 => {
                    let fault = (mix.faults && rng.bool()).then(|| fault(rng));
                    Self::Restart(Restart::random(rng), fault)
                }
                73..82 if mix.prepares => {
                    Self::Decide { choice: rng.usize(0..12), commit: rng.u8(0..3) > 0 }
                }
                82..87 if mix.tight_space => {
                    Self::Squeeze(rng.bool().then(|| rng.u64(0..8) * 4096))
                }
                87..91 if mix.tight_space => Self::FreeSpace,
                91..100 if mix.faults => Self::Inject(fault(rng)),
                _ => continue,
            };
        }
    }
}

impl Then {
    fn random(mix: Mix, takes: bool, rng: &mut Rng) -> Self {
        let cursor = (rng.u8(0..4) == 0).then(|| {
            let value =
                (rng.u8(0..4) > 0).then(|| (0..rng.u8(0..40)).map(|_| rng.u8(..)).collect());
            (format!("cursor-{}", rng.u8(0..3)), value)
        });
        let end = match rng.u8(0..12) {
            0..3 => None,
            3 => Some(End::Rollback),
            4..6 if takes => Some(End::CommitFirst(rng.usize(0..4))),
            6..9 if mix.prepares => Some(End::Prepare),
            _ => Some(End::Commit),
        };
        Self { cursor, end }
    }
}

impl Restart {
    pub fn random(rng: &mut Rng) -> Self {
        [Self::Close, Self::Reopen, Self::Kill, Self::PowerCut][rng.usize(0..4)]
    }
}

fn batch_len(rng: &mut Rng) -> usize {
    if rng.u8(0..12) == 0 { 20 } else { rng.usize(0..6) }
}

/// Mostly within a sector, sometimes several, and now and then more than a file.
pub fn event_size(rng: &mut Rng) -> usize {
    match rng.u8(0..40) {
        0..2 => 0,
        2 => rng.usize(4000..12_000),
        3..12 => rng.usize(300..2500),
        _ => rng.usize(1..300),
    }
}

fn fault(rng: &mut Rng) -> Fault {
    let error = Fault::error(ErrorKind::Other);
    match rng.u8(0..6) {
        0 | 1 => error.on(Op::Sync).after(rng.u64(0..3)),
        2 => error.on(Op::SyncDir),
        3 => Fault::short_write_then(ErrorKind::Other).after(rng.u64(0..10)),
        _ => Fault::halt().after(rng.u64(0..10)),
    }
}
