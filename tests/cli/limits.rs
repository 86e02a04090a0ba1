//! Commands under limits on descriptors and on the size of files, and an owner's failed sync.

use rustix::process::Signal;

use crate::support::{PROGRAM, Running, Scratch, log_lines};

#[test]
fn more_clients_than_the_owner_has_descriptors_take_turns_while_it_starts_new_files() {
    let scratch = Scratch::new();
    let server =
        Running::start(&mut scratch.limited("-n 32", "serve ch --set max-file-size=16KiB"));
    server.wait_for_note("serving");
    let mut idle: Vec<_> = (0..16).map(|_| scratch.start("put ch --ack")).collect();
    idle.iter_mut().for_each(|put| put.send("idle\n"));
    idle.iter_mut().for_each(|put| assert_eq!(put.read_line(), "1\n"));
    scratch.feed("put ch --batch 100", log_lines(0..2000)).ok();
    idle.iter_mut().for_each(|put| put.send("again\n"));
    idle.into_iter().for_each(|put| assert_eq!(put.finish().ok(), "2\n"));
    assert!(scratch.held() == "idle\n".repeat(16) + &log_lines(0..2000) + &"again\n".repeat(16));
    let notes = server.stop(Signal::TERM).stderr;
    assert!(!notes.contains("warning"), "{notes}");
}

#[test]
fn put_past_the_file_size_limit_says_how_many_events_it_stored() {
    let scratch = Scratch::new();
    // Smaller events would go into new files, each below the limit.
    scratch.write("input", log_lines(0..100) + &"x".repeat(5 << 20));
    let words = "put ch input --batch 50 --set keep-alive=0s";
    let put = Running::start(&mut scratch.limited("-f 4096", words)).finish();
    put.exits(1, &["File too large", "stored 100 events"]);
    assert_eq!(scratch.held(), log_lines(0..100));
}

#[test]
fn take_past_the_file_size_limit_leaves_each_event_whole_in_the_file_or_the_channel() {
    let scratch = Scratch::holding(log_lines(0..1000));
    let server = scratch.start("serve ch");
    server.wait_for_note("serving");
    let take = |words| Running::start(&mut scratch.limited("-f 16", words)).finish();
    take("take ch --to-dir files").exits(1, &["File too large", "took 0 events"]);
    let failed = take("take ch --batch 10 --output out");
    let out = scratch.read("out");
    failed.exits(1, &["File too large", &format!("took {} events", out.lines().count())]);
    assert!(!out.is_empty() && out + &scratch.held() == log_lines(0..1000));
}

#[cfg(target_os = "linux")]
#[test]
fn every_kind_of_owner_goes_on_after_a_sync_has_failed_for_a_client() {
    for owner in ["put ch", "serve ch", "take ch --follow --exec false"] {
        let scratch = Scratch::holding("");
        // The count is each thread's, and only the one that serves the long put gets so far.
        let fault = "-f -qq -o trace -e trace=fdatasync -e inject=fdatasync:error=EIO:when=20";
        let words = format!("-D {fault} {PROGRAM} {owner}");
        let running = Running::start(&mut scratch.program("strace", &words));
        crate::support::wait_until("the owner", || scratch.path("ch/socket").exists());
        scratch.feed("put ch --batch 1", log_lines(0..40)).exits(1, &["may or may not"]);
        scratch.feed("put ch", "after\n").ok();
        assert_eq!(scratch.status()["owner_pid"], running.pid());
        running.stop(Signal::TERM).exits(0, &["reopened"]);
        assert!(scratch.held().ends_with("after\n"));
    }
}
