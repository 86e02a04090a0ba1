//! The rule of one open transaction per thread and channel.

use std::cell::RefCell;
use std::marker::PhantomData;

use crate::sync::thread_local;
use crate::{Error, Result};

thread_local! {
    /// The addresses of the channels on which this thread has a transaction.
    static OPEN: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

/// This thread's one transaction on a channel. It is not `Send`, and nor is what holds it.
#[derive(Debug)]
pub(crate) struct ThreadBound {
    channel: usize,
    _not_send: PhantomData<*const ()>,
}

impl ThreadBound {
    /// The holder must keep `channel` alive, so that no other channel gets its address.
    pub fn claim<T>(channel: *const T) -> Result<Self> {
        let channel = channel.addr();
        // While the thread is ending, the list may be gone, and with it the rule.
        let was_open = OPEN.try_with(|open| {
            let mut open = open.borrow_mut();
            let was_open = open.contains(&channel);
            open.extend((!was_open).then_some(channel));
            was_open
        });
        match was_open {
            Ok(true) => Err(Error::TransactionOpen),
            _ => Ok(Self { channel, _not_send: PhantomData }),
        }
    }
}

impl Drop for ThreadBound {
    fn drop(&mut self) {
        let _ = OPEN.try_with(|open| open.borrow_mut().retain(|open| *open != self.channel));
    }
}
