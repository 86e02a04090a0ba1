//! Errors whose advice cannot be followed, and limits that do not give what the manual says.

use file_channel::testing::SimDisk;
use file_channel::{Channel, Error, Event, MemoryChannel, Take, Transaction, WhenFull};

use crate::support::*;

#[test]
fn one_cursor_too_many_is_not_blamed_on_the_batch() {
    let channel = open(&SimDisk::new(1));
    let set = |names: std::ops::Range<u32>| {
        let mut tx = channel.begin()?;
        names.into_iter().try_for_each(|name| tx.set_cursor(&name.to_string(), ""))?;
        tx.commit()
    };
    set(0..4096).unwrap();
    let error = set(4096..4097).unwrap_err();
    assert!(matches!(error, Error::TransactionFull { .. }));
    assert!(error.to_string().contains("remove those") && !error.to_string().contains("batches"));
}

fn refusal(channel: &dyn Channel) -> String {
    let put = || channel.begin()?.put(event(9));
    let error = std::thread::scope(|scope| scope.spawn(put).join()).unwrap().unwrap_err();
    assert!(matches!(error, Error::Full { .. }));
    error.to_string()
}

#[test]
fn a_full_channel_with_nothing_to_take_names_what_holds_it() {
    for policy in [WhenFull::Wait, WhenFull::DropOldest] {
        let file = options(&SimDisk::new(1)).capacity(1).when_full(policy).open(DIR).unwrap();
        let memory = MemoryChannel::options().capacity(1).when_full(policy);
        let memory = memory.keep_alive(std::time::Duration::ZERO).open().unwrap();
        for channel in [&file as &dyn Channel, &memory] {
            let mut tx = channel.begin().unwrap();
            tx.put(event(0)).unwrap();
            assert!(refusal(channel).contains("open puts"));
            tx.commit().unwrap();
            if policy == WhenFull::Wait {
                assert!(refusal(channel).contains("take events"));
            }
            let mut tx = channel.begin().unwrap();
            tx.take().unwrap();
            assert!(refusal(channel).contains("open takes"));
        }
        let mut tx = file.begin().unwrap();
        tx.take().unwrap();
        tx.prepare("x").unwrap();
        let advice = refusal(&file);
        assert!(advice.contains("prepared") && !advice.contains("take"), "{advice}");
    }
}

#[test]
fn most_of_max_bytes_is_left_for_events_whatever_the_size_of_the_files() {
    const MAX_BYTES: u64 = 16 << 20;
    for (file_size, body_len) in [(4096, 250), (4096, 2100), (64 << 10, 250), (64 << 20, 250)] {
        let disk = SimDisk::new(1);
        let channel =
            options(&disk).max_file_size(file_size).max_bytes(MAX_BYTES).open(DIR).unwrap();
        let batch = vec![Event::new(vec![7; body_len]); 20];
        let put = || {
            let mut tx = channel.begin()?;
            tx.put_batch(&batch).and_then(|()| tx.commit())
        };
        while put().is_ok() {
            assert!(disk.space_used() <= MAX_BYTES);
        }
        let events = channel.stats().events;
        let share = events * (body_len as u64 + 6) * 100 / MAX_BYTES;
        assert!(share >= 85, "{share}% with files of {file_size} and events of {body_len}");

        let mut tx = channel.begin().unwrap();
        assert_eq!(tx.take_batch(Take::events(10_000)).unwrap().len() as u64, events.min(10_000));
        tx.commit().unwrap();
        put().unwrap();
    }
}
