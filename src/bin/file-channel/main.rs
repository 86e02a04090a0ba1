//! The `file-channel` command.

fn main() {}
