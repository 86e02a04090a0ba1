use file_channel::SyncPolicy;

use crate::*;

const EVENTS: u64 = 10;

/// Files fill, drain and are recycled under two takers, a rollback and a checkpoint.
fn churn(disk: &SimDisk, options: FileOptions) {
    let channel = options.open(DIR).unwrap();
    let producer = spawn(&channel, |channel| {
        (0..=EVENTS).for_each(|number| _ = put(channel, number).unwrap());
    });
    let consumers = spawn_each(&channel, 2, |channel, _| {
        channel.begin().unwrap().take_batch(Take::events(2).wait(FOREVER)).unwrap();
        Vec::from_iter((0..EVENTS / 2).flat_map(|_| take(channel, 1, FOREVER).unwrap()))
    });
    channel.checkpoint().unwrap();
    producer.join().unwrap();
    let taken = join(consumers).concat();
    channel.close().unwrap();
    assert_eq!(sorted([taken, durable(disk)].concat()), Vec::from_iter(0..=EVENTS));
    assert!(channel.stats().file.unwrap().data_files <= 3, "drained files are left");
    assert!(disk.read_file("/channel/log-1").is_err(), "the first file was never reclaimed");
}

#[test]
fn files_are_reclaimed_in_the_background_without_harm_to_takers() {
    explore(|disk| churn(&disk, options(&disk)));
}

#[test]
fn files_are_reclaimed_by_committers_without_harm_to_takers() {
    explore(|disk| churn(&disk, options(&disk).without_background_thread()));
}

#[test]
fn files_are_reclaimed_without_harm_when_commits_do_not_sync() {
    explore(|disk| {
        churn(&disk, options(&disk).sync(SyncPolicy::Interval(Duration::from_secs(60))))
    });
}
