//! Imports a collection of Flume's directories that is too large to keep here:
//!
//! ```text
//! FLUME_CASES=DIR cargo test --test flume-cases
//! ```
//!
//! `DIR/fixtures` and `DIR/upstream` are like `tests/flume/fixtures`, and share `DIR/README.md`.

mod cases;

use std::path::PathBuf;

#[test]
fn every_case_gives_what_flume_delivered() {
    let root = PathBuf::from(std::env::var_os("FLUME_CASES").expect("set FLUME_CASES"));
    for dir in ["fixtures", "upstream"].map(|name| root.join(name)) {
        let count = cases::check_all(&dir, &root.join("README.md"));
        assert!(count > 0, "there is no case in {}", dir.display());
        println!("{count} cases in {}", dir.display());
    }
}
