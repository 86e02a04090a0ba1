//! A queue that will not start after a crash, or after someone has tidied its directory.

use std::io::ErrorKind;
use std::path::PathBuf;

use file_channel::testing::{Fault, Loss, Op, SimDisk};
use file_channel::{Error, inspect};

use crate::support::*;

#[test]
fn the_checkpoint_and_the_log_can_each_outlive_the_other() {
    let moves = [Move::Put(9), Move::Take(7)].repeat(12);
    let points = crash_points(&SimDisk::new(1), 0..0, &moves);
    assert!(points.iter().any(|point| point.step.path.ends_with("checkpoint")));
    for point in points {
        for loss in [Loss::AllBut(CHECKPOINT.into()), Loss::Only(CHECKPOINT.into())] {
            point.assert_exact(&drain(&open(&point.step.disk.fork().power_cut_losing(loss))));
        }
    }
}

#[test]
fn a_crash_while_files_are_reclaimed_leaves_none_behind() {
    let points = crash_points(&closed_channel(0..150), 0..150, &[Move::Take(10); 15]);
    assert!(points.iter().any(|point| point.step.op == Op::Remove));
    for point in points {
        let crashed = || point.step.disk.fork();
        for disk in [crashed(), crashed().power_cut(), crashed().power_cut_losing(Loss::All)] {
            let channel = open(&disk);
            point.assert_exact(&drain(&channel));
            channel.close().unwrap();
            assert!(data_files(&disk).len() <= 2, "left over: {:?}", disk.files());
        }
    }
}

/// A channel of several files that holds the events 40 to 119: closed, and then killed instead.
fn closed_and_killed() -> [SimDisk; 2] {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    fill(&channel, 0..100);
    channel.checkpoint().unwrap();
    take(&channel, 40).unwrap();
    fill(&channel, 100..120);
    let killed = disk.fork();
    channel.close().unwrap();
    [disk, killed]
}

/// Checks that the channel is exact, and stays so through another put and a power cut.
#[track_caller]
fn assert_exact_and_usable(disk: &SimDisk, case: &str) {
    let channel = options(disk).open(DIR).unwrap_or_else(|error| panic!("{case}: {error}"));
    put(&channel, 120..125).unwrap();
    let cut = disk.fork().power_cut();
    assert_eq!(drain(&channel), list(40..125), "{case}");
    assert_eq!(drain(&open(&cut)), list(40..125), "{case}, and a power cut");
}

#[test]
fn only_the_data_files_matter() {
    for original in closed_and_killed() {
        let mut others = original.files();
        others.retain(|path| data_file_number(path).is_none());
        assert!(others.contains(&CHECKPOINT.into()));
        for victims in others.chunks(1).chain([&others[..]]) {
            for harm in ["delete", "empty", "zero"] {
                let disk = original.fork();
                for path in victims {
                    let len = disk.read_file(path).unwrap().len();
                    match harm {
                        "delete" => disk.delete_file(path).unwrap(),
                        "empty" => disk.write_file(path, b"").unwrap(),
                        _ => disk.write_file(path, &vec![0; len]).unwrap(),
                    }
                }
                assert_exact_and_usable(&disk, &format!("{harm} {victims:?}"));
            }
        }
    }
}

#[test]
fn an_old_checkpoint_brings_back_nothing() {
    let disk = closed_channel(0..100);
    let old = disk.read_file(CHECKPOINT).unwrap();
    let channel = open(&disk);
    take(&channel, 40).unwrap();
    fill(&channel, 100..120);
    channel.close().unwrap();
    disk.write_file(CHECKPOINT, &old).unwrap();
    assert_exact_and_usable(&disk, "an old checkpoint");
}

#[test]
fn an_empty_next_data_file_is_harmless() {
    for disk in closed_and_killed() {
        let last = data_files(&disk).pop().unwrap();
        let digits = last.file_name().unwrap().len() - "log-".len();
        let next = format!("{DIR}/log-{:0digits$}", data_file_number(&last).unwrap() + 1);
        disk.write_file(&next, b"").unwrap();
        assert_exact_and_usable(&disk, &next);
    }
}

/// The newest data file, and the offset at which its records end.
fn end_of_log(disk: &SimDisk) -> (PathBuf, u64) {
    let path = data_files(disk).pop().unwrap();
    let bytes = disk.read_file(&path).unwrap();
    // The file is new, so zeros follow the records. The last record may end in a few of its own.
    let last_set = bytes.iter().rposition(|byte| *byte != 0).unwrap() as u64;
    let is_unused = |offset: &u64| {
        let probe = disk.fork();
        let before = inspect::status(DIR, &options(&probe)).unwrap().stats.events;
        overwrite(&probe, &path, *offset, &[0xff]);
        let report = inspect::verify(DIR, &options(&probe)).unwrap();
        report.damage.is_empty() && report.events == before
    };
    (path.clone(), (last_set + 1..last_set + 64).find(is_unused).unwrap())
}

