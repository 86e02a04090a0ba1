#![cfg(feature = "cli")]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use file_channel::testing::SimDisk;

use crate::{numbered, on, put};

#[test]
fn stats_serialise_even_with_a_path_that_is_not_text() {
    let channel = on(&SimDisk::new(1)).open(OsStr::from_bytes(b"/c\xff")).unwrap();
    put(&channel, &numbered(0..2)).unwrap();
    let json = serde_json::to_value(channel.stats()).unwrap();
    assert_eq!((&json["events"], &json["health"]), (&2.into(), &"healthy".into()));
    assert_eq!(json["file"]["totals"]["dropped"], 0);
    assert!(json["file"]["oldest_file"][0].as_str().unwrap().starts_with("/c\u{fffd}/"));
}
