//! The same through the command, as its users type it.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::*;

/// Gives the exit status, the output and the remarks.
fn run(scratch: &Scratch, words: &str, input: &str) -> (i32, String, String) {
    fs::write(scratch.path("input"), input).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_file-channel"));
    command.current_dir(&scratch.0).args(words.split(' '));
    let output = command.stdin(File::open(scratch.path("input")).unwrap()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[track_caller]
fn ok(scratch: &Scratch, words: &str, input: &str) -> String {
    let (code, output, remarks) = run(scratch, words, input);
    assert_eq!(code, 0, "{remarks}");
    output
}

fn lines(count: usize) -> String {
    (0..count)
        .map(|n| {
            format!(
                "{n:07} INFO GET /orders/{SECRET}/{} 200 ok, served from the cache of the east\n",
                n % 97
            )
        })
        .collect()
}

#[test]
fn compressed_lines_leave_small_files() {
    let (scratch, lines) = (Scratch::new(), lines(5000));
    ok(&scratch, "put ch --set compression=lz4", &lines);
    let stored = fs::metadata(scratch.path("ch/log-00000001")).unwrap().len() as usize;
    assert!(stored < lines.len() / 4, "{stored} of {}", lines.len());
    assert!(ok(&scratch, "take ch", "") == lines);
}

#[test]
fn an_encrypted_channel_shows_nothing_and_gives_nothing_without_its_key() {
    let (scratch, lines) = (Scratch::new(), lines(500));
    scratch.write_keys("2026=1");
    ok(&scratch, "put ch --set key-file=keys --set compression=lz4", &lines);
    assert!(scratch.leaks().is_empty());

    let before = scratch.files();
    scratch.write_keys("2026=2");
    for command in ["put ch", "take ch", "peek ch", "take ch --set on-damage=skip"] {
        for keys in ["", " --set key-file=keys", " --set key-file=absent"] {
            let (code, output, remarks) = run(&scratch, &format!("{command}{keys}"), "plain\n");
            assert!(code == 2 && output.is_empty() && remarks.contains("\"2026\""), "{remarks}");
        }
    }
    for command in ["status ch", "verify ch", "dump ch", "repair ch --apply"] {
        assert!(!ok(&scratch, command, "").contains(SECRET));
    }
    assert!(scratch.files() == before);

    scratch.write_keys("2026=1 2027=2");
    assert!(ok(&scratch, "take ch --set key-file=keys", "") == lines);
}

#[test]
fn a_relative_key_file_in_the_settings_starts_at_the_channel() {
    let scratch = Scratch::new();
    scratch.write_keys("k=1");
    fs::create_dir(scratch.dir()).unwrap();
    fs::write(scratch.path("ch/channel.toml"), "key-file = '../keys'\nencrypt = true\n").unwrap();
    ok(&scratch, "put ch", SECRET);
    assert!(scratch.leaks().is_empty());
    assert_eq!(ok(&scratch, "peek ch", ""), format!("{SECRET}\n"));

    fs::write(scratch.path("ch/channel.toml"), "lost-keys = 'k'\nencrypt = false\n").unwrap();
    let (code, _, remarks) = run(&scratch, "take ch", "");
    assert!(code == 2 && remarks.contains("one run only"), "{remarks}");
}

#[test]
fn a_key_file_that_everyone_can_read_is_remarked_on() {
    let scratch = Scratch::new();
    let keys = scratch.write_keys("k=1");
    let warns = || run(&scratch, "put ch --set key-file=keys", "").2.contains("chmod 600");
    assert!(!warns());
    fs::set_permissions(keys, fs::Permissions::from_mode(0o644)).unwrap();
    assert!(warns());
}
