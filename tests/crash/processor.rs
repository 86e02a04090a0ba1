//! A processor over three file channels. Each batch goes to two or three of them, so the deciding
//! channel varies, and each channel syncs either at every commit or hardly ever.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use file_channel::processor::Route;
use file_channel::testing::SimDisk;
use file_channel::{ChannelProcessor, Event, FileChannel, SyncPolicy, Take, Transaction};

use crate::harness::{Crash, Oracle, Trial};

const NAMES: [&str; 3] = ["/a", "/b", "/c"];

/// A body starts with its batch's number and a bit for each of its channels.
fn goes_to(event: &Event, channel: usize) -> bool {
    event.body()[1] & (1 << channel) != 0
}

struct History {
    policies: [SyncPolicy; 3],
    batches: Vec<Vec<Event>>,
    /// The batches that must still be there. Earlier ones were taken, and a later one is under way.
    acknowledged: Range<usize>,
    /// Where `acknowledged` starts once the takes under way have committed.
    taken_up_to: usize,
}

impl History {
    fn open(&self, disk: &SimDisk) -> ([FileChannel; 3], ChannelProcessor) {
        let options = FileChannel::options().disk(disk.clone()).without_background_thread();
        let options = options.max_file_size(4096).min_free_space(0);
        let open = |index: usize| options.clone().sync(self.policies[index]).open(NAMES[index]);
        let channels = [0, 1, 2].map(|index| open(index).unwrap());
        let mut builder =
            ChannelProcessor::builder().selector(|event: &Event, route: &mut Route| {
                (0..3)
                    .filter(|index| goes_to(event, *index))
                    .for_each(|i| route.required(NAMES[i]));
            });
        for (name, channel) in NAMES.into_iter().zip(&channels) {
            builder = builder.channel(name, channel.clone());
        }
        (channels, builder.build().unwrap())
    }

    fn share(&self, channel: usize, batches: Range<usize>) -> Vec<Event> {
        let events = self.batches[batches].iter().flatten();
        events.filter(|event| goes_to(event, channel)).cloned().collect()
    }
}

impl Oracle for History {
    type Recovered = ([FileChannel; 3], ChannelProcessor);

    fn recover(&self, disk: &SimDisk, _: Crash, _: &mut Rng) -> Self::Recovered {
        let (channels, processor) = self.open(disk);
        let held = channels.each_ref().map(|channel| {
            assert_eq!(channel.prepared().unwrap(), []);
            assert_eq!(channel.cursors().unwrap(), [].into());
            channel.begin().unwrap().take_batch(Take::events(1000)).unwrap()
        });
        let all_end_at = |end| {
            let starts = [self.acknowledged.start, self.taken_up_to];
            (0..3).all(|index| starts.iter().any(|s| held[index] == self.share(index, *s..end)))
        };
        let counts = held.each_ref().map(Vec::len);
        assert!(all_end_at(self.acknowledged.end) || all_end_at(self.batches.len()), "{counts:?}");
        (channels, processor)
    }

    fn carry_on(&self, _: &SimDisk, (channels, processor): Self::Recovered, _: &mut Rng) {
        let before = channels.each_ref().map(|channel| channel.stats().available + 1);
        processor.process(Event::new(vec![0, 0b111])).unwrap();
        assert_eq!(channels.map(|channel| channel.stats().available), before);
    }
}

pub fn workload(trial: &mut Trial) {
    let rarely = SyncPolicy::Interval(Duration::from_secs(3600));
    let policies = [(); 3].map(|()| if trial.rng.bool() { SyncPolicy::Commit } else { rarely });
    let mut history = History { policies, batches: Vec::new(), acknowledged: 0..0, taken_up_to: 0 };
    let disk = trial.new_disk();
    let (channels, processor) = history.open(&disk);
    // Other workloads cut the creation of a channel.
    disk.recorded_steps();
    for number in 0..10 {
        trial.doing = format!("batch {number}");
        let mut body = vec![number, [0b011, 0b101, 0b110, 0b111][trial.rng.usize(0..4)]];
        body.resize(trial.rng.usize(2..900), number);
        let batch = vec![Event::new(body); trial.rng.usize(1..4)];
        history.batches.push(batch.clone());
        processor.process_batch(batch).unwrap();
        disk.recorded_steps().iter().for_each(|step| trial.crash(step, &history));
        history.acknowledged.end += 1;
        trial.crash_disk(&disk, "the batch", &history);

        if number % 5 == 4 {
            history.taken_up_to = history.acknowledged.end;
            for channel in &channels {
                let mut tx = channel.begin().unwrap();
                tx.take_batch(Take::events(1000)).unwrap();
                tx.commit().and_then(|_| channel.checkpoint()).unwrap();
            }
            disk.recorded_steps().iter().for_each(|step| trial.crash(step, &history));
            history.acknowledged.start = history.taken_up_to;
        }
    }
}
