//! A telemetry buffer: each sample is stored once for two destinations, one of which is offline for
//! a while, and the other of which loses data and asks for it again.
//!
//! Run it with `cargo run --example telemetry`.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use file_channel::{Event, FileChannel, Reader, Result, Seek, Take, Transaction, WhenFull};

const HOUR: Duration = Duration::from_secs(3600);

fn record(buffer: &FileChannel, samples: Range<u32>) -> Result<()> {
    let mut tx = buffer.begin()?;
    for sample in samples {
        tx.put(Event::new(format!("temperature {}", 20 + sample % 5)))?;
    }
    tx.commit().map(drop)
}

/// Sends all that the reader has. A real destination would get each batch before its commit.
fn forward(reader: &Reader) -> Result<()> {
    let mut sent = 0;
    loop {
        let mut tx = reader.begin()?;
        let batch = tx.take_batch(Take::events(500))?;
        if batch.is_empty() {
            println!("{} got {sent} samples", reader.name());
            return Ok(());
        }
        sent += batch.len();
        tx.commit()?;
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let buffer = FileChannel::options()
        .readers(["cloud", "local"])
        .retain(HOUR)
        .max_age(24 * HOUR)
        .max_bytes(256 << 20)
        .when_full(WhenFull::DropOldest)
        .open(&dir)?;
    let (cloud, local) = (buffer.reader("cloud")?, buffer.reader("local")?);

    record(&buffer, 0..1000)?;
    forward(&local)?;
    println!("the cloud is offline, and {} samples wait for it", cloud.stats().available);

    // Commit times are in whole milliseconds.
    std::thread::sleep(Duration::from_millis(10));
    let lost_since = SystemTime::now() - Duration::from_millis(5);
    record(&buffer, 1000..1200)?;
    forward(&local)?;
    forward(&cloud)?;

    println!("local has lost its latest samples, and {} are retained", buffer.stats().retained);
    local.seek(Seek::Time(lost_since))?;
    forward(&local)?;
    Ok(buffer.close()?)
}
