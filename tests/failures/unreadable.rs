//! Sectors that the disk refuses to read, for good or for a moment.

use file_channel::testing::SimDisk;
use file_channel::{Damage, Error, OnDamage, inspect};

use crate::frames::*;
use crate::support::*;

#[test]
fn any_unreadable_sector_is_reported_and_costs_only_the_transactions_in_it() {
    for original in [closed(&[2; 30]), killed(&[2; 30])] {
        let bodies = Vec::from_iter((0..60).map(|number| locate(&original, number).1));
        for offset in (0..bodies[59] + 1024).step_by(512) {
            let disk = original.fork();
            disk.make_unreadable(LOG, offset..offset + 1).unwrap();
            let damage = inspect::verify(DIR, &roomy(&disk)).unwrap().damage;
            assert!(damage.iter().all(Damage::is_unreadable), "{offset}: {damage:?}");
            let is_needed = [0, 4096].contains(&offset) || (8192..bodies[59]).contains(&offset);
            assert!(!is_needed || !damage.is_empty(), "{offset} is not reported");

            let delivered = repair_and_drain(&disk);
            for lost in (0..60).filter(|number| !delivered.contains(number)) {
                let body = bodies[lost as usize];
                assert!((offset - 300..offset + 512 + 200).contains(&body), "{offset} cost {lost}");
            }
        }
    }
}

#[test]
fn neither_an_open_nor_a_skipping_take_gives_up_what_cannot_be_read() {
    for original in [closed(&[2; 30]), killed(&[2; 30])] {
        for offset in (0..locate(&original, 59).1 + 1024).step_by(512) {
            let disk = original.fork();
            disk.make_unreadable(LOG, offset..offset + 1).unwrap();
            let skipping = roomy(&disk).on_damage(OnDamage::Skip);
            let (mut delivered, error) = open_and_drain(&skipping);
            assert!(error.is_some() || delivered.len() == 60, "{offset}");
            assert!(error.is_none_or(|error| !error.to_string().contains("skip")), "{offset}");
            disk.make_readable();
            delivered.extend(drain(&skipping.open(DIR).unwrap()));
            assert_eq!(delivered, list(0..60), "{offset}");
        }
    }
}

#[test]
fn a_take_goes_on_once_the_disk_reads_again() {
    let disk = closed(&[20]);
    let channel = roomy(&disk).on_damage(OnDamage::Skip).open(DIR).unwrap();
    let body = locate(&disk, 10).1;
    disk.make_unreadable(LOG, body..body + 1).unwrap();
    let (delivered, error) = try_drain(&channel);
    assert!(matches!(error, Some(Error::Corrupt { .. })), "{error:?}");
    disk.make_readable();
    assert_eq!([delivered, drain(&channel)].concat(), list(0..20));
}

#[test]
fn reads_that_fail_for_a_while_cost_nothing_whatever_is_running() {
    let skip = |disk: &SimDisk| open_and_drain(&options(disk).on_damage(OnDamage::Skip)).0;
    let repair = |disk: &SimDisk| {
        let _ = inspect::repair(DIR, &options(disk));
        Vec::new()
    };
    let killed = SimDisk::new(1);
    let channel = open(&killed);
    fill(&channel, 0..60);
    for original in [closed_channel(0..60), killed.kill()] {
        for run in [skip, repair] {
            for count in [1, 4, 7, 40, u64::MAX] {
                for after in 0.. {
                    let disk = original.fork();
                    disk.fail_reads(after, count);
                    let delivered = run(&disk);
                    if disk.counters().faults == 0 {
                        assert!(after > 3);
                        break;
                    }
                    let rest = drain(&open(&disk.kill()));
                    assert_eq!([delivered, rest].concat(), list(0..60), "{count} after {after}");
                }
            }
        }
    }
}

#[test]
fn an_unreadable_checkpoint_is_reported_and_costs_nothing() {
    let disk = closed(&[20]);
    disk.make_unreadable(CHECKPOINT, 0..1).unwrap();
    assert_eq!(drain(&roomy(&disk.fork()).open(DIR).unwrap()), list(0..20));
    let [damage] = inspect::verify(DIR, &roomy(&disk)).unwrap().damage.try_into().unwrap();
    assert!(damage.is_unreadable() && damage.file.ends_with("checkpoint"), "{damage}");
    assert_eq!(repair_and_drain(&disk), list(0..20));
}

#[test]
fn the_quarantine_keeps_what_can_be_read_and_the_bad_file_is_not_used_again() {
    let disk = closed(&[20]);
    let body = locate(&disk, 10).1;
    disk.make_unreadable(LOG, body..body + 1).unwrap();
    let done = inspect::repair(DIR, &roomy(&disk)).unwrap();
    let (Damage { offset, len, .. }, bad) = (done.damage[0].clone(), sector(body, 512));
    let mut expected = disk.read_file(LOG).unwrap();
    expected[bad.start as usize..bad.end as usize].fill(0);
    let kept = disk.read_file(&done.quarantined[0]).unwrap();
    assert_eq!(kept, expected[offset as usize..][..len as usize]);

    let channel = roomy(&disk).open(DIR).unwrap();
    assert_eq!(drain(&channel).len() as u64, 20 - done.events_removed);
    for first in (0..16_000).step_by(4000) {
        put(&channel, first..first + 4000).unwrap();
    }
    assert_eq!(drain(&channel), list(0..16_000));
}
