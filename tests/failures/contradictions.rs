//! Files that pass their checksums and contradict each other, as the fuzzer makes them.

use file_channel::testing::SimDisk;
use file_channel::{Event, Transaction};

use crate::support::*;

/// A copy of the closed channel on `disk`, after one more put.
fn copy_with(disk: &SimDisk, bodies: &[&'static str]) -> SimDisk {
    let copy = disk.fork();
    let mut tx = open(&copy).begin().unwrap();
    bodies.iter().for_each(|body| tx.put(Event::new(*body)).unwrap());
    tx.commit().unwrap();
    copy
}

#[test]
fn a_drained_frame_that_claims_too_many_ids_does_not_hide_a_later_put() {
    let empty = closed_channel(0..0);
    // Both frames have the same length, so either checkpoint fits either log.
    let (one, two) = (copy_with(&empty, &["1234567"]), copy_with(&empty, &["a", "b"]));
    two.write_file(CHECKPOINT, &one.read_file(CHECKPOINT).unwrap()).unwrap();

    let channel = open(&two);
    let mut tx = channel.begin().unwrap();
    assert_eq!(tx.take().unwrap(), Some(Event::new("a")));
    tx.commit().unwrap();
    put(&channel, 0..1).unwrap();
    assert_eq!(drain(&channel), [0]);
}
