//! The commands that a build without the `lake` feature lacks.

use clap::Args;

/// Needs a build with the `lake` feature
#[derive(Args)]
#[command(after_help = "Example:\n  cargo install --locked --path needled    # the full build")]
pub struct LeftOut {
    #[arg(hide = true, allow_hyphen_values = true)]
    _arguments: Vec<String>,
}

impl LeftOut {
    pub fn run(self) -> anyhow::Result<()> {
        anyhow::bail!("this command needs a build with the `lake` feature, which is on by default")
    }
}
