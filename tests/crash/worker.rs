//! A thread that holds one transaction. Its caller waits for each call, so that several
//! transactions can be open and the order of all I/O still follows from the seed.

use std::sync::mpsc;
use std::thread;

use file_channel::{FileBackedTransaction, FileChannel, Result};

type Job = Box<dyn FnOnce(&mut Option<FileBackedTransaction>) + Send>;

pub struct Worker(mpsc::Sender<Job>);

impl Worker {
    pub fn spawn() -> Self {
        let (sender, jobs) = mpsc::channel::<Job>();
        thread::spawn(move || {
            let mut open = None;
            jobs.into_iter().for_each(|job| job(&mut open));
        });
        Self(sender)
    }

    fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Option<FileBackedTransaction>) -> T + Send + 'static,
    ) -> T {
        let (reply, result) = mpsc::channel();
        self.0.send(Box::new(move |open| _ = reply.send(job(open)))).unwrap();
        result.recv().expect("the worker panicked")
    }

    /// Uses the transaction, beginning one if none is open.
    pub fn with<T: Send + 'static>(
        &self,
        channel: &FileChannel,
        job: impl FnOnce(&mut FileBackedTransaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let channel = channel.clone();
        self.call(move |open| match open {
            Some(tx) => job(tx),
            None => job(open.insert(channel.begin()?)),
        })
    }

    /// Ends the open transaction.
    pub fn finish<T: Send + 'static>(
        &self,
        job: impl FnOnce(FileBackedTransaction) -> T + Send + 'static,
    ) -> T {
        self.call(|open| job(open.take().expect("a transaction is open")))
    }

    /// Drops the transaction, if one is open.
    pub fn abandon(&self) {
        self.call(|open| *open = None);
    }
}
