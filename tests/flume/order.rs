//! Which events come, and in what order.

use crate::support::*;

#[test]
fn events_in_flight_at_the_checkpoint_come_in_the_order_of_their_puts() {
    let mut flume = Flume::start(3, 1000);
    // Each goes to another directory, so their pointers are in no useful order.
    let taken: Vec<u64> = (0..6)
        .flat_map(|number| {
            flume.begin();
            flume.put_all([number])
        })
        .collect();
    assert!(!taken.is_sorted());
    let queued = flume.put_all(6..8);
    let (putter, takers) = (flume.begin(), [flume.begin(), flume.begin()]);
    let puts = ["8", "9", "10"].map(|body| flume.put(putter, body));
    let takes = [[4, 0, 3], [5, 1, 2]].map(|all| all.map(|index| taken[index]));
    let takes = [(takers[0], &takes[0][..]), (takers[1], &takes[1][..])];
    flume.checkpoint(&queued, &[(putter, &[puts[2], puts[0], puts[1]])], &takes);
    flume.put(putter, "11");
    flume.commit_puts(putter);
    assert_eq!(flume.import("stop").unwrap().0, list(0..12));
}

#[test]
fn what_was_rolled_back_or_left_open_does_not_count() {
    let mut flume = Flume::start(2, 1000);
    let pointers = flume.put_all(0..4);
    for is_rolled_back in [true, false] {
        let (putter, taker) = (flume.begin(), flume.begin());
        flume.put(putter, "99");
        flume.take(taker, pointers[1]);
        if is_rolled_back {
            [putter, taker].into_iter().for_each(|tx| flume.rollback(tx));
        }
    }
    flume.take_all(&pointers[..1]);
    assert_eq!(flume.import("stop").unwrap().0, list(1..4));
}

#[test]
fn takes_count_however_far_they_are_from_the_order_of_the_puts() {
    let mut flume = Flume::start(1, 1000);
    let mut pointers = flume.put_all(0..150_000);
    pointers.remove(149_000);
    pointers.remove(7);
    pointers.reverse();
    flume.take_all(&pointers);
    assert_eq!(flume.import("stop").unwrap().0, [7, 149_000]);
}

#[test]
fn more_files_and_directories_than_are_kept_open_are_merged() {
    let mut flume = Flume::start(40, 1000);
    for number in 0..400 {
        flume.put_all([number]);
        if number % 100 == 0 {
            flume.roll();
        }
    }
    assert_eq!(flume.import("stop").unwrap().0, list(0..400));
}
