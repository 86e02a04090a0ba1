//! What a command finds on its input, from a file in memory and, under `ulimit -f`, from a feeder.

use rustix::process::Signal;

use crate::support::{Running, Scratch, log_lines, wait_until};

const LIMITS: [&str; 2] = ["-f unlimited", "-f 16"];

/// The server does the writing, so the limit touches only the batch.
fn served() -> (Scratch, Running) {
    let scratch = Scratch::holding(log_lines(0..5000));
    let server = scratch.start("serve ch");
    server.wait_for_note("serving");
    (scratch, server)
}

#[test]
fn a_command_that_outlives_take_still_reads_its_whole_batch() {
    let slow = "(echo > started; until [ -e go ]; do sleep 0.01; done; wc -c > count) | cat";
    for (limit, signal) in
        LIMITS.into_iter().flat_map(|it| [(it, Signal::KILL), (it, Signal::TERM)])
    {
        let (scratch, _server) = served();
        let mut take = scratch.limited(limit, "take ch --exec");
        let take = Running::start(take.arg(slow).stdout(std::process::Stdio::null()));
        wait_until("the command", || scratch.path("started").exists());
        take.stop(signal);
        scratch.write("go", "");
        wait_until("the count", || scratch.read("count").ends_with('\n'));
        assert_eq!(scratch.read("count").trim(), log_lines(0..5000).len().to_string());
        assert_eq!(scratch.status()["events"], 5000);
    }
}

#[test]
fn only_a_command_that_leaves_input_unread_is_warned_of() {
    for limit in LIMITS {
        let (scratch, _server) = served();
        let run = |command| {
            Running::start(scratch.limited(limit, "take ch -n 1000 --exec").arg(command)).finish()
        };
        assert!(run("cat").quiet() == log_lines(0..1000));
        assert!(run("cat /dev/stdin").quiet() == log_lines(1000..2000));
        for careless in ["read line", "true"] {
            run(careless).exits(0, &["without reading", "1000 events"]);
        }
    }
}

#[test]
fn a_blank_command_is_refused_and_takes_nothing() {
    let scratch = Scratch::holding("one\n");
    for blank in ["", "\t\n"] {
        scratch.run(&format!("take ch --exec {blank}")).exits(2, &["give a command"]);
        assert_eq!(scratch.held(), "one\n");
    }
}
