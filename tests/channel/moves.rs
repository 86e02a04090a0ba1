//! Directories and files that are renamed, replaced or removed while their channel is open.

use std::fs;
use std::path::Path;

use file_channel::{Error, FileChannel, Result, Transaction, inspect};

use crate::{data_files, drain, numbered, options, put, take};

fn try_put(channel: &FileChannel) -> Result<()> {
    let mut tx = channel.begin()?;
    tx.put_batch(&numbered(0..1))?;
    tx.commit().map(drop)
}

#[test]
fn an_owner_goes_on_in_its_renamed_directory_and_leaves_the_old_path_alone() {
    let root = tempfile::tempdir().unwrap();
    let (path, aside) = (root.path().join("q"), root.path().join("q.old"));
    let options = options().max_file_size(4096);
    let old = options.open(&path).unwrap();
    put(&old, &numbered(0..100));

    fs::rename(&path, &aside).unwrap();
    let new = options.open(&path).unwrap();
    numbered(5000..7000).chunks(50).for_each(|batch| put(&new, batch));
    new.close().unwrap();

    numbered(100..2000).chunks(50).for_each(|batch| put(&old, batch));
    assert_eq!(take(&old, 1000), numbered(0..1000));
    old.reopen().unwrap();
    assert_eq!(old.stats().events, 1000);
    old.close().unwrap();
    assert!(matches!(old.reopen(), Err(Error::Moved { .. })));

    for (dir, held) in [(path, 5000..7000), (aside, 1000..2000)] {
        assert!(inspect::verify(&dir, &options).unwrap().damage.is_empty());
        assert_eq!(drain(&options.open(dir).unwrap()), numbered(held));
    }
}

#[test]
fn nothing_is_acknowledged_once_it_could_not_be_found_again() {
    fn newest(dir: &Path) -> std::path::PathBuf {
        dir.join(data_files(dir).pop().unwrap())
    }
    let harms: [fn(&Path); 3] = [
        |dir| fs::remove_dir_all(dir).unwrap(),
        |dir| fs::remove_file(newest(dir)).unwrap(),
        // As rsync does it.
        |dir| {
            fs::copy(newest(dir), dir.join("temporary")).unwrap();
            fs::rename(dir.join("temporary"), newest(dir)).unwrap();
        },
    ];
    for (harm, sync) in harms.into_iter().flat_map(|harm| [(harm, "commit"), (harm, "1h")]) {
        let root = tempfile::tempdir().unwrap();
        let channel = options().set("sync", sync).unwrap().open(root.path().join("q")).unwrap();
        try_put(&channel).unwrap();
        harm(channel.dir());
        let error = try_put(&channel).unwrap_err();
        assert!(
            matches!(&error, Error::CommitUnknown { cause } if matches!(**cause, Error::Moved { .. })),
            "{error}"
        );
    }
}

#[test]
fn nor_is_anything_in_a_further_directory_once_the_channels_own_is_gone() {
    let root = tempfile::tempdir().unwrap();
    let (home, further) = (root.path().join("q"), root.path().join("d"));
    let channel = options().max_file_size(4096).data_dirs([&further]).open(&home).unwrap();
    while data_files(&further).is_empty() {
        try_put(&channel).unwrap();
    }
    fs::remove_dir_all(&home).unwrap();
    assert!(try_put(&channel).is_err());
}
