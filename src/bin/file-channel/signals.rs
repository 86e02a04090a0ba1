//! SIGINT and SIGTERM as a request to stop, which every wait looks at regularly.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fd::AsFd;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::{SigId, flag};

use crate::failure::{Failure, Result};

/// The longest that any wait goes without looking for a signal.
pub const TICK: Duration = Duration::from_millis(100);

/// How long after a signal a destination may take to finish its batch, before that is rolled back.
pub const GRACE: Duration = Duration::from_secs(1);

static STOP_REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Shows that the signals are being handled.
#[derive(Clone)]
pub struct Stop(());

impl Stop {
    /// A second signal is no stronger than the first, because `timeout` sends each one twice.
    pub fn on_signals() -> Result<Self> {
        for_both_signals(|signal| flag::register(signal, Arc::clone(&STOP_REQUESTED)))?;
        Ok(Self(()))
    }

    pub fn requested(&self) -> bool {
        stop_requested()
    }
}

/// Never true in a command that leaves the signals to end it.
pub fn stop_requested() -> bool {
    STOP_REQUESTED.load(Ordering::Relaxed)
}

/// Makes a write past `ulimit -f` an error to report, where SIGXFSZ would end the process without
/// a word. The signal is caught, not ignored, because `--exec` commands would inherit that.
pub fn survive_file_size_limit() -> Result<()> {
    let caught = flag::register(SIGXFSZ, Arc::default());
    caught.map(drop).map_err(|cause| Failure::io("handle", "signals", cause))
}

/// Runs `work`, which may block for ever but has nothing at stake. A signal meanwhile ends the
/// process on the spot, with success.
pub fn exit_on_signals_during<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let armed = Arc::new(AtomicBool::new(true));
    for_both_signals(|signal| flag::register_conditional_shutdown(signal, 0, Arc::clone(&armed)))?;
    let outcome = work();
    armed.store(false, Ordering::SeqCst);
    outcome
}

fn for_both_signals(register: impl Fn(c_int) -> io::Result<SigId>) -> Result<()> {
    let registered =
        [SIGINT, SIGTERM].into_iter().try_for_each(|signal| register(signal).map(drop));
    registered.map_err(|cause| Failure::io("handle", "signals", cause))
}

/// Waits until `file` has one of the `wanted` states or has hung up, and gives the states it has.
/// They are empty after a time-out or a signal.
pub fn poll(file: impl AsFd, wanted: PollFlags, timeout: Duration) -> io::Result<PollFlags> {
    let mut files = [PollFd::new(&file, wanted)];
    match rustix::event::poll(&mut files, Timespec::try_from(timeout).ok().as_ref()) {
        Ok(_) => Ok(files[0].revents()),
        Err(rustix::io::Errno::INTR) => Ok(PollFlags::empty()),
        Err(error) => Err(error.into()),
    }
}
