//! `take` removes only what has been handed over.

use std::fs::{self, File};
use std::io::Read;

use file_channel::Transaction;
use rustix::process::Signal;

use crate::support::{Running, Scratch, log_lines, wait_until};

#[test]
fn take_removes_as_many_as_asked_and_peek_removes_none() {
    let scratch = Scratch::holding(log_lines(0..20));
    assert_eq!(scratch.run("peek ch -n 3").quiet(), log_lines(0..3));
    assert_eq!(scratch.run("take ch -n 0").quiet(), "");
    assert_eq!(scratch.run("take ch -n 7 --batch 3").quiet(), log_lines(0..7));
    scratch.run("take ch -n 7 --batch 3 --output out").quiet();
    assert_eq!(scratch.read("out"), log_lines(7..14));
    assert_eq!(scratch.run("take ch -n 99").quiet(), log_lines(14..20));
    assert_eq!(scratch.run("take ch").quiet(), "");
}

#[test]
fn batches_reach_a_file_in_order() {
    let scratch = Scratch::holding(log_lines(0..2_000));
    let out = File::create(scratch.path("out")).unwrap();
    Running::start(scratch.command("take ch --batch 7").stdout(out)).finish().quiet();
    assert!(scratch.read("out") == log_lines(0..2_000));
    assert_eq!(scratch.held(), "");
}

#[test]
fn output_appends_after_ending_a_partial_line() {
    let scratch = Scratch::holding("a\nb\nc\n");
    scratch.write("out", "old\ncut sho");
    scratch.run("take ch -n 1 --output out").quiet();
    scratch.run("take ch -n 1 --output out").quiet();
    assert_eq!(scratch.read("out"), "old\ncut sho\na\nb\n");
}

#[test]
fn an_output_that_fails_costs_no_event() {
    let scratch = Scratch::holding("a\nb\n");
    scratch.run("take ch --output missing/out").exits(1, &["missing/out"]);
    scratch.write("read-only", "");
    let read_only = File::open(scratch.path("read-only")).unwrap();
    let take = Running::start(scratch.command("take ch --batch 1").stdout(read_only));
    take.finish().exits(1, &["standard output", "stays in the channel"]);
    assert_eq!(scratch.held(), "a\nb\n");
}

#[test]
fn a_reader_that_leaves_ends_take_quietly_and_its_unfinished_batch_stays() {
    let scratch = Scratch::holding("a\nb\nc\nd\ne\n");
    let mut take = scratch.start("take ch --batch 2");
    take.take_stdout().read_exact(&mut [0; "a\nb\nc\nd".len()]).unwrap();
    take.finish().quiet();
    assert_eq!(scratch.held(), "c\nd\ne\n");
}

#[test]
fn a_reader_that_leaves_ends_peek_and_an_idle_follow_quietly() {
    let scratch = Scratch::holding(log_lines(0..10_000));
    let mut peek = scratch.start("peek ch");
    drop(peek.take_stdout());
    peek.finish().quiet();

    let mut take = scratch.start("take ch --follow");
    take.take_stdout().read_exact(&mut vec![0; log_lines(0..10_000).len()]).unwrap();
    take.finish().quiet();
    assert_eq!(scratch.held(), "");
}

#[test]
fn a_signal_rolls_back_the_batch_of_a_reader_that_is_stuck() {
    // More than a pipe holds, so that `take` is blocked in a write.
    let scratch = Scratch::holding(log_lines(0..10_000));
    let mut take = scratch.start("take ch");
    let mut pipe = take.take_stdout();
    pipe.read_exact(&mut [0]).unwrap();
    take.stop(Signal::TERM).quiet();
    assert_eq!(scratch.status()["events"], 10_000);
}

#[test]
fn a_signal_leaves_each_event_in_the_file_or_in_the_channel() {
    let scratch = Scratch::holding(log_lines(0..5_000));
    let take = scratch.start("take ch --follow --batch 1 --output out");
    wait_until("some output", || !scratch.read("out").is_empty());
    take.stop(Signal::INT).quiet();
    assert!(scratch.read("out") + &scratch.held() == log_lines(0..5_000));
}

#[test]
fn follow_waits_for_the_channel_without_creating_it() {
    let scratch = Scratch::new();
    let take = scratch.start("take ch --follow -n 2");
    take.wait_for_note("waiting for a channel");
    assert!(!scratch.path("ch").exists());
    // As the owner, `put` may wait for the take, and that for its output to be read.
    scratch.write("input", "a\nb\nc\n");
    let put = scratch.start("put ch input");
    assert_eq!(take.finish().ok(), "a\nb\n");
    put.finish().ok();
}

#[test]
fn a_signal_ends_the_wait_for_the_channel() {
    let scratch = Scratch::new();
    let take = scratch.start("take ch --follow");
    take.wait_for_note("waiting for a channel");
    assert_eq!(take.stop(Signal::INT).ok(), "");
}

#[test]
fn a_rotated_output_is_opened_again() {
    let scratch = Scratch::holding(log_lines(0..20_000));
    let take = scratch.start("take ch --batch 1 --output out");
    wait_until("some output", || !scratch.read("out").is_empty());
    fs::rename(scratch.path("out"), scratch.path("out.1")).unwrap();
    wait_until("output to the new file", || !scratch.read("out").is_empty());
    take.stop(Signal::TERM).quiet();
    assert!(scratch.read("out.1") + &scratch.read("out") + &scratch.held() == log_lines(0..20_000));
}

#[test]
fn take_warns_of_events_that_prepared_transactions_hold() {
    let scratch = Scratch::holding("a\nb\n");
    {
        let channel = scratch.open();
        let mut tx = channel.begin().unwrap();
        tx.take().unwrap();
        tx.prepare("undecided").unwrap();
    }
    let take = scratch.run("take ch");
    assert_eq!(take.exits(0, &["1 event", "1 prepared transaction"]).text(), "b\n");
}
