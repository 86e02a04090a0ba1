//! A queue whose idea of its own size drifts from the truth.

use std::time::Duration;

use file_channel::testing::SimDisk;
use file_channel::{Error, OnDamage, Take, Transaction};

use crate::support::*;

const CAPACITY: u64 = 60;

#[test]
fn the_size_stays_true_through_kills_rollbacks_time_outs_and_skips() {
    let open = |disk: &SimDisk| {
        let options = options(disk).capacity(CAPACITY).keep_alive(Duration::from_micros(200));
        options.on_damage(OnDamage::Skip).open(DIR).unwrap()
    };
    let (mut refusals, mut skipped) = (0, 0);
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut disk = SimDisk::new(seed);
        let mut channel = open(&disk);
        let (mut next, mut intact) = (0, Vec::new());
        for _ in 0..100 {
            let count = rng.usize(1..25);
            let batch = next..next + count as u64;
            next = batch.end;
            match rng.u8(0..10) {
                0..4 => match put(&channel, batch.clone()) {
                    Ok(_) => intact.extend(batch),
                    Err(Error::Full { .. }) => refusals += 1,
                    Err(error) => panic!("seed {seed}: {error}"),
                },
                4 => {
                    let taken = take(&channel, count).unwrap();
                    assert_eq!(taken, Vec::from_iter(intact.drain(..taken.len())), "seed {seed}");
                }
                5 => {
                    let take = Take::events(count).wait(Duration::from_micros(200));
                    channel.begin().unwrap().take_batch(take).unwrap();
                }
                6 | 7 => {
                    let mut tx = channel.begin().unwrap();
                    let refused = batch.map(event).try_for_each(|event| tx.put(event));
                    assert!(matches!(refused, Ok(()) | Err(Error::Full { .. })));
                    if rng.bool() {
                        disk = disk.kill();
                        channel = open(&disk);
                    }
                }
                _ if intact.is_empty() => {}
                _ => {
                    channel.close().unwrap();
                    let (file, offset) = locate(&disk, intact.remove(rng.usize(0..intact.len())));
                    disk.flip_bits(file, offset, 1).unwrap();
                    channel = open(&disk);
                }
            }
        }

        let skips = || channel.stats().file.unwrap().totals.skipped;
        let (reported, skipped_before) = (channel.stats().events, skips());
        assert_eq!(try_drain(&channel).0, intact, "seed {seed}");
        assert_eq!(reported, intact.len() as u64 + skips() - skipped_before, "seed {seed}");
        skipped += skips();

        let stats = channel.stats();
        assert_eq!([stats.events, stats.puts_in_flight, stats.bytes], [0; 3], "seed {seed}");
        put(&channel, 0..CAPACITY).expect("an empty channel accepts its whole capacity");
        assert!(matches!(put(&channel, 0..1), Err(Error::Full { .. })));
    }
    assert!(refusals > 0 && skipped > 0);
}
