//! A channel moves to format version 2 only when a feature needs it.

use file_channel::{FileChannel, Seek};

use crate::support::*;

/// That of the newest data file, which follows its magic and checksum.
fn version(world: &World) -> u8 {
    let is_data = |path: &std::path::PathBuf| path.to_string_lossy().starts_with("/channel/log-");
    let newest = world.disk.files().into_iter().filter(is_data).max().unwrap();
    world.disk.read_file(newest).unwrap()[12]
}

#[test]
fn receiving_and_acknowledging_stay_in_version_1() {
    let world = World::new();
    let jobs = world.open(|options| options.readers(["default"]).lease(HOUR).max_deferred(5));
    put(&jobs, 1..101);
    (1..50).for_each(|id| expect(&jobs, id, 1).ack().unwrap());
    expect(&jobs, 50, 1).release().unwrap();
    assert!(
        jobs.reader("other").is_err() && jobs.reader("default").unwrap().seek(Seek::Id(1)).is_err()
    );
    world.pass(HOUR, &jobs);
    jobs.close().unwrap();
    assert_eq!(version(&world), 1);
}

#[test]
fn each_feature_moves_to_version_2_and_a_power_cut_at_any_step_loses_nothing() {
    let features: [fn(&FileChannel); 4] = [
        |jobs| _ = jobs.add_reader("other", Seek::End).unwrap(),
        |jobs| jobs.reader("default").unwrap().seek(Seek::Oldest).unwrap(),
        |jobs| expect(jobs, 1, 1).retry().unwrap(),
        |jobs| try_put(jobs, 99..100, 9 * HOUR).unwrap(),
    ];
    for feature in features {
        let world = World::new();
        let jobs = world.open(|options| options);
        put(&jobs, 1..41);
        world.disk.record_steps();
        feature(&jobs);
        assert_eq!(version(&world), 2);
        for step in world.disk.recorded_steps() {
            let after = World { disk: step.disk.power_cut(), ..World::new() };
            after.clock.advance(HOUR);
            assert_eq!(take(&after.open(|options| options), 100), list(1..41));
        }
    }
}
