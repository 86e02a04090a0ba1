//! The arguments that name a channel and its settings.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use file_channel::{FileChannel, FileOptions};

use crate::failure::Result;

#[derive(Args)]
pub struct Target {
    /// The channel's directory
    #[arg(value_hint = ValueHint::DirPath)]
    pub dir: PathBuf,

    /// Override a setting of DIR/channel.toml for this run (repeatable)
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = key_and_value)]
    #[arg(display_order = 100)]
    settings: Vec<(String, String)>,
}

impl Target {
    /// The options for this run. They do not create the channel.
    pub fn options(&self) -> Result<FileOptions> {
        let defaults = FileChannel::options().create(false).set_default("keep-alive", "forever")?;
        let mut settings = self.settings.iter();
        Ok(settings.try_fold(defaults, |options, (key, value)| options.set(key, value))?)
    }

    /// Opens a channel that exists.
    pub fn open(&self) -> Result<FileChannel> {
        Ok(self.options()?.open(&self.dir)?)
    }
}

pub fn key_and_value(argument: &str) -> Result<(String, String), &'static str> {
    match argument.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err("write a name, then '=', then the value"),
    }
}
