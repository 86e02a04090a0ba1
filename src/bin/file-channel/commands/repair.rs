use std::fmt::Display;

use clap::Args;
use file_channel::{Damage, TornTail, inspect};

use crate::console::{self, counted};
use crate::failure::Result;
use crate::target::Target;
use crate::{output, printable};

/// Show a plan for removing damage, or carry it out
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Repair {
    #[command(flatten)]
    target: Target,

    /// Carry the plan out
    #[arg(long)]
    apply: bool,
}

const AFTER_HELP: &str = "\
Intact events stay in the channel, and the damaged bytes are kept in DIR/quarantine/.

Examples:
  file-channel repair spool
  file-channel repair spool --apply";

impl Repair {
    pub fn run(self) -> Result<()> {
        let report = if self.apply { self.carry_out()? } else { self.plan()? };
        output::print(report).map(drop)
    }

    fn plan(&self) -> Result<String> {
        let (dir, options) = (&self.target.dir, self.target.options()?);
        let found = console::with_spinner("verifying", || inspect::verify(dir, &options))?;
        if found.damage.is_empty() {
            return Ok(nothing_to_repair(&found.torn_tail));
        }
        Ok(format!(
            "{}would keep {}, remove what is damaged, and save its bytes in {}\n\
             nothing has been changed: add --apply to do this\n",
            list(&found.damage, &found.torn_tail),
            counted(found.events, "intact event"),
            line(dir.join("quarantine").display()),
        ))
    }

    fn carry_out(&self) -> Result<String> {
        let (dir, options) = (&self.target.dir, self.target.options()?);
        let done = console::with_spinner("repairing", || inspect::repair(dir, &options))?;
        if done.damage.is_empty() {
            return Ok(nothing_to_repair(&done.torn_tail));
        }
        let mut report = list(&done.damage, &done.torn_tail);
        report.extend(
            done.quarantined.iter().map(|path| format!("saved {}\n", line(path.display()))),
        );
        let removed = counted(done.events_removed, "event");
        if done.torn_tail.is_none() && done.damage.iter().all(Damage::is_extent_known) {
            return Ok(format!("{report}repaired: removed {removed}\n"));
        }
        Ok(format!(
            "{report}repaired: removed at least {removed}; whether more are lost is unknown\n"
        ))
    }
}

/// A path may have a line end in it, and must not pass for a line of the report.
fn line(text: impl Display) -> String {
    printable::line(&text.to_string())
}

fn nothing_to_repair(torn_tail: &Option<TornTail>) -> String {
    match torn_tail {
        Some(tail) => line(tail) + "\nnothing to repair: the next open goes on from there\n",
        None => "no damage: nothing to repair\n".to_owned(),
    }
}

fn list(damage: &[Damage], torn_tail: &Option<TornTail>) -> String {
    let damage = damage.iter().map(|damage| line(damage) + "\n");
    damage.chain(torn_tail.iter().map(|tail| line(tail) + "\n")).collect()
}
