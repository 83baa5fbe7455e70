//! The `needle` command.

fn main() -> std::process::ExitCode {
    needled::needle()
}
