//! The portal's own HTTPS, with a certificate that is given, or one that it signs itself.

use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::{Context, Result};
use scheduler_bridge::host::DataDir;
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// With neither, a certificate is generated.
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

/// A chain and its key, as text.
#[derive(Serialize, Deserialize)]
pub struct Pem(String, String);

pub struct Certificate(RwLock<TlsAcceptor>);

impl Settings {
    /// Nothing if the certificate is a generated one. A path counts from the data folder.
    pub fn given(&self, data_dir: &Path) -> Result<Option<Pem>> {
        let read = |path: &PathBuf| {
            std::fs::read_to_string(data_dir.join(path)).with_context(|| format!("cannot read {}", path.display()))
        };
        match (&self.certificate, &self.key) {
            (None, None) => Ok(None),
            (Some(certificate), Some(key)) => Ok(Some(Pem(read(certificate)?, read(key)?))),
            _ => anyhow::bail!("[https] takes both a certificate and a key, or neither"),
        }
    }

    /// A generated one is kept for as long as its `names` stay, so that those who trust it need not do so again.
    pub fn load(&self, data_dir: &DataDir, names: Vec<String>) -> Result<Certificate> {
        let generated = || {
            let file = format!("https-{}", names.join("+").replace("*.", ""));
            let key = data_dir.private_file(&format!("{file}.key"), &rcgen::KeyPair::generate()?.serialize_pem())?;
            let mut terms = rcgen::CertificateParams::new(names.clone())?;
            terms.distinguished_name.push(rcgen::DnType::CommonName, &names[0]);
            let certificate = terms.self_signed(&rcgen::KeyPair::from_pem(&key)?)?.pem();
            anyhow::Ok(Pem(data_dir.private_file(&format!("{file}.crt"), &certificate)?, key))
        };
        Ok(Certificate(RwLock::new(self.given(data_dir.path())?.map_or_else(generated, Ok)?.acceptor()?)))
    }
}

impl Pem {
    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let chain = CertificateDer::pem_slice_iter(self.0.as_bytes())
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|chain| !chain.is_empty());
        let key = PrivateKeyDer::from_pem_slice(self.1.as_bytes())
            .context("the HTTPS key is not a private key in PEM, with no password")?;
        let config =
            ServerConfig::builder_with_provider(client::prepare_tls()).with_safe_default_protocol_versions()?;
        let config =
            config.with_no_client_auth().with_single_cert(chain.context("the HTTPS certificate is not in PEM")?, key);
        Ok(Arc::new(config.context("the HTTPS certificate and key do not go together")?).into())
    }
}

impl Certificate {
    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn replace(&self, new: TlsAcceptor) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = new;
    }
}
