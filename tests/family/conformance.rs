use file_channel::testing::{Conformance, Part, Setup, SimDisk};
use file_channel::{FileOptions, MemoryChannel, SpillableMemoryChannel};

use crate::own_channel::{self, MapChannel};

fn file_options(setup: Setup) -> FileOptions {
    crate::on(&SimDisk::new(1))
        .capacity(setup.capacity)
        .transaction_capacity(setup.transaction_capacity)
        .max_event_size(setup.max_event_size)
        .keep_alive(setup.keep_alive)
        .when_full(setup.when_full)
}

#[test]
fn the_file_channel_conforms() {
    Conformance::new(|setup| file_options(setup).open("/channel")).run();
}

#[test]
fn the_memory_channel_conforms() {
    let open = |setup: Setup| {
        MemoryChannel::options()
            .capacity(setup.capacity)
            .transaction_capacity(setup.transaction_capacity)
            .max_event_size(setup.max_event_size)
            .keep_alive(setup.keep_alive)
            .when_full(setup.when_full)
            .open()
    };
    Conformance::new(open).run();
}

#[test]
fn the_spillable_channel_conforms_with_no_some_or_ample_memory() {
    for events in [0, 2, 7, 100] {
        let options = SpillableMemoryChannel::options().memory_capacity(events);
        Conformance::new(|setup| options.clone().settings(file_options(setup)).open("/c")).run();
    }
}

#[test]
fn the_example_channel_conforms_in_what_it_offers() {
    own_channel::main().unwrap();
    let suite = Conformance::new(|setup| Ok(MapChannel::new(setup.capacity)));
    let lacks = [Part::Limits, Part::Capacity, Part::DropOldest, Part::Cursors, Part::Counters];
    lacks.into_iter().fold(suite, Conformance::without).without(Part::Concurrency).run();
}

#[test]
#[should_panic(expected = "not full")]
fn the_model_catches_a_channel_that_holds_too_much() {
    let suite = Conformance::new(|setup| Ok(MapChannel::new(setup.capacity + 1)));
    let lacks = [Part::Limits, Part::Capacity, Part::DropOldest, Part::Cursors, Part::Counters];
    lacks.into_iter().fold(suite, Conformance::without).without(Part::Concurrency).run();
}
