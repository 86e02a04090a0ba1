//! `put --resume` and `put --follow`.

use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Scratch, log_lines, wait_until};

impl Scratch {
    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let mut file = File::options().append(true).create(true).open(self.path(name)).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
    }

    /// The pause gives the next file a later time of birth, which is as coarse as the kernel's tick.
    fn rotate(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
        std::thread::sleep(Duration::from_millis(15));
    }
}

#[test]
fn each_run_stores_only_what_is_new_and_a_last_line_waits_for_its_end() {
    let scratch = Scratch::new();
    scratch.append("app.log", "one\r\ntw");
    scratch.run("put ch app.log --resume").exits(0, &["line 2", "no end yet", "--final"]);
    scratch.append("app.log", "o\nthree");
    scratch.run("put ch ./app.log app.log --resume").ok();
    assert_eq!(scratch.held(), "one\ntwo\n");
    for _ in 0..2 {
        scratch.run("put ch app.log --resume --final").quiet();
        assert_eq!(scratch.held(), "one\ntwo\nthree\n");
    }
}

#[test]
fn utf16_resumes_at_any_byte() {
    let text = "\u{feff}né\r\n😀\nlast\n";
    let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let scratch = Scratch::new();
    for byte in bytes {
        scratch.append("app.log", [byte]);
        scratch.run("put ch app.log --resume").ok();
    }
    assert_eq!(scratch.held(), "né\n😀\nlast\n");
}

#[test]
fn a_renamed_file_is_continued_and_a_replaced_or_truncated_one_starts_again() {
    let scratch = Scratch::new();
    scratch.append("a", "1\n");
    scratch.run("put ch a --resume").quiet();
    scratch.rotate("a", "b");
    scratch.append("b", "2\n");
    scratch.run("put ch b --resume").quiet();
    scratch.write("b", "3\n4\n5\n");
    scratch.run("put ch b --resume").exits(0, &["truncated or rewritten"]);
    scratch.write("new", "3\n4\n5\n6\n");
    scratch.rotate("new", "b");
    scratch.run("put ch b --resume").exits(0, &["replaced"]);
    assert_eq!(scratch.held(), "1\n2\n3\n4\n5\n3\n4\n5\n6\n");
}

#[test]
fn rotations_between_runs_are_caught_up_in_order() {
    let scratch = Scratch::new();
    scratch.append("app.log", "from before our time\n");
    scratch.rotate("app.log", "app.log.9");
    scratch.append("app.log", "1\n");
    scratch.run("put ch app.log --resume").quiet();
    scratch.append("app.log", "2");
    scratch.rotate("app.log", "app.log.2");
    scratch.append("app.log", "3\n");
    scratch.append("app.log.2.gz", "not a log\n");
    scratch.rotate("app.log", "app.log.1");
    scratch.append("app.log", "4\n");
    for _ in 0..2 {
        scratch.run("put ch app.log --resume").quiet();
        assert_eq!(scratch.held(), "1\n2\n3\n4\n");
    }
}

#[test]
fn following_stores_every_line_once_through_rotations_and_kills() {
    let (scratch, mut rng) = (Scratch::new(), fastrand::Rng::with_seed(6));
    let all = log_lines(0..3050);
    scratch.append("app.log", log_lines(0..50));
    scratch.run("put ch app.log --resume").ok();
    let mut put = scratch.start("put ch app.log --follow");
    for round in 1..=60 {
        let lines = log_lines(round * 50..(round + 1) * 50);
        let (early, late) = lines.as_bytes().split_at(rng.usize(..lines.len()));
        scratch.append("app.log", early);
        std::thread::sleep(Duration::from_millis(rng.u64(..20)));
        if round % 4 == 0 {
            // The logger goes on writing to the old file until it is told to reopen.
            scratch.rotate("app.log", &format!("app.log.{round}"));
            scratch.append("app.log", "");
            scratch.append(&format!("app.log.{round}"), late);
        } else {
            scratch.append("app.log", late);
        }
        if rng.u8(..5) == 0 {
            put.stop(Signal::KILL);
            put = scratch.start("put ch app.log --follow");
        }
    }
    wait_until("the last line", || scratch.held().len() >= all.len());
    assert!(scratch.held() == all);
}

#[test]
fn the_positions_of_files_that_are_gone_do_not_pile_up() {
    let scratch = Scratch::new();
    for round in 0..4 {
        let names: Vec<String> = (0..200).map(|n| format!("logs/{round}-{n}")).collect();
        names.iter().for_each(|name| scratch.write(name, "line\n"));
        scratch.run(&format!("put ch --resume --set sync=1s {}", names.join(" "))).quiet();
        fs::remove_dir_all(scratch.path("logs")).unwrap();
    }
    let status = scratch.status();
    assert_eq!(status["events"], 800);
    assert!(status["cursors"].as_object().unwrap().len() <= 456);
}

#[test]
fn a_stream_cannot_be_resumed() {
    let scratch = Scratch::new();
    scratch.feed("put ch - --resume", "line\n").exits(2, &["regular file"]);
    assert!(!scratch.path("ch").exists());
}

#[test]
fn an_unseen_rotation_is_found_even_if_the_file_before_it_was_empty_or_is_gone() {
    for (first, expected) in [("", "2\n3\n"), ("1\n", "1\n2\n3\n")] {
        let scratch = Scratch::new();
        scratch.append("app.log", first);
        scratch.run("put ch app.log --resume").quiet();
        scratch.rotate("app.log", "compressed");
        scratch.append("app.log", "2\n");
        fs::remove_file(scratch.path("compressed")).unwrap();
        scratch.rotate("app.log", "app.log.1");
        scratch.append("app.log", "3\n");
        scratch.run("put ch app.log --resume").ok();
        assert_eq!(scratch.held(), expected);
    }
}

#[test]
fn positions_in_a_directory_that_is_away_are_kept() {
    let scratch = Scratch::new();
    let names: Vec<String> = (0..300).map(|n| format!("volume/{n}")).collect();
    names.iter().for_each(|name| scratch.write(name, "line\n"));
    let put_all = format!("put ch --resume --set sync=1s {}", names.join(" "));
    scratch.run(&put_all).quiet();
    scratch.rotate("volume", "unmounted");
    scratch.append("other.log", "line\n");
    scratch.run("put ch other.log --resume").quiet();
    scratch.rotate("unmounted", "volume");
    scratch.run(&put_all).quiet();
    assert_eq!(scratch.status()["events"], 301);
}
