use std::thread;

use file_channel::{Error, Event, Transaction};
use tempfile::tempdir;

use crate::options;

#[test]
fn a_cursor_changes_with_its_transaction_and_survives_rotation_and_restarts() {
    let dir = tempdir().unwrap();
    let channel = options().max_file_size(4096).open(&dir).unwrap();
    let mut tx = channel.begin().unwrap();
    tx.set_cursor("kept", "1").unwrap();
    tx.set_cursor("removed", "2").unwrap();
    assert_eq!(channel.cursor("kept").unwrap(), None);
    tx.commit().unwrap();

    let mut tx = channel.begin().unwrap();
    tx.set_cursor("kept", "rolled back").unwrap();
    tx.rollback().unwrap();
    let mut tx = channel.begin().unwrap();
    tx.remove_cursor("removed").unwrap();
    tx.put(Event::new(vec![0; 20_000])).unwrap();
    tx.commit().unwrap();

    channel.reopen().unwrap();
    assert_eq!(Vec::from_iter(channel.cursors().unwrap()), [("kept".to_owned(), "1".into())]);
}

#[test]
fn compare_and_set_lets_one_of_a_group_win_and_stores_nothing_of_the_losers() {
    let dir = tempdir().unwrap();
    let channel = options().open(&dir).unwrap();
    let increment = || loop {
        let seen = channel.cursor("n").unwrap();
        let mut tx = channel.begin().unwrap();
        tx.expect_cursor("n", seen.as_deref()).unwrap();
        tx.set_cursor("n", [seen.map_or(0, |value| value[0]) + 1]).unwrap();
        tx.put(Event::new("")).unwrap();
        match tx.commit() {
            Err(Error::CursorConflict { name }) => assert_eq!(name, "n"),
            committed => break committed.unwrap(),
        }
    };
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..25).for_each(|_| _ = increment()));
        }
    });
    assert_eq!(channel.cursor("n").unwrap().unwrap(), [200].as_slice());
    assert_eq!(channel.stats().events, 200);
}

#[test]
fn cursors_are_limited_in_name_value_and_total_but_can_always_move() {
    let dir = tempdir().unwrap();
    let channel = options().open(&dir).unwrap();
    let set = |name: &str, value: &[u8]| {
        let mut tx = channel.begin()?;
        tx.set_cursor(name, value)?;
        tx.commit()
    };
    assert!(matches!(set("", b""), Err(Error::InvalidArgument { .. })));
    assert!(matches!(set(&"n".repeat(256), b""), Err(Error::InvalidArgument { .. })));
    assert!(matches!(set("n", &[0; 4097]), Err(Error::InvalidArgument { .. })));
    let stored = (0..100).take_while(|n| set(&format!("{n:02}"), &[0; 4096]).is_ok()).count();
    assert_eq!(stored, 63);
    assert!(matches!(set("more", &[0; 4096]), Err(Error::TransactionFull { .. })));
    set("00", &[1; 4096]).unwrap();
}
