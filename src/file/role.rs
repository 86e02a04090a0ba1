//! Names that only one user of a channel may hold at a time.

use super::FileChannel;
use crate::{Error, Result};

/// The right to decide the prepared transactions of one owner. Two holders would each take the
/// other's work in progress for the remains of a crash.
pub(crate) struct Role {
    pub name: String,
    channel: FileChannel,
}

impl FileChannel {
    pub(crate) fn claim_role(&self, name: String) -> Result<Role> {
        self.check_process()?;
        if !self.roles().lock().insert(name.clone()) {
            return Err(Error::NameInUse { name });
        }
        Ok(Role { name, channel: self.clone() })
    }
}

impl Drop for Role {
    fn drop(&mut self) {
        if self.channel.check_process().is_ok() {
            self.channel.roles().lock().remove(&self.name);
        }
    }
}
