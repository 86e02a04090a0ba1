//! A queue whose start-up time or memory follows its backlog, or a damaged length.

use file_channel::testing::SimDisk;
use file_channel::{Error, inspect};

use crate::heap::peak_memory;
use crate::support::*;

#[test]
fn the_cost_of_starting_after_a_kill_does_not_follow_the_backlog() {
    let cost = |events: u64| {
        let disk = SimDisk::new(1);
        let options = |disk: &SimDisk| options(disk).max_file_size(256 << 10);
        let channel = options(&disk).open(DIR).unwrap();
        fill(&channel, 0..events);
        // The newest file is replayed, so both runs leave it equally full.
        let files = data_files(&disk).len();
        while data_files(&disk).len() == files {
            fill(&channel, 0..100);
        }
        fill(&channel, 0..1000);

        let disk = disk.kill();
        let memory = peak_memory(|| {
            let channel = options(&disk).open(DIR).unwrap();
            assert_eq!(take(&channel, 1).unwrap(), [0]);
        });
        (disk.counters().bytes_read, memory)
    };
    let (small, large) = (cost(10_000), cost(100_000));
    assert!(large.0 < small.0 * 5 / 4 && large.1 < small.1 * 5 / 4, "{small:?} and {large:?}");
}

#[test]
fn a_huge_length_is_damage_and_is_never_allocated() {
    let original = closed_channel(0..10);
    original.delete_file(CHECKPOINT).unwrap();
    let (file, second_frame) = locate(&original, 6);
    let mut reported = 0;
    // Wherever the lengths are, this meets each: as four bytes, and as a variable-length number.
    for offset in 0..second_frame {
        for length in [&[0xff, 0xff, 0xff, 0x7f][..], &[0xff, 0xff, 0xff, 0xff, 0x07]] {
            let disk = original.fork();
            overwrite(&disk, &file, offset, length);
            let memory = peak_memory(|| match open_and_drain(&options(&disk)) {
                (delivered, None) => assert_eq!(delivered, list(0..10), "at {offset}"),
                (_, Some(Error::Corrupt { .. })) => {
                    let clean = inspect::verify(DIR, &options(&disk)).map(|r| r.damage.is_empty());
                    assert!(matches!(clean, Ok(false) | Err(Error::Corrupt { .. })), "at {offset}");
                    reported += 1;
                }
                (_, Some(error)) => panic!("at {offset}: {error}"),
            });
            assert!(memory < 16 << 20, "at {offset}, {memory} bytes were allocated");
        }
    }
    assert!(reported > 1000);
}
