use std::time::Duration;

use file_channel::{Channel, Error, Event, MemoryChannel, Take, WhenFull};

use crate::{drain, in_memory, numbered, put};

#[test]
fn bodies_are_not_copied() {
    let (channel, events) = (in_memory(1), [Event::new(vec![1; 100])]);
    put(&channel, &events).unwrap();
    assert_eq!(drain(&channel)[0].body().as_ptr(), events[0].body().as_ptr());
}

#[test]
fn puts_and_takes_commit_or_roll_back_together() {
    let channel = in_memory(4);
    put(&channel, &numbered(0..2)).unwrap();
    for commits in [false, true] {
        let mut tx = channel.begin().unwrap();
        tx.put_batch(&numbered(2..3)).unwrap();
        assert_eq!(tx.take_batch(Take::events(1)).unwrap(), numbered(0..1));
        if commits {
            tx.commit().unwrap();
        }
    }
    assert_eq!(drain(&channel), numbered(1..3));
}

#[test]
fn the_byte_capacity_refuses_or_drops() {
    let options = MemoryChannel::options().byte_capacity(10).keep_alive(Duration::ZERO);
    let [a, b, c] = ["aaaa", "bbbb", "ccc"].map(|body| [Event::new(body)]);
    let waits = options.open().unwrap();
    let drops = options.when_full(WhenFull::DropOldest).open().unwrap();
    for channel in [&waits, &drops] {
        put(channel, &a).and_then(|()| put(channel, &b)).unwrap();
        let too_large = put(channel, &[Event::new(vec![0; 11])]);
        assert!(matches!(too_large, Err(Error::EventTooLarge { .. })));
    }
    assert!(matches!(put(&waits, &c), Err(Error::Full { limit }) if limit.name == "byte-capacity"));
    put(&drops, &c).unwrap();
    assert_eq!(drain(&drops), [b, c].concat());
}

#[test]
fn a_limit_of_zero_is_refused_by_name() {
    let options = MemoryChannel::options;
    for (options, name) in
        [(options().capacity(0), "capacity"), (options().byte_capacity(0), "byte-capacity")]
    {
        assert!(matches!(options.open(), Err(Error::InvalidSetting { key, .. }) if key == name));
    }
}
