//! The flags that apply to every port, and the bind policy.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;

use super::PageGuard;
use super::tls::CertificateFiles;
use crate::flags;

/// How every port listens.
#[derive(Args, Clone)]
#[command(next_help_heading = "Connections")]
pub struct ListenFlags {
    /// The certificate chain (PEM); a renewed one is picked up without a restart
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Allow an address other than loopback without TLS or a token
    #[arg(long)]
    pub insecure: bool,

    /// Connections to keep open; further ones get 503
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    pub(super) max_connections: u32,

    /// Bytes to hold for all requests and unsent responses; past it, 503 (0: no cap)
    #[arg(long, value_name = "BYTES", default_value = "1GiB", value_parser = flags::bytes)]
    pub(super) max_inflight_bytes: u64,

    /// Seconds a client gets for the handshake, its first headers or a body, and to resume reading a response
    #[arg(long = "client-timeout-secs", value_name = "SECS", default_value = "30", value_parser = flags::seconds)]
    pub(super) client_timeout: Duration,

    /// Seconds a connection gets to deliver its next request's headers
    #[arg(long = "idle-timeout-secs", value_name = "SECS", default_value = "120", value_parser = flags::seconds)]
    pub(super) idle_timeout: Duration,

    /// Seconds that running requests get to finish after SIGTERM or SIGINT
    #[arg(long = "shutdown-secs", value_name = "SECS", default_value = "10", value_parser = flags::seconds)]
    pub(super) shutdown: Duration,
}

/// One port, as the user configured it.
pub struct Endpoint<'a> {
    /// Its label in metrics.
    pub name: &'static str,
    /// The flag that sets its address.
    pub flag: &'static str,
    /// `HOST:PORT`.
    pub address: &'a str,
    /// The flags that would give it credentials, if it has none.
    pub missing_credentials: Option<&'static str>,
}

impl ListenFlags {
    /// What keeps web pages from the ports that have no credentials.
    pub fn page_guard(&self) -> PageGuard {
        PageGuard { any_host: self.insecure }
    }

    pub(super) fn certificate(&self) -> Option<CertificateFiles> {
        Some(CertificateFiles { chain: self.tls_cert.clone()?, key: self.tls_key.clone()? })
    }

    /// Resolves a port's address. Only loopback may go without TLS and credentials, unless `--insecure` is given.
    pub(super) fn admit(&self, endpoint: &Endpoint) -> anyhow::Result<SocketAddr> {
        let Endpoint { flag, address, .. } = endpoint;
        let unusable = || format!("{flag} {address} is not an address such as 127.0.0.1:7780");
        let address =
            address.to_socket_addrs().with_context(unusable)?.min_by_key(SocketAddr::is_ipv6).with_context(unusable)?;
        let missing_tls = self.tls_cert.is_none().then_some("TLS (--tls-cert and --tls-key)");
        let missing: Vec<&str> = missing_tls.into_iter().chain(endpoint.missing_credentials).collect();
        let exposed = !address.ip().to_canonical().is_loopback() && !missing.is_empty();
        let missing = missing.join(" and ");
        match (exposed, self.insecure) {
            (true, false) => bail!("{address} is not loopback, so it needs {missing}; --insecure lifts this"),
            (true, true) => tracing::warn!("INSECURE: {address} is open to the network without {missing}"),
            (false, true) => tracing::warn!("INSECURE is allowed by --insecure, though {address} does not need it"),
            (false, false) => {}
        }
        Ok(address)
    }
}
