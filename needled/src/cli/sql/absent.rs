//! `needle sql` in a build that has no SQL engine.

use clap::Args;

/// Run SQL (needs a build with the `lake` feature)
#[derive(Args)]
#[command(after_help = "Example:\n  needle sql --index idx --key ada --sql 'SELECT count(*) FROM hits'")]
pub struct Sql {
    #[arg(hide = true, allow_hyphen_values = true)]
    _arguments: Vec<String>,
}

impl Sql {
    pub fn run(self) -> anyhow::Result<()> {
        anyhow::bail!("this build has no SQL; use one with the `lake` feature, which is on by default")
    }
}
