//! TLS for the calls between a cluster's nodes.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::config::Tls;

pub fn acceptor(Tls { cert_file, key_file, .. }: &Tls) -> Result<TlsAcceptor> {
    let place = |what: &str, path: &Path| {
        format!("cluster.tls: cannot read a PEM {what} from {}", path.display())
    };
    let chain = CertificateDer::pem_file_iter(cert_file).and_then(Iterator::collect);
    let chain = chain.with_context(|| place("certificate", cert_file))?;
    // The library's message can quote the key.
    let key = PrivateKeyDer::from_pem_file(key_file)
        .ok()
        .with_context(|| place("private key", key_file))?;
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?;
    let config = config
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("cluster.tls: the certificate and the key do not fit")?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}
