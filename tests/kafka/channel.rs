use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use file_channel::kafka::KafkaChannel;
use file_channel::testing::{Conformance, Part};
use file_channel::{Channel, Event, Take};

use crate::cluster;

#[test]
fn it_passes_the_parts_of_the_conformance_suite_that_apply() {
    let (cluster, topics) = (cluster(), AtomicU32::new(0));
    let suite = Conformance::new(|setup| {
        let name = format!("conformance-{}", topics.fetch_add(1, Ordering::Relaxed));
        cluster.create_topic(&name, 1, &[]);
        let options = KafkaChannel::options().transaction_capacity(setup.transaction_capacity);
        options.max_event_size(setup.max_event_size).open(cluster.topic(&name), &name)
    });
    let left_out =
        [Part::Capacity, Part::DropOldest, Part::Cursors, Part::Ids, Part::Counters, Part::Model];
    left_out.into_iter().fold(suite, Conformance::without).run();
}

#[test]
fn the_next_member_of_the_group_gets_what_no_take_committed() {
    let cluster = cluster();
    cluster.create_topic("group", 1, &[]);
    let open = || KafkaChannel::open(cluster.topic("group"), "group").unwrap();
    let events: Vec<Event> =
        (0..6).map(|n| Event::new(n.to_string()).with_header("key", "k")).collect();
    let first = open();
    let mut tx = first.begin().unwrap();
    tx.put_batch(&events).and_then(|()| tx.commit()).unwrap();
    let mut tx = first.begin().unwrap();
    assert_eq!(tx.take_batch(Take::events(2)).unwrap(), events[..2]);
    tx.commit().unwrap();

    // A later take that commits first must not carry the offset past an open one.
    let mut open_take = first.begin().unwrap();
    open_take.take().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut tx = first.begin().unwrap();
            assert_eq!(tx.take().unwrap().as_ref(), Some(&events[3]));
            tx.commit().unwrap();
        });
    });
    let stats = first.stats();
    assert_eq!((stats.puts, stats.takes, stats.takes_in_flight), (6, 3, 1));
    first.close().unwrap();
    let second = open();
    assert_eq!(
        second.begin().unwrap().take_batch(Take::events(9).wait(Duration::ZERO)).unwrap(),
        events[2..]
    );
}
