//! A log shipper that buffers on disk while its destination is down.
//!
//! Run it with `cargo run --example log_shipper`. An application logs twenty lines. The collector,
//! on a loopback port, is down for the first second, and still gets every line, in order.

use std::error::Error;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use file_channel::{Event, FileChannel, Take, Transaction};

const TIMEOUT: Duration = Duration::from_secs(5);

fn main() -> Result<(), Box<dyn Error>> {
    // A real shipper would use a lasting directory, and find its backlog there after a restart.
    let dir = tempfile::tempdir()?;
    let channel = FileChannel::open(&dir)?;

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let collector = listener.local_addr()?;
    thread::spawn(move || collect(&listener));
    let shipper = thread::spawn({
        let channel = channel.clone();
        move || ship(&channel, collector)
    });

    // The application waits for the local disk, never for the network.
    for request in 1..=20 {
        let mut tx = channel.begin()?;
        tx.put(Event::new(format!("served request {request}")))?;
        tx.commit()?;
        thread::sleep(Duration::from_millis(75));
    }

    while channel.stats().events > 0 && !shipper.is_finished() {
        thread::sleep(Duration::from_millis(10));
    }
    channel.close()?;
    match shipper.join().expect("the shipper does not panic") {
        Ok(()) | Err(file_channel::Error::Closed) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Delivers at least once: a batch leaves the channel only after the collector has confirmed it.
/// Runs until the channel is closed.
fn ship(channel: &FileChannel, collector: SocketAddr) -> file_channel::Result<()> {
    loop {
        let mut tx = channel.begin()?;
        let batch = tx.take_batch(Take::events(100).wait(Duration::MAX))?;
        if let Err(error) = send(&batch, collector) {
            tx.rollback()?;
            println!("shipper:   cannot deliver ({error}); {} on disk", channel.stats().events);
            thread::sleep(Duration::from_millis(300));
        } else {
            tx.commit()?;
        }
    }
}

fn send(batch: &[Event], collector: SocketAddr) -> io::Result<()> {
    let mut stream = TcpStream::connect_timeout(&collector, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    let lines: Vec<&[u8]> = batch.iter().flat_map(|event| [event.body(), b"\n"]).collect();
    stream.write_all(&lines.concat())?;
    stream.shutdown(Shutdown::Write)?;
    stream.read_exact(&mut [0; b"ok".len()])
}

/// Stands in for a remote service. While it is down, it hangs up on whoever calls.
fn collect(listener: &TcpListener) -> io::Result<()> {
    let started = Instant::now();
    loop {
        let (mut stream, _) = listener.accept()?;
        if started.elapsed() >= Duration::from_secs(1) {
            io::read_to_string(&stream)?.lines().for_each(|line| println!("collector: {line}"));
            stream.write_all(b"ok")?;
        }
    }
}
