//! Crash-tests a small program on the simulated disk: the power is cut after each of its I/O steps,
//! and a second run must then finish the job with every line stored exactly once.
//!
//! Run it with `cargo run --example crash_test --features testing`.

use file_channel::testing::SimDisk;
use file_channel::{Event, FileChannel, Result, Take, Transaction};

const LINES: [&str; 6] = ["one", "two", "three", "four", "five", "six"];

fn open(disk: &SimDisk) -> Result<FileChannel> {
    // With no background thread, the same calls always make the same steps.
    FileChannel::options().disk(disk.clone()).without_background_thread().open("/queue")
}

/// The program under test. It commits its position together with the lines, so that a restart
/// neither skips nor repeats any. Commit the cursor on its own, and this test fails.
fn import(channel: &FileChannel, acknowledge: impl Fn()) -> Result<()> {
    let mut done = channel.cursor("lines-done")?.map_or(0, |value| value[0]);
    for batch in LINES[usize::from(done)..].chunks(2) {
        let mut tx = channel.begin()?;
        for line in batch {
            tx.put(Event::new(*line))?;
            done += 1;
        }
        tx.set_cursor("lines-done", [done])?;
        tx.commit()?;
        acknowledge();
    }
    Ok(())
}

fn main() -> Result<()> {
    let disk = SimDisk::new(1);
    disk.record_steps();
    import(&open(&disk)?, || disk.acknowledge())?;

    let mut crashes = 0;
    for step in disk.recorded_steps() {
        // Each fork loses a different part of what was not synced.
        for _ in 0..10 {
            let channel = open(&step.disk.fork().power_cut())?;
            assert!(
                channel.stats().events >= 2 * step.acknowledged,
                "an acknowledged batch is lost"
            );
            import(&channel, || ())?;

            let events = channel.begin()?.take_batch(Take::events(100))?;
            let stored: Vec<_> = events.iter().map(Event::body).collect();
            assert_eq!(stored, LINES.map(str::as_bytes), "after {:?} {:?}", step.op, step.path);
            crashes += 1;
        }
    }
    println!("every line was stored exactly once, after each of {crashes} power cuts");
    Ok(())
}
