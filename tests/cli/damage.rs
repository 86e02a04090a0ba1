//! One flipped byte, from its discovery to its repair.

use std::fs;

use crate::support::{Scratch, log_lines};

/// A hundred events, with a flipped byte in the body of number 50. Also gives the file's name.
fn damaged_channel() -> (Scratch, String) {
    let scratch = Scratch::holding(log_lines(0..100));
    assert_eq!(scratch.run("verify ch").quiet(), "100 events intact, no damage\n");
    let (name, mut bytes) =
        scratch.files().into_iter().find(|(name, _)| name.starts_with("log-")).unwrap();
    let offset = memchr::memmem::find(&bytes, b"0000050 INFO").unwrap();
    bytes[offset + 9] ^= 1;
    scratch.write(&format!("ch/{name}"), bytes);
    (scratch, name)
}

#[test]
fn looking_at_damage_reports_it_and_changes_nothing() {
    let (scratch, file) = damaged_channel();
    let before = scratch.files();
    let found = scratch.run("verify ch").exits(3, &["repair"]).text();
    assert!(found.contains(&file) && found.contains("99 events intact"), "{found}");
    assert!(scratch.run("dump ch").exits(3, &[]).text().contains("\tdamage\t"));
    assert_eq!(scratch.run("peek ch").exits(3, &[&file, "offset"]).text(), log_lines(0..50));
    let plan = scratch.run("repair ch").ok();
    assert!(plan.contains(&file) && plan.contains("--apply"), "{plan}");
    assert!(scratch.files() == before);
    assert!(!scratch.path("ch/quarantine").exists());
}

#[test]
fn take_stops_at_the_damage_and_a_repair_costs_that_one_event() {
    let (scratch, file) = damaged_channel();
    scratch.run("take ch --batch 7 --output out").exits(3, &[&file, "offset", "repair"]);
    assert_eq!(scratch.read("out"), log_lines(0..50));

    assert!(scratch.run("repair ch --apply").ok().contains("removed 1 event\n"));
    assert!(fs::read_dir(scratch.path("ch/quarantine")).unwrap().count() > 0);
    assert_eq!(scratch.run("verify ch").quiet(), "49 events intact, no damage\n");
    assert!(scratch.run("repair ch --apply").ok().contains("nothing to repair"));
    assert_eq!(scratch.status()["repaired"], 1);
    assert_eq!(scratch.run("take ch").ok(), log_lines(51..100));
}

#[test]
fn skipping_damage_warns_and_delivers_the_rest() {
    let (scratch, file) = damaged_channel();
    let take = scratch.run("take ch --set on-damage=skip");
    assert_eq!(take.exits(0, &["warning", &file]).text(), log_lines(0..50) + &log_lines(51..100));
    assert_eq!(scratch.status()["skipped"], 1);
}
