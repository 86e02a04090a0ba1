use file_channel::Error;

use crate::*;

/// `None` if the channel was closed first, which is the only failure allowed.
#[track_caller]
fn unless_closed<T>(outcome: Result<T>) -> Option<T> {
    assert!(matches!(outcome, Ok(_) | Err(Error::Closed)), "{:?}", outcome.err());
    outcome.ok()
}

/// Runs `interrupt` beside two producers and a consumer. Gives what the channel must hold then.
fn interrupt_traffic(channel: &FileChannel, wait: Duration, interrupt: impl Fn()) -> Vec<u64> {
    let producers = spawn_each(channel, 2, |channel, producer| {
        let numbers = 2 * producer..2 * producer + 2;
        Vec::from_iter(numbers.filter(|number| unless_closed(put(channel, *number)).is_some()))
    });
    let consumer = spawn(channel, move |channel| unless_closed(take(channel, 1, wait)));
    (0..below(200)).for_each(|_| shuttle::thread::sleep(Duration::ZERO));
    interrupt();
    let mut held = join(producers).concat();
    for number in consumer.join().unwrap().unwrap_or_default() {
        held.remove(held.binary_search(&number).expect("a refused put was delivered"));
    }
    held
}

#[test]
fn closing_keeps_exactly_the_acknowledged_commits_and_ends_all_io() {
    explore(|disk| {
        let channel = options(&disk).open(DIR).unwrap();
        let steps_at_close = std::cell::Cell::new(0);
        let held = interrupt_traffic(&channel, FOREVER, || {
            channel.close().unwrap();
            steps_at_close.set(disk.counters().steps);
        });
        assert_eq!(sorted(durable(&disk)), held);
        assert_eq!(disk.counters().steps, steps_at_close.get());
    });
}

#[test]
fn reopening_keeps_exactly_the_acknowledged_commits() {
    explore(|disk| {
        let channel = options(&disk).open(DIR).unwrap();
        let held = interrupt_traffic(&channel, BRIEFLY, || channel.reopen().unwrap());
        assert_eq!(sorted(drain(&channel)), held);
    });
}

#[test]
fn closing_from_two_threads_wakes_waiting_puts_and_takes() {
    explore(|disk| {
        let channel = options(&disk).capacity(1).open(DIR).unwrap();
        let mut holds_the_room = channel.begin().unwrap();
        holds_the_room.put(event(0)).unwrap();
        let producer = spawn(&channel, |channel| put(channel, 1));
        let consumer = spawn(&channel, |channel| take(channel, 1, FOREVER));
        join(spawn_each(&channel, 2, |channel, _| channel.close().unwrap()));
        assert!(matches!(producer.join().unwrap(), Err(Error::Closed)));
        assert!(matches!(consumer.join().unwrap(), Err(Error::Closed)));
        assert!(matches!(holds_the_room.commit(), Err(Error::Closed)));
    });
}
