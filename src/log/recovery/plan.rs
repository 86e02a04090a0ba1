//! How to open a log.

use std::path::PathBuf;
use std::sync::Arc;

use crate::disk::Disk;
use crate::log::state::ChannelId;
use crate::settings::Settings;

#[derive(Clone)]
pub(crate) struct OpenPlan {
    pub disk: Arc<dyn Disk>,
    pub dir: PathBuf,
    pub settings: Settings,
    pub may_create: bool,
    pub has_maintenance_thread: bool,
    /// For a reopen, the channel that must be there.
    pub expected: Option<ChannelId>,
}

impl OpenPlan {
    /// For one that will lock the directory and write to it.
    pub fn pinned(&self) -> Self {
        Self { disk: self.disk.pinned().unwrap_or_else(|| self.disk.clone()), ..self.clone() }
    }
}
