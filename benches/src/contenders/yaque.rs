//! yaque, which never syncs.

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Result, anyhow};
use yaque::{Receiver, Sender, TryRecvError};

use super::{Queue, Setup, Visit, lock};
use crate::bodies::Body;

struct Yaque(Mutex<Sender>, Mutex<Receiver>);

pub fn open(dir: &Path, _: Setup) -> Result<Box<dyn Queue>> {
    // A killed process leaves its locks behind.
    for lock_file in ["send.lock", "recv.lock"] {
        let _ = std::fs::remove_file(dir.join(lock_file));
    }
    let (sender, receiver) = yaque::channel(dir)?;
    Ok(Box::new(Yaque(Mutex::new(sender), Mutex::new(receiver))))
}

impl Queue for Yaque {
    fn put(&self, _lane: usize, bodies: &[Body]) -> Result<()> {
        lock(&self.0).try_send_batch(bodies).map_err(|error| anyhow!("{error}"))
    }

    fn take(&self, _lane: usize, max: usize, visit: Visit<'_>) -> Result<usize> {
        let mut receiver = lock(&self.1);
        let batch = match receiver.try_recv_batch_up_to(max) {
            Ok(batch) => batch,
            Err(TryRecvError::QueueEmpty) => return Ok(0),
            Err(TryRecvError::Io(error)) => return Err(error.into()),
        };
        batch.iter().for_each(|body| visit(body));
        let count = batch.len();
        batch.commit()?;
        Ok(count)
    }
}
