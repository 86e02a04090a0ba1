use std::fs;
use std::path::{Path, PathBuf};

use file_channel::sink::{CoordinatedDriver, DirectorySink, DriverOptions};
use file_channel::{Error, FileChannel};
use tempfile::tempdir;

use crate::{numbered, open, put};

fn driver(channel: &FileChannel, name: &str, out: &Path) -> CoordinatedDriver<DirectorySink> {
    let sink = DirectorySink::new(out, "log", |events, file| {
        events.iter().for_each(|e| file.extend(e.body()))
    });
    CoordinatedDriver::new(channel, sink, DriverOptions::new(name)).unwrap()
}

/// Leaves the events 0 and 1 pre-committed, as checkpoint 1.
fn pending(channel: &FileChannel, out: &Path) -> CoordinatedDriver<DirectorySink> {
    put(channel, &numbered(0..2));
    let mut driver = driver(channel, "test", out);
    driver.restore(None).unwrap();
    driver.snapshot_state(1).unwrap();
    driver
}

fn only_file(dir: &Path) -> PathBuf {
    let files: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 1, "{files:?}");
    files[0].clone()
}

#[test]
fn a_file_hides_behind_a_dot_until_its_commit_and_other_drivers_leave_it_alone() {
    let ((channel, _dir), out) = (open(), tempdir().unwrap());
    let mut own = pending(&channel, out.path());
    driver(&channel, "other", out.path()).restore(None).unwrap();
    let name = |path: PathBuf| path.file_name().unwrap().to_str().unwrap().to_owned();
    assert!(name(only_file(out.path())).starts_with('.'));

    own.notify_checkpoint_complete(1).unwrap();
    assert!(name(only_file(out.path())).starts_with(&channel.id()));
    assert_eq!(fs::read(only_file(out.path())).unwrap(), b"01");
}

#[test]
fn a_directory_that_was_swapped_does_not_pass_for_a_commit() {
    let ((channel, _dir), root) = (open(), tempdir().unwrap());
    let (out, away) = (root.path().join("out"), root.path().join("away"));
    drop(pending(&channel, &out));
    fs::rename(&out, &away).unwrap();
    assert!(matches!(
        driver(&channel, "test", &out).restore(Some(1)),
        Err(Error::SinkFailed { .. })
    ));
    assert_eq!(channel.stats().events, 2);

    fs::rename(&away, &out).unwrap();
    driver(&channel, "test", &out).restore(Some(1)).unwrap();
    assert_eq!(fs::read(only_file(&out)).unwrap(), b"01");
}

#[test]
fn an_unfinished_file_that_is_deleted_under_a_running_driver_is_written_again() {
    let ((channel, _dir), out) = (open(), tempdir().unwrap());
    let mut driver = pending(&channel, out.path());
    fs::remove_file(only_file(out.path())).unwrap();
    driver.notify_checkpoint_complete(1).unwrap_err();
    driver.notify_checkpoint_complete(1).unwrap();
    assert_eq!(fs::read(only_file(out.path())).unwrap(), b"01");
}

#[test]
fn a_file_that_another_run_has_finished_is_not_written_again() {
    let ((channel, _dir), out) = (open(), tempdir().unwrap());
    let mut driver = pending(&channel, out.path());
    let unfinished = only_file(out.path());
    let token = &unfinished.file_stem().unwrap().to_str().unwrap()[1..];
    fs::rename(&unfinished, out.path().join(format!("{token}.log"))).unwrap();

    driver.notify_checkpoint_complete(1).unwrap();
    assert_eq!(fs::read(only_file(out.path())).unwrap(), b"01");
    assert_eq!(channel.stats().events, 0);
}
