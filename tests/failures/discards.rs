//! An idle owner that keeps reading frames whose events are gone.

use file_channel::testing::SimDisk;
use file_channel::{FileChannel, OnDamage, WhenFull, inspect};

use crate::frames::*;
use crate::support::*;

/// Looks at the channel once, and gives the bytes that looking again reads.
fn read_when_idle(disk: &SimDisk, channel: &FileChannel) -> u64 {
    channel.stats();
    let before = disk.counters().bytes_read;
    channel.stats();
    disk.counters().bytes_read - before
}

#[test]
fn after_a_drop_not_even_the_next_owner_reads_the_dropped_frames() {
    let (disk, channel) = with_puts(&[1; 1000]);
    assert_eq!(channel.drop_oldest(999).unwrap(), 999);
    assert_eq!(read_when_idle(&disk, &channel), 0);
    channel.close().unwrap();

    let channel = roomy(&disk).open(DIR).unwrap();
    let before = disk.counters().bytes_read;
    assert!(channel.stats().file.unwrap().oldest_event_age.is_some());
    assert_eq!(drain(&channel), [999]);
    assert!(disk.counters().bytes_read - before < 16 << 10);
}

#[test]
fn under_drop_oldest_each_look_reads_only_what_was_dropped_since_the_last() {
    let disk = SimDisk::new(1);
    let channel = roomy(&disk).capacity(10).when_full(WhenFull::DropOldest).open(DIR).unwrap();
    fill(&channel, 0..3000);
    assert_eq!(read_when_idle(&disk, &channel), 0);
    fill(&channel, 3000..3005);
    let before = disk.counters().bytes_read;
    assert!(channel.stats().file.unwrap().oldest_event_age.is_some());
    assert!(disk.counters().bytes_read - before < 16 << 10);
    assert_eq!(drain(&channel), list(2995..3005));
}

#[test]
fn damage_at_the_head_is_not_read_again_before_or_after_its_removal() {
    let disk = closed(&[1; 500]);
    let puts = frames(&disk, "put");
    zero(&disk, LOG, puts[0].1..puts[490].1);
    let skipped = disk.fork();
    let channel = roomy(&skipped).on_damage(OnDamage::Skip).open(DIR).unwrap();
    assert_eq!(read_when_idle(&skipped, &channel), 0);
    channel.begin().and_then(|mut tx| file_channel::Transaction::take(&mut tx)).unwrap();
    assert_eq!(read_when_idle(&skipped, &channel), 0);

    inspect::repair(DIR, &roomy(&disk)).unwrap();
    let channel = roomy(&disk).open(DIR).unwrap();
    assert_eq!(read_when_idle(&disk, &channel), 0);
    assert_eq!(drain(&channel), list(490..500));
}
