//! One bad record that holds the rest hostage.

use file_channel::testing::SimDisk;
use file_channel::{Error, Health, OnDamage, inspect};

use crate::support::*;

/// A closed channel with the events below `count`, and one bit changed in each of `damaged`.
fn damaged_channel(count: u64, damaged: &[u64]) -> SimDisk {
    let disk = closed_channel(0..count);
    for number in damaged {
        let (file, offset) = locate(&disk, *number);
        disk.flip_bits(file, offset + 50, 1).unwrap();
    }
    disk
}

fn all_but(count: u64, damaged: &[u64]) -> Vec<u64> {
    (0..count).filter(|number| !damaged.contains(number)).collect()
}

/// Whether the quarantine has what is left of this event.
fn is_quarantined(disk: &SimDisk, number: u64) -> bool {
    let (start, files) = (event(number).into_body().slice(..50), disk.files());
    let mut kept = files.iter().filter(|path| path.starts_with(format!("{DIR}/quarantine")));
    kept.any(|path| memchr::memmem::find(&disk.read_file(path).unwrap(), &start).is_some())
}

#[test]
fn delivery_stops_at_a_damaged_event_and_goes_on_after_a_repair() {
    let (damaged_file, body_offset) = locate(&closed_channel(0..1000), 499);
    let disk = damaged_channel(1000, &[499]);
    let channel = open(&disk);
    let (delivered, error) = try_drain(&channel);
    assert_eq!(delivered, list(0..499));
    let Some(Error::Corrupt { file, offset, events, .. }) = error else { panic!("{error:?}") };
    assert_eq!((file, events.map(Iterator::count)), (damaged_file, Some(1)));
    assert!(offset.abs_diff(body_offset) <= 50, "{offset} is not near {body_offset}");

    assert_eq!(channel.stats().health, Health::Damaged);
    put(&channel, 1000..1001).expect("damage does not stop puts");
    channel.close().unwrap();

    assert_eq!(inspect::repair(DIR, &options(&disk)).unwrap().events_removed, 1);
    assert!(is_quarantined(&disk, 499));
    assert_eq!(drain(&open(&disk)), list(500..1001));
}

#[test]
fn a_repair_can_be_cut_short_at_any_step() {
    let damaged = [7, 52, 98];
    for checkpoint in [true, false] {
        let disk = damaged_channel(100, &damaged);
        if !checkpoint {
            disk.delete_file(CHECKPOINT).unwrap();
        }
        disk.record_steps();
        assert_eq!(inspect::repair(DIR, &options(&disk)).unwrap().events_removed, 3);
        for step in disk.recorded_steps() {
            for _ in 0..5 {
                let disk = step.disk.fork().power_cut();
                inspect::repair(DIR, &options(&disk)).unwrap();
                assert!(inspect::verify(DIR, &options(&disk)).unwrap().damage.is_empty());
                assert!(damaged.iter().all(|number| is_quarantined(&disk, *number)), "{step:?}");
                let channel = open(&disk);
                assert_eq!(channel.stats().file.unwrap().totals.repaired, 3, "{step:?}");
                assert_eq!(drain(&channel), all_but(100, &damaged), "{step:?}");
            }
        }
    }
}

#[test]
fn skipping_damage_can_be_cut_short_at_any_step() {
    let damaged = [7, 52, 98];
    let skipping = |disk: &SimDisk| options(disk).on_damage(OnDamage::Skip).open(DIR).unwrap();
    for checkpoint in [true, false] {
        let disk = damaged_channel(100, &damaged);
        if !checkpoint {
            disk.delete_file(CHECKPOINT).unwrap();
        }
        disk.record_steps();
        let channel = skipping(&disk);
        let mut rest = all_but(100, &damaged);
        while !rest.is_empty() {
            let batch = take(&channel, 20).unwrap();
            assert!(!batch.is_empty() && rest.starts_with(&batch), "{batch:?}");
            let before = rest.clone();
            rest.drain(..batch.len());

            for step in disk.recorded_steps().iter().flat_map(|step| [step; 5]) {
                let disk = step.disk.fork().power_cut();
                let channel = skipping(&disk);
                let (delivered, error) = try_drain(&channel);
                assert!(error.is_none(), "{step:?}: {error:?}");
                assert!(delivered == before || delivered == rest, "{step:?}: {delivered:?}");
                assert!(damaged.iter().all(|number| is_quarantined(&disk, *number)), "{step:?}");
                let stats = channel.stats();
                assert_eq!((stats.events, stats.file.unwrap().totals.skipped), (0, 3), "{step:?}");
            }
        }
    }
}

#[test]
fn a_data_file_that_was_cut_short_costs_only_what_was_cut() {
    let disk = closed_channel(0..150);
    let (file, offset) = locate(&disk, 77);
    let lost = Vec::from_iter((77..150).filter(|number| locate(&disk, *number).0 == file));
    disk.write_file(&file, &disk.read_file(&file).unwrap()[..offset as usize]).unwrap();

    let (_, error) = open_and_drain(&options(&disk.fork()));
    assert!(matches!(&error, Some(Error::Corrupt { file: named, .. }) if *named == file));
    inspect::repair(DIR, &options(&disk)).unwrap();
    // The events before the cut in its own transaction, 75 and 76, may go with it.
    let mut delivered = drain(&open(&disk));
    delivered.retain(|number| ![75, 76].contains(number));
    assert_eq!(delivered, all_but(150, &[&lost[..], &[75, 76]].concat()));
}
