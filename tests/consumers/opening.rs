//! What an open after a kill has to read while many events wait.

use std::path::Path;

use file_channel::{Event, FileChannel, Settlement, Take, Transaction};

use crate::support::*;

#[test]
fn a_large_checkpoint_is_followed_by_no_more_than_12_mib_of_log() {
    let world = World::new();
    let options = world.options().max_file_size(64 << 20).transaction_capacity(200_000);
    let channel = options.open(DIR).unwrap();
    let put = |channel: &FileChannel, events: &[Event]| {
        let mut tx = channel.begin().unwrap();
        tx.put_batch(events).unwrap();
        tx.commit().unwrap();
    };
    put(&channel, &vec![Event::new("job"); 200_000]);
    for _ in 0..100 {
        let mut settlement = Settlement::new();
        let jobs = channel.receive_batch(Take::events(1000)).unwrap();
        for (index, job) in jobs.into_iter().enumerate() {
            if index % 2 == 0 { settlement.retry_after(job, HOUR) } else { settlement.ack(job) }
        }
        settlement.commit().unwrap();
    }
    channel.checkpoint().unwrap();
    let len = world.disk.read_file(Path::new(DIR).join("checkpoint")).unwrap().len();
    assert!(len > 1 << 20, "a checkpoint of {len} bytes is not large");

    let most_replayed = |frame_len: usize| {
        let replayed = (0..14).map(|_| {
            (0..(1 << 20) / frame_len)
                .for_each(|_| put(&channel, &[Event::new(vec![7; frame_len])]));
            let reopened = options.clone().disk(world.disk.fork()).open(DIR).unwrap();
            assert_eq!(reopened.stats().events, channel.stats().events);
            reopened.recovery().replayed_bytes
        });
        replayed.max().unwrap()
    };
    // An open reads short frames whole, and only the start of long ones.
    let (short, long) = (most_replayed(16 << 10), most_replayed(1 << 20));
    assert!((3 << 20..=6 << 20).contains(&short), "{short}");
    assert!((6 << 20..=12 << 20).contains(&long), "{long}");
}
