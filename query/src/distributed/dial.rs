//! Where a peer may be, and how it is reached.

use std::time::Duration;

use http::HeaderValue;
use quick_cache::sync::Cache;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use url::{Host, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const STREAM_WINDOW: u32 = 4 << 20;
/// The most that HTTP/2 allows. A join leaves one input unread for a while, which must not hold up the other.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
const KNOWN_PEERS: usize = 1024;

/// Why a peer cannot be used. The text names the remedy.
#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    /// The address is not of the right form. It is not quoted, since it may hold a password.
    #[error("a query peer must be a URL such as https://host:8089, with no user, path or query")]
    NotAUrl,
    /// The token and the rows would cross a network in the clear.
    #[error("the query peer {0} is not on loopback, so it needs https://; --insecure lifts this")]
    NeedsTls(Url),
    /// There are peers, and nothing to tell them.
    #[error("--query-peers needs --peer-token (or NEEDLE_PEER_TOKEN), the same on all query processes")]
    NoToken,
    /// No certificate can be checked.
    #[error("cannot set up TLS for the query peer {0}; give its CA with --peer-ca")]
    Tls(Url, #[source] tonic::transport::Error),
}

/// Opens connections to peers.
pub(super) struct Dialer {
    pub authorization: Option<HeaderValue>,
    tls: ClientTlsConfig,
    insecure: bool,
    /// Making one reads the system's certificates.
    endpoints: Cache<Url, Endpoint>,
}

impl Dialer {
    pub fn new(token: Option<&str>, ca: Option<&[u8]>, insecure: bool) -> Self {
        let mut authorization = token.and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        let tls = match ca {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        Dialer { authorization, tls, insecure, endpoints: Cache::new(KNOWN_PEERS) }
    }

    /// A peer's address, if it is one that may be called.
    pub fn admit(&self, address: &str) -> Result<Url, PeerError> {
        let url = Url::parse(address).map_err(|_| PeerError::NotAUrl)?;
        self.endpoint(&url).map(|_| url)
    }

    /// A new connection, which its first call opens.
    pub fn connect(&self, url: &Url) -> Result<Channel, PeerError> {
        Ok(self.endpoint(url)?.connect_lazy())
    }

    fn endpoint(&self, url: &Url) -> Result<Endpoint, PeerError> {
        self.endpoints.get_or_insert_with(url, || {
            let origin = url.origin().ascii_serialization();
            if url.as_str() != format!("{origin}/") {
                return Err(PeerError::NotAUrl);
            }
            let endpoint = Endpoint::from_shared(origin).map_err(|_| PeerError::NotAUrl)?;
            let endpoint = endpoint
                .connect_timeout(CONNECT_TIMEOUT)
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW);
            match url.scheme() {
                "http" if self.insecure || is_loopback(url) => Ok(endpoint),
                "http" => Err(PeerError::NeedsTls(url.clone())),
                "https" => {
                    let name = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
                    let tls = self.tls.clone().domain_name(name);
                    endpoint.tls_config(tls).map_err(|error| PeerError::Tls(url.clone(), error))
                }
                _ => Err(PeerError::NotAUrl),
            }
        })
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}
