//! Importing archives of directories that Flume wrote, and comparing with what Flume delivered.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

pub fn unpack(archive: &Path, into: &Path) {
    let status = Command::new("tar").arg("xzf").arg(archive).arg("-C").arg(into).status();
    assert!(status.expect("these tests need tar").success());
}

/// Every file and directory below `dir`, with the files' content.
pub fn tree(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            all.extend(tree(&path));
        }
        all.insert(path.clone(), fs::read(path).unwrap_or_default());
    }
    all
}

/// Checks each archive in `dir`, and gives how many there are. `readme` has a table row for each.
pub fn check_all(dir: &Path, readme: &Path) -> usize {
    let readme = fs::read_to_string(readme).unwrap();
    let names = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name());
    let names = names.filter_map(|name| Some(name.to_str()?.strip_suffix(".tar.gz")?.to_owned()));
    names.map(|name| check(dir, &name, &shuffled_lines(&readme, &name))).count()
}

fn shuffled_lines(readme: &str, case: &str) -> Vec<Range<usize>> {
    let row = readme.lines().find(|line| line.starts_with(&format!("| `{case}` |")));
    let cell = row.unwrap_or_else(|| panic!("{case} has no row")).rsplit('|').nth(1).unwrap();
    let number = |text: &str| text.trim().parse::<usize>().unwrap();
    let ranges = cell.split(',').filter_map(|range| range.split_once('-'));
    ranges.map(|(first, last)| number(first) - 1..number(last)).collect()
}

fn check(dir: &Path, case: &str, shuffled: &[Range<usize>]) {
    let scratch = tempfile::tempdir().unwrap();
    unpack(&dir.join(format!("{case}.tar.gz")), scratch.path());
    let flume = scratch.path().join(case);
    let before = tree(&flume);
    let run = |words: &str| -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_file-channel"));
        command.current_dir(&flume).args(words.split(' ')).output().unwrap()
    };
    let data_dirs = ["data", "data1", "data2", "data3"].into_iter();
    let data_dirs: Vec<_> = data_dirs.filter(|name| flume.join(name).exists()).collect();
    let import = format!(
        "flume import ../ours --checkpoint-dir checkpoint --backup-dir backup --data-dirs {}",
        data_dirs.join(",")
    );

    let first = run(&import);
    let said = String::from_utf8_lossy(&first.stderr);
    if case == "encrypted" {
        assert!(first.status.code() == Some(2) && said.contains("Drain the channel in Flume"));
        assert!(!scratch.path().join("ours").exists());
        return;
    }
    assert!(first.status.success(), "{case}: {said}");
    assert_eq!(said.contains("torn record"), case.starts_with("torn"), "{case}: {said}");
    assert!(run(&import).stdout.starts_with(b"imported 0 events"), "{case}");
    assert!(tree(&flume) == before, "{case}: Flume's files have changed");

    let parse = |lines: &[u8]| -> Vec<Value> {
        serde_json::Deserializer::from_slice(lines).into_iter().map(Result::unwrap).collect()
    };
    let mut expected = parse(&fs::read(dir.join(format!("{case}.expected.jsonl"))).unwrap());
    let put_number = |event: &Value| event["headers"]["id"].as_str()?.parse::<u64>().ok();
    for lines in shuffled {
        expected[lines.clone()].sort_by_key(|event| put_number(event).unwrap());
    }
    assert_eq!(parse(&run("take ../ours --format jsonl").stdout), expected, "{case}");
}
