//! Group commit, as strace sees it.

use std::path::Path;
use std::process::Command;
use std::sync::Barrier;

use file_channel::{Event, Transaction};

use crate::{as_child, child_dir, options, scratch};

const THREADS: usize = 64;
const COMMITS: usize = THREADS * 40;

#[test]
fn sixty_four_threads_that_commit_single_events_share_syncs_ten_to_one() {
    if let Some(dir) = child_dir() {
        return commit_from_many_threads(&dir);
    }
    let scratch = scratch();
    let (dir, trace) = (scratch.path().join("channel"), scratch.path().join("trace"));
    // With syncs as slow as a hard disk's, the result depends on neither the disk nor the load.
    let mut strace = Command::new("strace");
    strace.args(["-f", "--seccomp-bpf", "-e", "trace=fdatasync,fsync"]);
    strace.args(["-e", "inject=fdatasync:delay_exit=10ms", "-o"]).arg(&trace);
    strace.arg(std::env::current_exe().unwrap());
    let child = as_child(&mut strace, &dir).output().expect("this test needs strace");
    assert!(child.status.success(), "{child:?}");

    assert_eq!(options().open(&dir).unwrap().stats().events, COMMITS as u64);
    let syncs = std::fs::read_to_string(trace).unwrap().matches("sync(").count();
    println!("{COMMITS} commits, {syncs} syncs");
    assert!(syncs >= COMMITS / THREADS, "{syncs} syncs cannot cover one thread's commits");
    assert!(syncs * 10 <= COMMITS, "{COMMITS} commits took {syncs} syncs");
}

fn commit_from_many_threads(dir: &Path) {
    let (channel, start) = (options().open(dir).unwrap(), Barrier::new(THREADS));
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                start.wait();
                for _ in 0..COMMITS / THREADS {
                    let mut tx = channel.begin().unwrap();
                    tx.put(Event::new("one small event")).unwrap();
                    tx.commit().unwrap();
                }
            });
        }
    });
}
