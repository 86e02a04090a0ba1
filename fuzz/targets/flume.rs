//! Importing Flume's directories: any history of a channel, and then any edits to its files.
#![no_main]

#[path = "../../tests/flume/forge.rs"]
mod forge;

use std::collections::VecDeque;

use arbitrary::Arbitrary;
use file_channel::flume::{FlumeDirs, Import, ImportReport};
use file_channel::testing::SimDisk;
use file_channel::{Channel, Error, MemoryChannel, Result, Take};
use file_channel_fuzz::forge::Edit;
use file_channel_fuzz::{DIR, options};

use self::forge::Flume;

#[derive(Debug, Arbitrary)]
struct Input {
    has_two_dirs: bool,
    starts_in_v2: bool,
    compresses_checkpoint: bool,
    edits: Vec<(u8, Edit)>,
    history: Vec<Step>,
}

#[derive(Debug, Arbitrary)]
enum Step {
    Put(u8),
    Take(u8),
    RolledBackPut,
    Roll,
    /// With this many takes open. They commit after it.
    Checkpoint(u8),
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let (mut flume, expected) = live(&input);
    if input.compresses_checkpoint {
        compress_checkpoint(&mut flume);
    }
    if input.edits.is_empty() {
        let channel = memory();
        import(&flume, "stop", &channel).unwrap();
        return assert_eq!(bodies(&channel), expected);
    }

    for (file, edit) in &input.edits {
        let index = usize::from(*file) % flume.files.len();
        edit.apply(flume.files.values_mut().nth(index).unwrap());
    }
    let (strict, lenient) = (memory(), memory());
    let stopped = import(&flume, "stop", &strict);
    let skipped = match import(&flume, "skip", &lenient) {
        Err(Error::CannotImport { .. }) => return assert!(stopped.is_err()),
        skipped => skipped.unwrap(),
    };
    assert_eq!(import(&flume, "skip", &lenient).unwrap().imported, 0);
    match stopped {
        Ok(_) => assert!(skipped.damage.is_empty() && bodies(&strict) == bodies(&lenient)),
        Err(error) => assert!(matches!(error, Error::FlumeCorrupt { .. }), "{error}"),
    }
});

/// The files after that history, and the bodies of the events that they hold.
fn live(input: &Input) -> (Flume, Vec<String>) {
    let mut flume = Flume::start(1 + usize::from(input.has_two_dirs), 1000);
    let (mut queue, mut next) = (VecDeque::new(), 0);
    if input.starts_in_v2 {
        flume.roll();
        flume.files.remove("data0/log-1.meta");
        flume.files.insert("data0/log-1".into(), v2_file());
        queue.push_back((1 << 32 | 24, "v2".to_owned()));
    }
    let front = |queue: &mut VecDeque<(u64, String)>, count: u8| -> Vec<u64> {
        queue.drain(..queue.len().min(usize::from(count % 4))).map(|it| it.0).collect()
    };
    for step in input.history.iter().take(30) {
        match *step {
            Step::Put(count) => {
                let numbers = next..next + usize::from(count % 5);
                next = numbers.end;
                let pointers = flume.put_all(numbers.clone());
                queue.extend(pointers.into_iter().zip(numbers.map(|it| it.to_string())));
            }
            Step::Take(count) => flume.take_all(&front(&mut queue, count)),
            Step::RolledBackPut => {
                let tx = flume.begin();
                flume.put(tx, "rolled back");
                flume.rollback(tx);
            }
            Step::Roll => flume.roll(),
            Step::Checkpoint(count) => {
                let (tx, taken) = (flume.begin(), front(&mut queue, count));
                taken.iter().for_each(|pointer| flume.take(tx, *pointer));
                let ring: Vec<_> = queue.iter().map(|it| it.0).collect();
                flume.checkpoint(&ring, &[], &[(tx, &taken)]);
                flume.commit_takes(tx);
            }
        }
    }
    (flume, queue.into_iter().map(|it| it.1).collect())
}

/// One committed event, with a header.
fn v2_file() -> Vec<u8> {
    let record = |kind: i16, order: i64, content: &[u8]| {
        let numbers = [&kind.to_be_bytes()[..], &7i64.to_be_bytes(), &order.to_be_bytes()].concat();
        [b"\x7f\xde\xad\xbe\xef", &numbers[..], content].concat()
    };
    let header = [&[0, 0, 0, 2, 0, 0, 0, 1][..], &[0; 16]].concat();
    let event = b"\0\0\0\0\x01\x8c\x01k\x8c\x8f\x01v\0\0\0\x02v2";
    [header, record(1, 8, event), record(4, 9, &[0, 1])].concat()
}

fn compress_checkpoint(flume: &mut Flume) {
    let Some(plain) = flume.files.remove("checkpoint/checkpoint") else { return };
    let mut stream = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for block in plain.chunks(5000) {
        let block = snap::raw::Encoder::new().compress_vec(block).unwrap();
        stream.extend((block.len() as u32).to_be_bytes().iter().chain(&block));
    }
    flume.files.insert("checkpoint/checkpoint.snappy".into(), stream);
}

fn memory() -> MemoryChannel {
    MemoryChannel::options().open().unwrap()
}

fn import(flume: &Flume, on_damage: &str, channel: &MemoryChannel) -> Result<ImportReport> {
    let disk = SimDisk::new(0);
    for (name, bytes) in flume.padded() {
        disk.write_file(format!("/flume/{name}"), &bytes).unwrap();
    }
    let data_dirs = flume.data_dirs().map(|dir| format!("/flume/{dir}"));
    let dirs = FlumeDirs::new("/flume/checkpoint", data_dirs);
    let options = options(&disk).set("on-damage", on_damage)?;
    let mut import = Import::prepare(&dirs, DIR, &options, |done, all| assert!(done <= all))?;
    import.store_all(channel).map(|()| import.report())
}

fn bodies(channel: &dyn Channel) -> Vec<String> {
    let events = channel.begin().unwrap().take_batch(Take::events(10_000)).unwrap();
    events.iter().map(|event| String::from_utf8_lossy(event.body()).into_owned()).collect()
}
