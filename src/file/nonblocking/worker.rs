//! A queue of jobs, with a thread that exists only while there is work.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::sync::{Condvar, Mutex, thread};

const IDLE_TIME: Duration = Duration::from_secs(1);

pub(super) struct Worker<J> {
    inbox: Mutex<Inbox<J>>,
    arrived: Condvar,
}

struct Inbox<J> {
    jobs: VecDeque<J>,
    has_thread: bool,
    is_busy: bool,
    is_nudged: bool,
}

impl<J> Default for Worker<J> {
    fn default() -> Self {
        let inbox =
            Inbox { jobs: VecDeque::new(), has_thread: false, is_busy: false, is_nudged: false };
        Self { inbox: Mutex::new(inbox), arrived: Condvar::new() }
    }
}

impl<J: Send + 'static> Worker<J> {
    /// Queues a job. If no thread is running, starts one that runs `work`.
    pub fn push(self: &Arc<Self>, job: J, name: &str, work: fn(&Self)) -> io::Result<()> {
        let mut inbox = self.inbox.lock();
        if !inbox.has_thread {
            let worker = self.clone();
            thread::Builder::new().name(name.into()).spawn(move || work(&worker))?;
            inbox.has_thread = true;
        }
        inbox.jobs.push_back(job);
        inbox.is_busy = true;
        self.arrived.notify_one();
        Ok(())
    }

    /// Whether every job so far has been done.
    pub fn is_idle(&self) -> bool {
        !self.inbox.lock().is_busy
    }

    /// Gives the thread a reason to look at the jobs that it holds.
    pub fn nudge(&self) {
        self.inbox.lock().is_nudged = true;
    }

    pub fn has_news(&self) -> bool {
        let inbox = self.inbox.lock();
        inbox.is_nudged || !inbox.jobs.is_empty()
    }

    /// Moves new jobs to the end of `held`, waiting for some if that is empty. False if none came,
    /// and then the thread must end.
    pub fn collect(&self, held: &mut VecDeque<J>) -> bool {
        let mut inbox = self.inbox.lock();
        if held.is_empty() && inbox.jobs.is_empty() {
            inbox.is_busy = false;
            self.arrived.wait_for(&mut inbox, IDLE_TIME);
        }
        held.append(&mut inbox.jobs);
        (inbox.has_thread, inbox.is_nudged) = (!held.is_empty(), false);
        inbox.has_thread
    }
}
