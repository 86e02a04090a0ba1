use clap::Args;
use clap_complete::Shell;

use crate::failure::Result;
use crate::output;

/// Print a script that completes this command in a shell
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

const AFTER_HELP: &str = "\
Examples:
  source <(file-channel completions bash)
  file-channel completions fish > ~/.config/fish/completions/file-channel.fish";

impl Completions {
    pub fn run(self, mut syntax: clap::Command) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut syntax, "file-channel", &mut script);
        output::print_exactly(script).map(drop)
    }
}
