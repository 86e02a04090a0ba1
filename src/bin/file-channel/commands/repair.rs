use clap::Args;
use file_channel::{Damage, inspect};

use crate::console::{self, counted};
use crate::failure::Result;
use crate::output;
use crate::target::Target;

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

const NO_DAMAGE: &str = "no damage: nothing to repair\n";

impl Repair {
    pub fn run(self) -> Result<()> {
        let report = if self.apply { self.carry_out()? } else { self.plan()? };
        output::print(report).map(drop)
    }

    fn plan(&self) -> Result<String> {
        let (dir, options) = (&self.target.dir, self.target.options()?);
        let found = console::with_spinner("verifying", || inspect::verify(dir, &options))?;
        if found.damage.is_empty() {
            return Ok(NO_DAMAGE.to_owned());
        }
        Ok(format!(
            "{}would keep {}, remove what is damaged, and save its bytes in {}\n\
             nothing has been changed: add --apply to do this\n",
            list(&found.damage),
            counted(found.events, "intact event"),
            dir.join("quarantine").display(),
        ))
    }

    fn carry_out(&self) -> Result<String> {
        let (dir, options) = (&self.target.dir, self.target.options()?);
        let done = console::with_spinner("repairing", || inspect::repair(dir, &options))?;
        if done.damage.is_empty() {
            return Ok(NO_DAMAGE.to_owned());
        }
        let mut report = list(&done.damage);
        report.extend(done.quarantined.iter().map(|path| format!("saved {}\n", path.display())));
        Ok(format!("{report}repaired: removed {}\n", counted(done.events_removed, "event")))
    }
}

fn list(damage: &[Damage]) -> String {
    damage.iter().map(|damage| format!("{damage}\n")).collect()
}
