//! The processors of a loaded agent.

use file_channel::flume::Agent;
use file_channel::{Event, Take};

use crate::config::{SAMPLE, load};

fn counts(agent: &Agent) -> [u64; 3] {
    ["disk", "fast", "spill"].map(|name| agent.channel(name).unwrap().stats().events)
}

fn send(agent: &Agent, source: &str, event: Event) {
    agent.processor(source).unwrap().process(event).unwrap();
}

#[test]
fn each_listed_channel_and_source_is_there() {
    let (_scratch, agent) = load(SAMPLE);
    assert!(agent.channel_names().eq(["disk", "fast", "spill"]));
    assert!(agent.source_names().eq(["beats", "syslog", "web"]));
    agent.close().unwrap();
    assert!(agent.processor("web").unwrap().process(Event::new("late")).is_err());
}

#[test]
fn replicating_goes_on_past_a_full_optional_channel() {
    let (_scratch, agent) = load(SAMPLE);
    (0..5).for_each(|_| send(&agent, "web", Event::new("hit")));
    assert_eq!(counts(&agent), [5, 3, 0]);
}

#[test]
fn multiplexing_follows_its_mappings_and_its_default() {
    let (_scratch, agent) = load(SAMPLE);
    send(&agent, "syslog", Event::new("").with_header("level", "error"));
    assert_eq!(counts(&agent), [1, 1, 0]);
    send(&agent, "syslog", Event::new("").with_header("level", "info"));
    send(&agent, "syslog", Event::new(""));
    assert_eq!(counts(&agent), [1, 1, 2]);
}

#[test]
fn load_balancing_takes_turns() {
    let (_scratch, agent) = load(SAMPLE);
    (0..6).for_each(|_| send(&agent, "beats", Event::new("")));
    assert_eq!(counts(&agent), [3, 0, 3]);
}

#[test]
fn static_keeps_a_header_that_is_there_and_timestamp_replaces_one() {
    let (_scratch, agent) = load(SAMPLE);
    send(&agent, "web", Event::new(""));
    send(&agent, "web", Event::new("").with_headers([("city", "Oslo"), ("timestamp", "1")]));
    let events = agent.channel("disk").unwrap().begin().unwrap().take_batch(Take::events(2));
    let events = events.unwrap();
    assert_eq!([0, 1].map(|n| events[n].header("city")), [Some("Zürich"), Some("Oslo")]);
    assert!(events.iter().all(|event| event.header("timestamp").unwrap().len() == 13));
}

#[test]
fn host_names_this_machine() {
    let keys = ["type = HOST", "useIP = false", "hostHeader = from"];
    let keys = keys.map(|key| format!("a1.sources.beats.interceptors.h.{key}\n")).concat();
    let (_scratch, agent) = load(&format!("{SAMPLE}a1.sources.beats.interceptors = h\n{keys}"));
    send(&agent, "beats", Event::new(""));
    let event = agent.channel("disk").unwrap().begin().unwrap().take().unwrap().unwrap();
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(event.header("from"), Some(name.trim()));
}
