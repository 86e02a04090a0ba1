//! A command that waits asks once, and a signal or its reader's end still stops it.

use std::time::Duration;

use file_channel::remote::SharedChannel;
use rustix::process::Signal;

use crate::support::{Scratch, wait_until};

#[test]
fn waiting_commands_make_no_further_attempts_and_end_at_a_signal() {
    for (words, input, code) in [("take ch --follow --output out", "", 0), ("put ch", "a\nb\n", 4)]
    {
        let scratch = Scratch::new();
        scratch.write("ch/channel.toml", "capacity = 1");
        scratch.feed("put ch", if input.is_empty() { "a\n" } else { "" }).ok();
        let owner = SharedChannel::open(scratch.path("ch")).unwrap();
        let attempts = || owner.stats().put_attempts + owner.stats().take_attempts;
        let mut command = scratch.start(words);
        command.send(input);
        // The first event goes through. The put's second is refused once, and then waited for.
        let expected = if input.is_empty() { 1 } else { 3 };
        wait_until("the wait", || attempts() >= expected);
        std::thread::sleep(Duration::from_millis(350));
        assert!(attempts() <= expected + 1, "{words}: {}", attempts());
        command.stop(Signal::TERM).exits(code, &[]);
    }
}

#[test]
fn an_idle_take_ends_when_its_reader_leaves() {
    let scratch = Scratch::holding("a\n");
    let mut take = scratch.start("take ch --follow");
    assert_eq!(take.read_line(), "a\n");
    wait_until("the commit", || scratch.held().is_empty());
    drop(take.take_stdout());
    take.finish().quiet();
}

#[test]
fn a_path_cannot_add_a_line_to_a_report() {
    let (scratch, dir) = (Scratch::new(), "ch\nforged");
    for body in ["first-body\n", "second\n"] {
        scratch.feed(&format!("put {dir}"), body).ok();
    }
    let files = std::fs::read_dir(scratch.path(dir)).unwrap().map(|entry| entry.unwrap().path());
    for file in files {
        let mut bytes = std::fs::read(&file).unwrap();
        if let Some(at) = bytes.windows(10).position(|window| window == b"first-body") {
            bytes[at..at + 10].fill(b'x');
            std::fs::write(file, bytes).unwrap();
        }
    }
    for words in ["verify", "dump", "repair", "repair --apply"] {
        let report = scratch.run(&format!("{words} {dir}")).text();
        assert!(
            report.contains("ch\\u000aforged") && !report.contains("\nforged"),
            "{words}: {report}"
        );
    }
}

#[test]
fn commands_that_wait_without_end_fail_once_their_channel_is_deleted() {
    let scratch = Scratch::holding("one\n");
    let serve = scratch.start("serve ch");
    serve.wait_for_note("serving");
    let mut take = scratch.start("take ch --follow");
    assert_eq!(take.read_line(), "one\n");
    crate::support::wait_until("the take's commit", || scratch.status()["events"] == 0);
    std::fs::remove_dir_all(scratch.path("ch")).unwrap();
    serve.finish().exits(1, &["was deleted"]);
    assert_ne!(take.finish().code, Some(0));

    scratch.feed("put ch", "two\n").ok();
    let mut owner = scratch.start("take ch --follow");
    assert_eq!(owner.read_line(), "two\n");
    crate::support::wait_until("the take's commit", || scratch.status()["events"] == 0);
    std::fs::remove_dir_all(scratch.path("ch")).unwrap();
    owner.finish().exits(1, &["was deleted"]);
}