#[test]
fn zeros_or_garbage_after_the_last_record_are_harmless() {
    let mut garbage = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut garbage);
    let zeros = vec![0; 1 << 20];
    for original in closed_and_killed() {
        let (path, end) = end_of_log(&original);
        for offset in [end, original.read_file(&path).unwrap().len() as u64] {
            for len in [1, 7, 40, 512, 4097, 1 << 16, 1 << 20] {
                for (what, bytes) in [("zeros", &zeros), ("garbage", &garbage)] {
                    let disk = original.fork();
                    overwrite(&disk, &path, offset, &bytes[..len]);
                    assert_exact_and_usable(&disk, &format!("{len} bytes of {what} at {offset}"));
                }
            }
        }
    }
}

#[test]
fn a_missing_data_file_is_named_with_its_events() {
    let disk = closed_channel(0..150);
    let missing = locate(&disk, 75).0;
    let lost = Vec::from_iter((0..150).filter(|number| locate(&disk, *number).0 == missing));
    let first_id = inspect::peek(DIR, &options(&disk)).unwrap().next().unwrap().unwrap().id();
    let lost_ids = Vec::from_iter(lost.iter().map(|number| first_id.unwrap() + number));
    disk.delete_file(&missing).unwrap();

    let status = inspect::status(DIR, &options(&disk)).unwrap();
    assert!(status.damage.iter().any(|damage| damage.file == missing), "{:?}", status.damage);
    let (delivered, error) = open_and_drain(&options(&disk.fork()));
    assert_eq!(delivered, list(0..delivered.len() as u64));
    let Some(Error::Corrupt { file, events, .. }) = error else { panic!("{error:?}") };
    assert_eq!((file, events.map(list)), (missing, Some(lost_ids)));

    assert_eq!(inspect::repair(DIR, &options(&disk)).unwrap().events_removed, lost.len() as u64);
    assert_eq!(drain(&open(&disk)), Vec::from_iter((0..150).filter(|n| !lost.contains(n))));
}

#[test]
fn the_loss_of_any_data_file_is_noticed_even_with_no_checkpoint() {
    let original = closed_channel(0..150);
    original.delete_file(CHECKPOINT).unwrap();
    for missing in data_files(&original) {
        let disk = original.fork();
        disk.delete_file(&missing).unwrap();
        let report = inspect::verify(DIR, &options(&disk)).unwrap();
        assert!(report.damage.iter().any(|damage| damage.file == missing), "{missing:?}");
        let (_, error) = open_and_drain(&options(&disk));
        assert!(
            matches!(&error, Some(Error::Corrupt { file, .. }) if *file == missing),
            "{error:?}"
        );
    }
}

#[test]
fn the_loss_of_the_newest_data_file_is_noticed_whenever_the_last_crash_came() {
    for point in crash_points(&closed_channel(0..20), 0..20, &[Move::Put(10); 6]) {
        let disk = point.step.disk.power_cut_losing(Loss::All);
        let channel = open(&disk);
        put(&channel, 100..101).unwrap();
        let disk = disk.power_cut_losing(Loss::All);
        let newest = locate(&disk, 100).0;
        disk.delete_file(&newest).unwrap();
        disk.write_file(CHECKPOINT, b"").unwrap();
        let (_, error) = open_and_drain(&options(&disk));
        let is_named = matches!(&error, Some(Error::Corrupt { file, .. }) if *file == newest);
        assert!(is_named, "after {:?}: {error:?}", point.step);
    }
}

#[test]
fn a_read_only_directory_refuses_to_open_but_can_be_inspected() {
    for disk in closed_and_killed() {
        disk.set_read_only(true);
        let error = options(&disk).open(DIR).err();
        let Some(Error::Io { path, cause, .. }) = error else { panic!("{error:?}") };
        assert!(path.starts_with(DIR) && cause.kind() == ErrorKind::ReadOnlyFilesystem);
        assert_eq!(inspect::status(DIR, &options(&disk)).unwrap().stats.events, 80);
        assert_eq!(inspect::verify(DIR, &options(&disk)).unwrap().events, 80);
    }
}

#[test]
fn the_lock_keeps_others_out_and_dies_with_its_owner() {
    let disk = SimDisk::new(1);
    let owner = open(&disk);
    put(&owner, 0..3).unwrap();
    let error = options(&disk).open(DIR).err();
    assert!(matches!(error, Some(Error::Locked { pid, .. }) if pid == Some(std::process::id())));
    assert_eq!(drain(&open(&disk.kill())), list(0..3));
}

#[test]
fn a_failed_read_while_opening_costs_nothing() {
    for original in closed_and_killed() {
        for reads in 0.. {
            let disk = original.fork();
            disk.inject(Fault::error(ErrorKind::Other).on(Op::Read).after(reads));
            let opened = options(&disk).open(DIR).map(drop);
            assert!(matches!(opened, Ok(()) | Err(Error::Io { .. })), "read {reads}: {opened:?}");
            if disk.counters().faults == 0 {
                assert!(reads > 3);
                break;
            }
            assert_exact_and_usable(&disk, &format!("read {reads} failed"));
        }
    }
}
