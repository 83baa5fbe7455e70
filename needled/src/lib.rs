//! The `needle` command and the `needled` daemon.
