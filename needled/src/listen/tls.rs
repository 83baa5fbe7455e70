//! TLS, with a certificate that follows its files.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use parking_lot::RwLock;
use prometheus::IntCounter;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use crate::text;

const CHECK_EVERY: Duration = Duration::from_secs(1);

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is what the object-store client links")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A certificate chain and its private key, as PEM files.
pub struct CertificateFiles {
    pub chain: PathBuf,
    pub key: PathBuf,
}

impl CertificateFiles {
    fn load(&self) -> anyhow::Result<CertifiedKey> {
        let (chain_name, key_name) = (self.chain.display(), self.key.display());
        // A PEM error may quote the line that it stopped at, and either file may hold the key.
        let chain: Vec<_> = CertificateDer::pem_slice_iter(text::read_file(&self.chain)?.as_bytes())
            .collect::<Result<_, _>>()
            .map_err(|_| anyhow!("--tls-cert {chain_name} is not valid PEM"))?;
        ensure!(!chain.is_empty(), "--tls-cert {chain_name} holds no PEM certificate");
        let key = PrivateKeyDer::from_pem_slice(text::read_file(&self.key)?.as_bytes())
            .map_err(|_| anyhow!("--tls-key {key_name} holds no unencrypted PEM private key"))?;
        CertifiedKey::from_der(chain, key, &provider())
            .with_context(|| format!("--tls-key {key_name} is not a usable key for --tls-cert {chain_name}"))
    }
}

/// The server's side of TLS.
pub struct Tls {
    pub acceptor: TlsAcceptor,
}

impl Tls {
    /// Loads the certificate, and picks up each renewal for as long as the result lives.
    pub fn load(files: CertificateFiles, renewals: IntCounter) -> anyhow::Result<Self> {
        let current = Arc::new(Current(RwLock::new(Arc::new(files.load()?))));
        let watched = Arc::downgrade(&current);
        std::thread::Builder::new().name("certificate".into()).spawn(move || follow(&files, &watched, &renewals))?;
        let mut config = ServerConfig::builder_with_provider(Arc::new(provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(current);
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        Ok(Tls { acceptor: Arc::new(config).into() })
    }
}

#[derive(Debug)]
struct Current(RwLock<Arc<CertifiedKey>>);

impl Current {
    fn get(&self) -> Arc<CertifiedKey> {
        self.0.read().clone()
    }
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.get())
    }
}

/// Goes by content, since renewal tools swap symbolic links and keep modification times.
fn follow(files: &CertificateFiles, current: &Weak<Current>, renewals: &IntCounter) {
    let mut loaded = None;
    loop {
        std::thread::sleep(CHECK_EVERY);
        let Some(current) = current.upgrade() else { return };
        let content = Some([&files.chain, &files.key].map(|path| std::fs::read(path).ok()));
        if content == loaded {
            continue;
        }
        loaded = content;
        match files.load() {
            Ok(renewed) if renewed.cert == current.get().cert => {}
            Ok(renewed) => {
                *current.0.write() = Arc::new(renewed);
                renewals.inc();
                tracing::info!("picked up a renewed certificate");
            }
            // The two files are seldom replaced in the same instant.
            Err(error) => tracing::warn!("keeping the previous certificate: {}", text::causes(&error)),
        }
    }
}
