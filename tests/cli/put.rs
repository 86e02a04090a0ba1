//! Batches, back-pressure, signals and the footprint of `put`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use crate::support::{Scratch, log_lines, wait_until};

#[test]
fn files_and_standard_input_are_stored_in_the_order_given() {
    let scratch = Scratch::new();
    scratch.write("one", "a\nb");
    scratch.write("two", "\u{FEFF}d\n");
    scratch.feed("put ch one - two", "c").quiet();
    assert_eq!(scratch.held(), "a\nb\nc\nd\n");
}

#[test]
fn each_commit_is_acknowledged_with_the_running_total() {
    let acks = Scratch::new().feed("put ch --batch 4 --ack", log_lines(0..10)).quiet();
    assert_eq!(acks, "4\n8\n10\n");
}

#[test]
fn a_pause_in_the_input_commits_the_whole_lines_before_it() {
    let scratch = Scratch::new();
    let mut put = scratch.start("put ch --ack");
    put.send("\n");
    assert_eq!(put.read_line(), "1\n");
    put.send("b\nunfini");
    assert_eq!(put.read_line(), "2\n");
    assert_eq!(scratch.held(), "\nb\n");
    put.send("shed");
    assert_eq!(put.finish().quiet(), "3\n");
    assert_eq!(scratch.held(), "\nb\nunfinished\n");
}

#[test]
fn a_header_option_yields_to_the_lines_own_header() {
    let scratch = Scratch::new();
    let input = "{\"body\":\"1\"}\n{\"headers\":{\"a\":\"own\"},\"body\":\"2\"}";
    scratch.feed("put ch --format jsonl --header a=x=y --header b=", input).quiet();
    let printed = scratch.run("peek ch --format jsonl").quiet();
    assert_eq!(
        printed.lines().collect::<Vec<_>>(),
        [
            r#"{"headers":{"a":"x=y","b":""},"body":"1"}"#,
            r#"{"headers":{"a":"own","b":""},"body":"2"}"#
        ]
    );
}

#[test]
fn a_batch_larger_than_a_transaction_becomes_shorter_batches() {
    let scratch = Scratch::new();
    let options = "ch --batch 1000 --set transaction-capacity=100";
    let acks = scratch.feed(&format!("put {options} --ack"), log_lines(0..250)).quiet();
    assert_eq!(acks, "100\n200\n250\n");
    assert_eq!(scratch.run(&format!("take {options}")).quiet(), log_lines(0..250));
}

#[test]
fn a_batch_larger_than_the_capacity_still_passes_under_drop_oldest() {
    let scratch = Scratch::new();
    scratch.write("ch/channel.toml", "capacity = 10\nwhen-full = \"drop-oldest\"\n");
    scratch.feed("put ch --batch 1000", log_lines(0..95)).ok();
    assert_eq!(scratch.held(), log_lines(85..95));
    assert_eq!(scratch.status()["dropped"], 85);
}

#[test]
fn a_full_channel_stores_every_line_that_fits() {
    let scratch = Scratch::holding(log_lines(0..30));
    scratch.write("ch/channel.toml", "capacity = 107\nkeep-alive = \"0s\"\n");
    let put = scratch.feed("put ch --ack", log_lines(30..500));
    put.exits(4, &["line 78", "capacity = 107", "stored 77 events"]);
    assert_eq!(put.last_ack(), 77);
    assert_eq!(scratch.held(), log_lines(0..107));
}

#[test]
fn a_byte_limit_stops_put_at_the_line_that_it_names() {
    let scratch = Scratch::new();
    let input = format!("{}\n", "x".repeat(9_999)).repeat(2_000);
    let put = scratch.feed("put ch --ack --set max-bytes=16MiB --set keep-alive=0s", input);
    let stored = put.last_ack();
    put.exits(4, &["max-bytes", &format!("line {}:", stored + 1)]);
    assert!(stored > 0);
    assert_eq!(scratch.status()["events"], stored);
}

#[test]
fn a_waiting_put_names_the_limit_once_and_gives_up_after_keep_alive() {
    let put = Scratch::new().feed("put ch --set capacity=2 --set keep-alive=350ms", "a\nb\nc\n");
    put.exits(4, &["line 3", "stored 2 events"]);
    assert_eq!(put.stderr.matches("waiting for room").count(), 1);
}

#[test]
fn a_put_that_waits_for_ever_has_committed_what_fits_and_heeds_a_signal() {
    let scratch = Scratch::new();
    let mut put = scratch.start("put ch --set capacity=3");
    put.send(log_lines(0..5));
    put.wait_for_note("capacity = 3");
    assert_eq!(scratch.held(), log_lines(0..3));
    put.stop(Signal::TERM).exits(4, &["line 4", "stored 3 events"]);
}

#[test]
fn a_signal_commits_the_whole_lines_read_and_reports_the_unfinished_one() {
    for signal in [Signal::INT, Signal::TERM] {
        let scratch = Scratch::new();
        let mut put = scratch.start("put ch --batch 2 --ack");
        // One write is one read, so the first ack shows that all of it has been read.
        put.send("a\nb\nc\nunfini");
        assert_eq!(put.read_line(), "2\n");
        assert_eq!(put.stop(signal).exits(0, &["line 4", "not stored"]).text(), "3\n");
        assert_eq!(scratch.held(), "a\nb\nc\n");
    }
}

#[test]
fn a_signal_before_the_last_file_is_a_failure() {
    let scratch = Scratch::new();
    scratch.write("later", "b\n");
    let mut put = scratch.start("put ch - later --ack");
    put.send("a\n");
    assert_eq!(put.read_line(), "1\n");
    put.stop(Signal::TERM).exits(1, &["signal", "stored 1 event"]);
}

#[test]
fn a_named_pipe_is_read_once_its_writer_comes() {
    let scratch = Scratch::new();
    assert!(scratch.program("mkfifo", "pipe").status().unwrap().success());
    let put = scratch.start("put ch pipe");
    wait_until("the channel", || scratch.path("ch/pid").exists());
    scratch.write("pipe", "a\nb\n");
    put.finish().quiet();
    assert_eq!(scratch.held(), "a\nb\n");
}

#[test]
fn a_new_channel_is_small_and_further_runs_add_no_files() {
    let scratch = Scratch::holding(log_lines(0..1));
    let entries = || fs::read_dir(scratch.path("ch")).unwrap().map(Result::unwrap);
    let allocated: u64 = entries().map(|entry| entry.metadata().unwrap().blocks() * 512).sum();
    assert!(allocated < 16 << 20, "{allocated} bytes");
    let files = entries().count();
    for n in 1..50 {
        scratch.feed("put ch", log_lines(n..n + 1)).quiet();
    }
    assert_eq!(entries().count(), files);
    assert_eq!(scratch.held(), log_lines(0..50));
}
