//! An outbox on tokio: mails are stored durably, sent by a few tasks at a time, retried while their
//! server is down, and set aside if they can never be sent.
//!
//! Run it with `cargo run --example outbox`.

use std::time::Duration;

use file_channel::{AsyncChannel, Delivery, Event, FileChannel, Result, Take};
use tokio::task::JoinSet;

const SENDERS: usize = 4;

enum Failure {
    Busy(Duration),
    Unreachable,
    NoSuchUser,
}

/// Stands in for a mail server.
async fn send(address: &str, attempt: u32) -> Result<(), Failure> {
    tokio::time::sleep(Duration::from_millis(5)).await;
    match address {
        "busy@example.com" if attempt < 3 => Err(Failure::Busy(Duration::from_millis(50))),
        "down@example.com" => Err(Failure::Unreachable),
        "nobody@example.com" => Err(Failure::NoSuchUser),
        _ => Ok(()),
    }
}

async fn deliver(job: Delivery) -> Result<()> {
    let address = job.event().header("to").unwrap_or_default();
    match send(address, job.attempt()).await {
        Ok(()) => {
            println!("sent to {address}, on attempt {}", job.attempt());
            job.ack_async().await
        }
        Err(Failure::Busy(wait)) => job.retry_after_async(wait).await,
        Err(Failure::Unreachable) => job.retry_async().await,
        Err(Failure::NoSuchUser) => job.reject_async("no such user").await,
    }
}

/// A service would wait for ever. This ends once the outbox is empty.
async fn run_sender(outbox: FileChannel) -> Result<()> {
    while outbox.stats().events > 0 {
        if let Some(job) = outbox.receive_async(Some(Duration::from_millis(100))).await? {
            deliver(job).await?;
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let outbox = FileChannel::options()
        .max_attempts(4)
        .retry_delay(Duration::from_millis(20))
        .lease(Duration::from_secs(30))
        .open(&dir)?;
    for user in ["busy", "first", "down", "nobody", "second"] {
        let mail = Event::new("Hello").with_header("to", format!("{user}@example.com"));
        outbox.put_async(mail).await?;
    }

    let senders = JoinSet::from_iter((0..SENDERS).map(|_| run_sender(outbox.clone())));
    senders.join_all().await.into_iter().collect::<Result<()>>()?;
    outbox.close_async().await?;

    let dead_letters = FileChannel::open(dir.path().join("dead-letters"))?;
    for mail in &dead_letters.take_async(Take::events(100)).await? {
        let [to, reason] =
            ["to", "dead-letter-reason"].map(|it| mail.header(it).unwrap_or_default());
        println!("gave up on {to}: {reason}");
    }
    Ok(())
}
