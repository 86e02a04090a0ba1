//! What a caller can learn from an error without knowing its variant.

use std::error::Error as _;
use std::io;

use file_channel::testing::{Fault, Op, SimDisk};
use file_channel::{Channel, Error, ErrorKind, Event, FileChannel, Result, Transaction};

use crate::options;

fn put(channel: &FileChannel) -> Result<()> {
    let mut tx = channel.begin()?;
    tx.put(Event::new("x"))?;
    tx.commit().map(drop)
}

#[test]
fn the_kind_says_what_to_do_and_the_sources_lead_to_the_system_call() {
    let disk = SimDisk::new(1);
    let options = options().disk(disk.clone()).without_background_thread().capacity(2);
    let channel = options.open("/q").unwrap();
    assert_eq!(options.open("/q").unwrap_err().kind(), ErrorKind::Retry);

    disk.inject(Fault::error(io::ErrorKind::TimedOut).on(Op::Sync));
    let unknown = put(&channel).unwrap_err();
    assert_eq!(unknown.kind(), ErrorKind::OutcomeUnknown);
    let failed_sync = unknown.source().unwrap().downcast_ref::<Error>().unwrap();
    let system_call = failed_sync.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(system_call.kind(), io::ErrorKind::TimedOut);
    assert_eq!(io::Error::from(failed_sync.clone()).kind(), io::ErrorKind::TimedOut);
    assert_eq!(put(&channel).unwrap_err().kind(), ErrorKind::ReopenNeeded);

    channel.reopen_if_failed().unwrap();
    let full = io::Error::from((0..3).find_map(|_| put(&channel).err()).unwrap());
    assert_eq!(full.kind(), io::ErrorKind::StorageFull);
    assert_eq!(full.downcast::<Error>().unwrap().kind(), ErrorKind::Full);

    Channel::close(&channel).unwrap();
    assert_eq!(put(&channel).unwrap_err().kind(), ErrorKind::Closed);
}
