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

    let most_replayed = (0..8).map(|_| {
        put(&channel, &vec![Event::new(vec![7; 1 << 20]); 3]);
        let reopened = options.clone().disk(world.disk.fork()).open(DIR).unwrap();
        assert_eq!(reopened.stats().events, channel.stats().events);
        reopened.recovery().replayed_bytes
    });
    let most_replayed = most_replayed.max().unwrap();
    assert!((6 << 20..=12 << 20).contains(&most_replayed), "{most_replayed}");
}
