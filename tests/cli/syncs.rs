//! The order of system calls, and what follows when a sync fails, as strace shows and causes them.
#![cfg(target_os = "linux")]

use std::collections::HashMap;

use crate::support::{Finished, PROGRAM, Running, Scratch, log_lines};

/// The start or the end of a system call.
struct Step {
    name: String,
    /// The path of its first argument.
    file: String,
    arguments: String,
    /// `None` at the start.
    succeeded: Option<bool>,
}

impl Step {
    fn starts_write(&self) -> bool {
        self.name.contains("write") && self.succeeded.is_none()
    }

    fn ends_sync(&self) -> bool {
        self.name.ends_with("sync") && self.succeeded == Some(true)
    }

    fn is_on_log(&self) -> bool {
        self.file.contains("/ch/log-")
    }
}

fn trace(scratch: &Scratch, fault: &str, words: &str) -> (Finished, Vec<Step>) {
    let calls = "write,pwrite64,pwritev,pwritev2,fdatasync,fsync";
    let options = format!("-f -y -qq -s 4096 -o trace -e trace={calls} {fault}");
    let mut strace = scratch.program("strace", options.trim_end());
    let finished = Running::start(strace.arg(PROGRAM).args(words.split(' '))).finish();
    let steps = parse(&scratch.read("trace"));
    assert!(!steps.is_empty(), "strace recorded nothing: {}", finished.stderr);
    (finished, steps)
}

/// A call takes two lines when another thread's comes in between.
fn parse(trace: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut under_way = HashMap::new();
    for (thread, call) in trace.lines().filter_map(|line| line.split_once(' ')) {
        let step = |start: &str, succeeded| {
            let (name, arguments) = start.trim_start().split_once('(')?;
            let file = arguments.split_once('<')?.1.split_once('>')?.0;
            let (name, file, arguments) = (name.into(), file.into(), arguments.into());
            Some(Step { name, file, arguments, succeeded })
        };
        if !call.trim_start().starts_with("<...") {
            under_way.insert(thread, call);
            steps.extend(step(call, None));
        }
        if !call.ends_with("<unfinished ...>") {
            let succeeded = call.rsplit_once(" = ").is_some_and(|(_, end)| !end.starts_with('-'));
            steps.extend(under_way.remove(thread).and_then(|start| step(start, Some(succeeded))));
        }
    }
    steps
}

#[test]
fn no_ack_precedes_the_sync_of_its_events() {
    let scratch = Scratch::new();
    scratch.write("input", (1..=60).map(|n| format!("event-{n}-end\n")).collect::<String>());
    let (put, steps) = trace(&scratch, "", "put ch input --batch 3 --ack");
    assert_eq!(put.quiet().lines().count(), 20);
    for acked in (3..=60).step_by(3) {
        let written = steps.iter().position(|step| {
            let holds_event = step.arguments.contains(&format!("event-{acked}-end"));
            step.is_on_log() && holds_event && step.succeeded == Some(true)
        });
        let written = written.unwrap();
        let ack = steps.iter().position(|step| {
            step.starts_write() && step.arguments.contains(&format!(">, \"{acked}\\n\""))
        });
        let between = &steps[written..ack.unwrap()];
        let on_same_file = between.iter().filter(|step| step.file == steps[written].file);
        let mut from_sync = on_same_file.skip_while(|step| step.name != "fdatasync");
        assert!(from_sync.any(Step::ends_sync), "ack {acked} came before its sync");
    }
}

#[test]
fn after_a_failed_sync_nothing_more_is_acknowledged_and_the_next_run_recovers() {
    let scratch = Scratch::holding("");
    let input = log_lines(0..100);
    scratch.write("input", &input);
    let fault = "-e inject=fdatasync:error=EIO:when=12";
    let (put, steps) = trace(&scratch, fault, "put ch input --batch 2 --ack");
    let acked = put.exits(1, &["Input/output error", "may or may not"]).last_ack();
    put.exits(1, &[&format!("stored at least {acked} events"), "channel: run the command again"]);
    assert!((2..24).contains(&acked), "{acked}");
    let failure = steps.iter().position(|step| step.succeeded == Some(false)).unwrap();
    assert!(!steps[failure..].iter().any(|step| step.arguments.starts_with("1<")));

    scratch.feed("put ch", "after\n").ok();
    let held = scratch.run("take ch").ok();
    let outcomes = [acked, acked + 2].map(|count| log_lines(0..count) + "after\n");
    assert!(outcomes.contains(&held), "{acked} acked, and this held:\n{held}");
}

#[test]
fn take_syncs_its_output_and_the_directory_before_each_commit() {
    let scratch = Scratch::holding(log_lines(0..30));
    scratch.write("sink/other", "");
    let (take, steps) = trace(&scratch, "", "take ch --batch 3 --output sink/out");
    take.quiet();
    let letters = steps.iter().filter_map(|step| match step.file.rsplit('/').next() {
        Some("sink") if step.ends_sync() => Some('D'),
        Some("out") if step.starts_write() => Some('W'),
        Some("out") if step.ends_sync() => Some('S'),
        _ if step.is_on_log() && step.ends_sync() => Some('c'),
        _ => None,
    });
    let order: String = letters.collect();
    // Opening and closing sync the log too.
    assert_eq!(order.trim_matches('c'), format!("D{}WS", "WSc".repeat(9)));
}

#[test]
fn a_failed_sync_of_the_output_keeps_the_batch_and_ends_take() {
    let scratch = Scratch::holding(log_lines(0..30));
    scratch.write("out", "");
    let fault = "-P out -e inject=fdatasync:error=EIO";
    let (take, _) = trace(&scratch, fault, "take ch --batch 3 --output out");
    take.exits(1, &["Input/output error", "stays in the channel"]);
    assert_eq!(scratch.read("out"), log_lines(0..3));
    assert_eq!(scratch.held(), log_lines(0..30));
}

#[test]
fn a_take_whose_commit_is_unknown_claims_neither_outcome() {
    for destination in ["--output out", "--exec cat"] {
        let scratch = Scratch::holding(log_lines(0..30));
        let fault = "-P ch/log-00000001 -e inject=fdatasync:error=EIO:when=8+";
        let (take, _) = trace(&scratch, fault, &format!("take ch --batch 1 {destination}"));
        take.exits(1, &["may or may not", "This run took at least"]);
        assert!(!take.stderr.contains("stays in the channel"), "{}", take.stderr);
    }
}
