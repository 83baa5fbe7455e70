//! The `needled` daemon.

fn main() -> std::process::ExitCode {
    needled::needled()
}
