use std::sync::Arc;

use file_channel::{Channel, Error, MemoryChannel, StopToken};
use shuttle::thread;

use crate::*;

/// While one take is open, a channel of one event has neither room nor anything to take.
fn stop_ends_every_wait(channel: Arc<dyn Channel>) {
    let mut tx = channel.begin().unwrap();
    tx.put(event(0)).unwrap();
    tx.commit().unwrap();
    let mut holder = channel.begin().unwrap();
    holder.take().unwrap().unwrap();

    let stop = StopToken::new();
    let [mut putter, mut taker] = [(); 2].map(|()| channel.begin_owned().unwrap());
    putter.stop_on(&stop);
    taker.stop_on(&stop);
    let sleeper = stop.clone();
    let waiters = vec![
        thread::spawn(move || matches!(putter.put(event(1)), Err(Error::Stopped))),
        thread::spawn(move || matches!(taker.take_wait(None), Ok(None))),
        thread::spawn(move || !sleeper.sleep(FOREVER)),
    ];
    (0..below(80)).for_each(|_| thread::sleep(Duration::ZERO));
    stop.stop();
    assert_eq!(join(waiters), [true; 3]);
    assert_eq!(channel.stats().puts_in_flight, 0);
}

#[test]
fn a_stop_ends_every_wait_on_a_file_channel() {
    explore(|disk| stop_ends_every_wait(Arc::new(options(&disk).capacity(1).open(DIR).unwrap())));
}

#[test]
fn a_stop_ends_every_wait_on_a_memory_channel() {
    explore(|_| {
        let options = MemoryChannel::options().capacity(1).keep_alive(FOREVER);
        stop_ends_every_wait(Arc::new(options.open().unwrap()));
    });
}
