//! `needle completions`.

use std::io::Write;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::serve::Daemon;

const EXAMPLES: &str = "\
Examples:
  needle completions bash > ~/.local/share/bash-completion/completions/needle
  needle completions fish --daemon > ~/.config/fish/completions/needled.fish";

/// Print a shell's completions
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,

    /// Complete `needled` in place of `needle`
    #[arg(long)]
    daemon: bool,
}

impl Completions {
    pub fn run(self) -> anyhow::Result<()> {
        let mut command = if self.daemon { Daemon::command() } else { super::Cli::command() };
        let (name, mut script) = (command.get_name().to_owned(), Vec::new());
        // Into memory first, since it panics on a closed pipe.
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        Ok(std::io::stdout().write_all(&script)?)
    }
}
