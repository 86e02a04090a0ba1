//! Hands one result from a thread to a future.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::sync::Mutex;
use crate::{Error, Result};

enum Slot<T> {
    Empty(Option<Waker>),
    Filled(Result<T>),
    /// The future has finished, or has been dropped.
    Abandoned,
}

pub(super) struct Sender<T>(Arc<Mutex<Slot<T>>>);
pub(super) struct Receiver<T>(Arc<Mutex<Slot<T>>>);

pub(super) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let slot = Arc::new(Mutex::new(Slot::Empty(None)));
    (Sender(slot.clone()), Receiver(slot))
}

impl<T> Sender<T> {
    pub fn is_abandoned(&self) -> bool {
        matches!(*self.0.lock(), Slot::Abandoned)
    }

    /// If the future is gone, the result is dropped here.
    pub fn send(self, result: Result<T>) {
        let before = std::mem::replace(&mut *self.0.lock(), Slot::Filled(result));
        if let Slot::Empty(Some(waker)) = before {
            waker.wake();
        }
    }
}

impl<T> Future for Receiver<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        // Cloning and dropping a waker run the executor's code, so neither happens under the lock.
        let waiting = Slot::Empty(Some(context.waker().clone()));
        let before = std::mem::replace(&mut *self.0.lock(), waiting);
        match before {
            Slot::Empty(_) => Poll::Pending,
            Slot::Filled(result) => Poll::Ready(result),
            Slot::Abandoned => Poll::Ready(Err(Error::Closed)),
        }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let _unread = std::mem::replace(&mut *self.0.lock(), Slot::Abandoned);
    }
}
