//! Consumes events in a tokio task until a stop token is stopped: by Ctrl-C, or here by the
//! producer once it has put its ten events.
//!
//! Run it with `cargo run --example async_consumer`.

use std::time::Duration;

use file_channel::{AsyncChannel, ErrorKind, Event, FileChannel, Result, StopToken, Take};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// Resolves once the token is stopped.
async fn stopped(stop: &StopToken) {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let _registered = stop.on_stop(move || {
        let _ = sender.send(());
    });
    let _ = receiver.await;
}

/// Only the wait for events is cancelled. A batch that has been taken is finished and committed.
async fn consume(channel: impl AsyncChannel, stop: StopToken) -> Result<usize> {
    let mut total = 0;
    loop {
        let batch = tokio::select! {
            biased;
            () = stopped(&stop) => return Ok(total),
            batch = channel.take_async(Take::events(100).wait(Duration::MAX)) => batch?,
        };
        for event in &batch {
            println!("{}", String::from_utf8_lossy(event.body()));
        }
        total += batch.len();
        batch.commit().await?;
    }
}

async fn produce(channel: &FileChannel, stop: &StopToken) -> Result<()> {
    for number in (0..10).take_while(|_| !stop.is_stopped()) {
        match channel.put_async(Event::new(format!("event {number}"))).await {
            Err(error) if error.kind() == ErrorKind::Full => eprintln!("not stored: {error}"),
            stored => _ = stored?,
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let (channel, stop) = (FileChannel::open(&dir)?, StopToken::new());

    // Stopping a token takes locks, so a thread does it and not the signal handler.
    let (mut signals, on_signal) = (Signals::new([SIGINT, SIGTERM])?, stop.clone());
    std::thread::spawn(move || signals.forever().for_each(|_| on_signal.stop()));

    let consumer = tokio::spawn(consume(channel.clone(), stop.clone()));
    let produced = produce(&channel, &stop).await;
    stop.stop();
    let consumed = consumer.await??;
    println!("consumed {consumed} events, and {} stay queued", channel.stats().events);
    channel.close_async().await?;
    Ok(produced?)
}
