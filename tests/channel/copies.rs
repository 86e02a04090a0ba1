//! A copy of a channel leaves its original alone.

use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::Command;

use file_channel::testing::SimDisk;
use file_channel::{Error, FileChannel, FileOptions, inspect};
use tempfile::TempDir;

use crate::{drain, numbered, options, put};

const EVENTS: usize = 2000;

fn with_dir(dir: impl Into<PathBuf>) -> FileOptions {
    options().max_file_size(4096).data_dirs([dir])
}

fn fill(channel: FileChannel) {
    numbered(0..EVENTS).chunks(50).for_each(|batch| put(&channel, batch));
    channel.close().unwrap();
}

/// A closed channel `q`, with about half of its files in `d`.
fn original() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    fill(with_dir(root.path().join("d")).open(root.path().join("q")).unwrap());
    root
}

fn cp(root: &TempDir, words: &str) {
    assert!(
        Command::new("cp").args(words.split(' ')).current_dir(root).status().unwrap().success()
    );
}

fn contents(root: &TempDir) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries =
        ["q", "d"].into_iter().flat_map(|dir| fs::read_dir(root.path().join(dir)).unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[track_caller]
fn assert_drains(options: &FileOptions, dir: impl AsRef<Path>) {
    assert!(inspect::verify(&dir, options).unwrap().damage.is_empty());
    let channel = options.open(dir).unwrap();
    assert_eq!(drain(&channel), numbered(0..EVENTS));
    // So that drained files are recycled, and written again.
    fill(channel);
}

#[test]
fn draining_a_whole_copy_changes_nothing_in_the_original() {
    for (flags, is_from_first_release) in
        [("-a", false), ("-r", false), ("-al", false), ("-a", true)]
    {
        let root = original();
        let path = |name| root.path().join(name);
        if is_from_first_release {
            let owner = fs::read(path("d/owner")).unwrap();
            fs::write(path("d/owner"), &owner[..33]).unwrap();
        }
        fs::create_dir(path("backup")).unwrap();
        cp(&root, &format!("{flags} q d backup"));
        let before = contents(&root);

        assert_drains(&with_dir(path("backup/d")), path("backup/q"));
        assert!(contents(&root) == before, "cp {flags}");
        assert_drains(&with_dir(path("d")), path("q"));
    }
}

#[test]
fn a_copy_that_names_the_originals_directory_is_refused_by_every_call() {
    let root = original();
    cp(&root, "-a q copy");
    let (copy, before) = (root.path().join("copy"), contents(&root));
    for options in [options(), with_dir(root.path().join("d")), with_dir("../d")] {
        let errors = [
            options.open(&copy).err(),
            inspect::status(&copy, &options).err(),
            inspect::peek(&copy, &options).err(),
            inspect::verify(&copy, &options).err(),
            inspect::repair(&copy, &options).err(),
            inspect::dump(&copy, &options, |_| ControlFlow::Continue(())).err(),
        ];
        for error in errors {
            assert!(matches!(error, Some(Error::InvalidSetting { .. })), "{error:?}");
            assert!(error.unwrap().to_string().contains("is a copy"));
        }
    }
    assert!(contents(&root) == before);
}

#[test]
fn a_copy_does_not_pass_for_whole_thanks_to_the_originals_files() {
    let root = original();
    let path = |name: &str| root.path().join(name);
    cp(&root, "-a q copy");
    cp(&root, "-a d copy-d");
    fs::remove_file(path("copy-d").join(&crate::data_files(path("d"))[0])).unwrap();
    let (options, before) = (with_dir(path("copy-d")), contents(&root));

    assert!(!inspect::verify(path("copy"), &options).unwrap().damage.is_empty());
    assert!(inspect::repair(path("copy"), &options).unwrap().events_removed > 0);
    drain(&options.open(path("copy")).unwrap());
    assert!(contents(&root) == before);
}

/// The simulated disk gives all directories one identity, as a file system's snapshot does.
#[test]
fn a_snapshot_is_told_from_its_original_while_that_is_in_place() {
    let disk = SimDisk::new(1);
    let options = with_dir("/d").disk(disk.clone());
    fill(options.open("/q").unwrap());
    let own_files = Vec::from_iter(disk.files().into_iter().filter(|path| path.starts_with("/q")));
    for path in &own_files {
        let copy = Path::new("/snapshot").join(path.file_name().unwrap());
        disk.write_file(copy, &disk.read_file(path).unwrap()).unwrap();
    }
    assert!(matches!(options.open("/snapshot"), Err(Error::InvalidSetting { .. })));

    own_files.iter().for_each(|path| disk.delete_file(path).unwrap());
    assert_drains(&options, "/snapshot");
}

#[test]
fn a_renamed_channel_opens_and_so_does_one_that_is_restored_in_place() {
    let root = original();
    let path = |name| root.path().join(name);
    fs::create_dir(path("backup")).unwrap();
    cp(&root, "-a q d backup");

    fs::rename(path("q"), path("renamed")).unwrap();
    assert_drains(&options(), path("renamed"));

    fs::remove_dir_all(path("renamed")).unwrap();
    fs::remove_dir_all(path("d")).unwrap();
    cp(&root, "-a backup/q backup/d .");
    assert_drains(&options(), path("q"));
}

#[test]
fn a_channel_that_was_moved_by_copying_says_how_to_open_it() {
    let root = original();
    let path = |name| root.path().join(name);
    cp(&root, "-a q moved");
    fs::remove_dir_all(path("q")).unwrap();

    let advice = options().open(path("moved")).unwrap_err().to_string();
    assert!(advice.contains(&format!("delete {}", path("d/owner").display())), "{advice}");
    fs::remove_file(path("d/owner")).unwrap();
    assert_drains(&options(), path("moved"));
}
