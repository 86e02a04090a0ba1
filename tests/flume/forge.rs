//! Writes what Flume's file channel writes. It shares no code with the reader.

use std::collections::BTreeMap;

use md5::{Digest, Md5};

pub const FILLER: u8 = 0x80;

/// A channel's files, by their paths: `data0/log-1`, `checkpoint/checkpoint`.
#[derive(Clone)]
pub struct Flume {
    pub files: BTreeMap<String, Vec<u8>>,
    /// The file being written in each data directory.
    open: Vec<u64>,
    clock: u64,
}

fn framed(mut into: Vec<u8>, message: &[u8]) -> Vec<u8> {
    let mut len = message.len();
    while len >= 0x80 {
        into.push(len as u8 | 0x80);
        len >>= 7;
    }
    into.push(len as u8);
    into.extend(message);
    into
}

fn nested(tag: u8, message: &[u8]) -> Vec<u8> {
    framed(vec![tag << 3 | 2], message)
}

fn fix32(tag: u8, value: u64) -> Vec<u8> {
    [&[tag << 3 | 5][..], &(value as u32).to_le_bytes()].concat()
}

fn fix64(tag: u8, value: u64) -> Vec<u8> {
    [&[tag << 3 | 1][..], &value.to_le_bytes()].concat()
}

fn big_endian(words: impl IntoIterator<Item = u64>) -> Vec<u8> {
    words.into_iter().flat_map(u64::to_be_bytes).collect()
}

impl Flume {
    /// Two channels differ at least in the time at which they started.
    pub fn start(data_dirs: usize, clock: u64) -> Self {
        let mut flume = Self { files: BTreeMap::new(), open: vec![0; data_dirs], clock };
        flume.roll();
        flume
    }

    /// Begins a file in each directory, as each start does.
    pub fn roll(&mut self) {
        for dir in 0..self.open.len() {
            self.open[dir] = self.open.iter().max().unwrap() + 1;
            self.files.insert(self.log(dir), Vec::new());
            self.mark(dir);
        }
    }

    fn log(&self, dir: usize) -> String {
        format!("data{dir}/log-{}", self.open[dir])
    }

    fn mark(&mut self, dir: usize) {
        let position = self.files[&self.log(dir)].len() as u64;
        let fields =
            [fix32(1, 3), fix32(2, self.open[dir]), fix64(3, position), fix64(4, self.clock)];
        self.files.insert(self.log(dir) + ".meta", framed(Vec::new(), &fields.concat()));
    }

    pub fn begin(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    fn record(&mut self, kind: u64, tx: u64, content: &[u8]) -> u64 {
        self.clock += 1;
        let header = [fix32(1, kind), fix64(2, tx), fix64(3, self.clock)].concat();
        let payload = [&header[..], content, &[]].into_iter().fold(Vec::new(), framed);
        let dir = tx as usize % self.open.len();
        let (id, name) = (self.open[dir], self.log(dir));
        let file = self.files.get_mut(&name).unwrap();
        let pointer = id << 32 | file.len() as u64;
        file.push(0x7f);
        file.extend((payload.len() as u32).to_be_bytes());
        file.extend(payload);
        pointer
    }

    /// Gives the event's pointer. It has one header, `k: v`.
    pub fn put(&mut self, tx: u64, body: &str) -> u64 {
        let header = [nested(1, b"k"), nested(2, b"v")].concat();
        let event = [nested(1, &header), nested(2, body.as_bytes())].concat();
        let checksum = crc32fast::hash(body.as_bytes()).into();
        self.record(1, tx, &[nested(1, &event), fix64(2, checksum)].concat())
    }

    pub fn take(&mut self, tx: u64, pointer: u64) {
        self.record(2, tx, &[fix32(1, pointer >> 32), fix32(2, pointer)].concat());
    }

    pub fn rollback(&mut self, tx: u64) {
        self.record(3, tx, &[]);
    }

    pub fn commit_puts(&mut self, tx: u64) {
        self.record(4, tx, &fix32(1, 1));
    }

    pub fn commit_takes(&mut self, tx: u64) {
        self.record(4, tx, &fix32(1, 2));
    }

    /// One committed transaction of events whose bodies are these numbers.
    pub fn put_all(&mut self, numbers: impl IntoIterator<Item = usize>) -> Vec<u64> {
        let tx = self.begin();
        let pointers =
            numbers.into_iter().map(|number| self.put(tx, &number.to_string())).collect();
        self.commit_puts(tx);
        pointers
    }

    pub fn take_all(&mut self, pointers: &[u64]) {
        let tx = self.begin();
        pointers.iter().for_each(|pointer| self.take(tx, *pointer));
        self.commit_takes(tx);
    }

    /// The queue wraps around the end of the ring. `puts` and `takes` are those in flight.
    pub fn checkpoint(&mut self, queue: &[u64], puts: &[(u64, &[u64])], takes: &[(u64, &[u64])]) {
        self.clock += 1;
        let mut ring = [queue, &[0; 3]].concat();
        let head = ring.len() - 2;
        ring.rotate_right(head);
        let slots = [3, self.clock].into_iter().chain([0; 1027]).chain(ring);
        let meta = [
            fix32(1, 3),
            fix64(2, self.clock),
            fix32(3, queue.len() as u64),
            fix32(4, head as u64),
        ];
        let in_flight = |all: &[(u64, &[u64])]| {
            let words = all.iter().flat_map(|(tx, it)| [&[*tx, it.len() as u64], *it].concat());
            let content = big_endian(words.chain([0, 0]));
            [&Md5::digest(&content)[..], &content].concat()
        };
        let files = [
            ("checkpoint", big_endian(slots)),
            ("checkpoint.meta", framed(Vec::new(), &meta.concat())),
            ("inflightputs", in_flight(puts)),
            ("inflighttakes", in_flight(takes)),
        ];
        self.files.extend(files.map(|(name, bytes)| (format!("checkpoint/{name}"), bytes)));
        (0..self.open.len()).for_each(|dir| self.mark(dir));
    }

    /// The files as they lie on disk, with filler after the records.
    pub fn padded(&self) -> impl Iterator<Item = (&str, Vec<u8>)> {
        self.files.iter().map(|(name, bytes)| {
            let is_log = name.contains("log-") && !name.contains('.') && !bytes.is_empty();
            (name.as_str(), [&bytes[..], if is_log { &[FILLER; 200][..] } else { &[] }].concat())
        })
    }

    pub fn data_dirs(&self) -> impl Iterator<Item = String> + use<> {
        (0..self.open.len()).map(|dir| format!("data{dir}"))
    }
}
