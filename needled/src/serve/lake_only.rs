//! Refuses a lake's flags where there is no lake. Ignored, `--oidc-issuer` or `--query-token` would leave a port open.
//!
//! `requires = "lake"` cannot do this, since clap waives it beside `--index`, which conflicts with `--lake`.

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, Error, FromArgMatches};

use super::lake::LakeFlags;

/// Adds no flag. It must come first among its command's fields, which take their values out of the matches.
#[derive(Clone)]
pub struct LakeOnly;

impl FromArgMatches for LakeOnly {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        if matches.contains_id("lake") {
            return Ok(LakeOnly);
        }
        // A variable may be meant for another process.
        let is_given = |flag: &&Arg| matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
        let flags = LakeFlags::augment_args(Command::new("lake"));
        let Some(flag) = flags.get_arguments().find(is_given).and_then(Arg::get_long) else { return Ok(LakeOnly) };
        let message = format!("--{flag} needs --lake; with --index, only --token or --token-file guards the port");
        Err(Error::raw(ErrorKind::ArgumentConflict, message))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(drop)
    }
}

impl Args for LakeOnly {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
