//! How zipper calls the web services that its settings name.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use reqwest::blocking::{Client, ClientBuilder};
use reqwest::{Certificate, redirect};

/// It sends credentials to no other host than the one that is asked.
pub fn client(needs_tls: bool, ca_file: Option<&Path>) -> Result<ClientBuilder> {
    let builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
    Ok(roots(needs_tls, ca_file)?.into_iter().fold(builder, |it, roots| it.tls_certs_only(roots)))
}

/// The certificates to trust, unless they are the system's.
pub fn roots(needs_tls: bool, ca_file: Option<&Path>) -> Result<Option<Vec<Certificate>>> {
    // A small container may have no system certificates to load.
    let Some(path) = ca_file else { return Ok((!needs_tls).then(Vec::new)) };
    let place = || format!("cannot use the ca_file {}", path.display());
    let pem = std::fs::read(path).with_context(place)?;
    let certificates = Certificate::from_pem_bundle(&pem).with_context(place)?;
    ensure!(!certificates.is_empty(), "{}: it holds no PEM certificate", place());
    Ok(Some(certificates))
}
