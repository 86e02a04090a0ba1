//! Torn, damaged and missing files.

use std::path::Path;

use file_channel::flume::Import;
use file_channel::{Channel, Error};

use crate::cases::unpack;
use crate::forge::FILLER;
use crate::support::*;

const LOG: &str = "data0/log-1";

/// Three transactions of two events each, and no checkpoint.
fn six_events() -> (Flume, Vec<u64>) {
    let mut flume = Flume::start(1, 1000);
    let pointers = [0..2, 2..4, 4..6].into_iter().flat_map(|it| flume.put_all(it)).collect();
    (flume, pointers)
}

#[track_caller]
fn stop(flume: &Flume) -> (String, usize) {
    match flume.import("stop") {
        Err(Error::FlumeCorrupt { file, offset, .. }) => {
            (file.strip_prefix(THEIRS).unwrap_or(&file).display().to_string(), offset as usize)
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_last_record_torn_anywhere_is_reported_and_left_out() {
    let (whole, pointers) = six_events();
    let (last_put, end) = (offset(pointers[5]), whole.files[LOG].len());
    let commit = end - 36;
    for cut in (last_put + 1..end).filter(|cut| *cut != commit) {
        for rest in [&[][..], &[FILLER; 100], &[0; 100]] {
            let (flume, disk) = (whole.clone(), whole.simulate());
            let bytes = [&whole.files[LOG][..cut], rest].concat();
            // Zeros can happen to complete the record.
            let is_whole = |end| bytes.get(..end) == Some(&whole.files[LOG][..end]);
            if is_whole(if cut < commit { commit } else { end }) {
                continue;
            }
            disk.write_file(Path::new(THEIRS).join(LOG), &bytes).unwrap();
            let import = Import::prepare(&flume.dirs(THEIRS), OURS, &options(&disk), |_, _| ());
            let (mut import, channel) = (import.unwrap(), memory(10));
            import.store_all(&channel).unwrap();
            let torn: Vec<_> = import.report().torn_tails.iter().map(|it| it.offset).collect();
            let start = if cut < commit { last_put } else { commit };
            assert_eq!((drain(&channel), torn), (list(0..4), vec![start as u64]), "cut at {cut}");
        }
    }
}

#[test]
fn a_spoilt_frame_or_body_stops_the_import_and_skipping_costs_one_event() {
    let (whole, pointers) = six_events();
    let (start, end) = (offset(pointers[2]), offset(pointers[3]));
    // The frame, the body, and the checksum. Nothing protects ids and headers.
    for at in (start..start + 6).chain(end - 11..end) {
        for byte in [0x01, 0x55, FILLER, 0xff].into_iter().filter(|it| *it != whole.files[LOG][at])
        {
            let mut flume = whole.clone();
            flume.file(LOG)[at] = byte;
            if at == end - 10 && flume.import("stop").is_ok_and(|it| it.0 == list(0..6)) {
                // The checksum has become a field that nobody knows.
                continue;
            }
            assert_eq!(stop(&flume), (LOG.into(), start), "{byte} at {at}");
            let (events, report) = flume.import("skip").unwrap();
            assert_eq!(events, [0, 1, 3, 4, 5], "{byte} at {at}");
            assert_eq!((report.damage.len(), report.damage[0].offset), (1, start as u64));
        }
    }
}

#[test]
fn a_blank_stretch_is_not_taken_for_the_end_or_for_struck_out_records() {
    for blank in [0, FILLER] {
        let (mut flume, pointers) = six_events();
        let start = offset(pointers[2]);
        flume.file(LOG)[start..offset(pointers[4])].fill(blank);
        assert_eq!(stop(&flume), (LOG.into(), start));
        assert_eq!(flume.import("skip").unwrap().0, [0, 1, 4, 5]);
    }
}

#[test]
fn a_last_commit_that_is_whole_but_wrong_is_not_torn() {
    let (mut flume, _) = six_events();
    let end = flume.files[LOG].len();
    flume.file(LOG)[end - 5] = 9;
    assert_eq!(stop(&flume), (LOG.into(), end - 36));
}

#[test]
fn a_torn_put_that_a_later_file_commits_is_damage() {
    let mut flume = Flume::start(1, 1000);
    let tx = flume.begin();
    let pointers = ["0", "1"].map(|body| flume.put(tx, body));
    flume.file(LOG).truncate(offset(pointers[1]) + 40);
    flume.roll();
    flume.commit_puts(tx);
    assert_eq!(stop(&flume), (LOG.into(), offset(pointers[1])));
}

#[test]
fn damage_that_only_delivery_meets_keeps_the_events_before_it_and_can_then_be_skipped() {
    let (mut flume, pointers) = six_events();
    flume.checkpoint(&pointers, &[], &[]);
    flume.file(LOG)[offset(pointers[3]) - 11] ^= 1;
    let channel = memory(100);
    assert!(matches!(flume.import_into(&channel), Err(Error::FlumeCorrupt { .. })));
    assert_eq!(channel.stats().events, 2);

    let mut import = flume.prepare("skip").unwrap();
    import.store_all(&channel).unwrap();
    assert_eq!((drain(&channel), import.report().unreadable), (vec![0, 1, 3, 4, 5], 1));
    assert_eq!(flume.import_into(&channel).unwrap().imported, 0);
}

#[test]
fn a_missing_file_is_noticed_before_anything_is_stored() {
    let (mut whole, mut pointers) = six_events();
    whole.roll();
    pointers.extend(whole.put_all(6..8));
    whole.checkpoint(&pointers, &[], &[]);
    whole.roll();
    whole.put_all(8..10);
    for (gone, left) in [
        (&[LOG, "data0/log-1.meta"][..], 6..10),
        (&["data0/log-3"], 0..8),
        (&["data0/log-3.meta"], 0..10),
    ] {
        let mut flume = whole.clone();
        flume.files.retain(|name, _| !gone.contains(&name.as_str()));
        assert!(flume.prepare("stop").is_err());
        assert_eq!(stop(&flume), (gone[0].into(), 0));
        assert_eq!(flume.import("skip").unwrap().0, list(left));
    }
}

#[test]
fn leftovers_and_strangers_beside_the_data_files_do_no_harm() {
    let (mut flume, _) = six_events();
    let side_file = flume.files.remove("data0/log-1.meta").unwrap();
    flume.files.insert("data0/log-1.meta.tmp".into(), side_file);
    for empty in ["log-2", "log-3", "log-3.meta", "log-4", "log-4.meta.tmp"] {
        flume.files.insert(format!("data0/{empty}"), Vec::new());
    }
    flume.files.insert("data0/log-1.gz".into(), vec![1; 50]);
    assert_eq!(flume.import("stop").unwrap().0, list(0..6));
}

#[test]
fn a_bad_checkpoint_gives_way_to_the_backup_or_to_a_full_replay() {
    let (mut whole, pointers) = six_events();
    // The log has no takes, so the events tell whether a checkpoint was used.
    whole.checkpoint(&pointers[1..], &[], &[]);
    assert_eq!(whole.import("stop").unwrap().0, list(1..6));
    let backup = whole.files.iter().filter_map(|(name, bytes)| {
        Some((format!("backup/{}", name.strip_prefix("checkpoint/")?), bytes.clone()))
    });
    whole.files.extend(backup.collect::<Vec<_>>());
    let faults =
        [("checkpoint", 0), ("checkpoint", 15), ("checkpoint", 32), ("checkpoint.meta", 2)];
    for (name, at) in faults.into_iter().chain([("inflightputs", 3), ("inflighttakes", 31)]) {
        let mut flume = whole.clone();
        flume.file(&format!("checkpoint/{name}"))[at] ^= 1;
        assert_eq!(flume.import("stop").unwrap().0, list(0..6), "{name} at {at}");
        flume.files.insert("backup/backupComplete".into(), Vec::new());
        assert_eq!(flume.import("stop").unwrap().0, list(1..6), "{name} at {at}");
        flume.file(&format!("backup/{name}"))[at] ^= 1;
        assert!(stop(&flume).0.starts_with("backup/"));
        assert_eq!(flume.import("skip").unwrap().0, list(0..6));
    }
}

#[test]
fn format_v2_tells_a_torn_end_from_damage() {
    let dir = tempfile::tempdir().unwrap();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/flume/fixtures");
    unpack(&fixtures.join("v2_headers.tar.gz"), dir.path());
    let bytes = std::fs::read(dir.path().join("v2_headers/data/log-1")).unwrap();
    let starts: Vec<_> = memchr::memmem::find_iter(&bytes, b"\x7f\xde\xad\xbe\xef").collect();
    let mut flume = Flume::start(1, 0);
    flume.files = [(LOG.into(), bytes)].into();

    let (mut torn, last) = (flume.clone(), starts[starts.len() - 1]);
    torn.file(LOG).truncate(last + 3);
    assert_eq!(torn.prepare("stop").unwrap().report().torn_tails[0].offset, last as u64);
    flume.file(LOG)[starts[1] + 2] = 0;
    assert_eq!(stop(&flume), (LOG.into(), starts[1]));
    assert_eq!(flume.prepare("skip").unwrap().report().damage.len(), 1);
}
