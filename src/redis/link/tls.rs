//! TLS, with feature `redis-tls`. The cryptography is the application's choice.

pub(super) use self::imp::Tls;

/// PEM texts.
#[derive(Clone, Default)]
pub(in crate::redis) struct Certificates {
    pub(in crate::redis) roots: Option<Vec<u8>>,
    /// A chain and its private key.
    pub(in crate::redis) client: Option<(Vec<u8>, Vec<u8>)>,
}

#[cfg(feature = "redis-tls")]
mod imp {
    use std::io;
    use std::net::IpAddr;
    use std::sync::Arc;

    use tokio::net::TcpStream;
    use tokio_rustls::TlsConnector;
    use tokio_rustls::client::TlsStream;
    use tokio_rustls::rustls::crypto::CryptoProvider;
    use tokio_rustls::rustls::pki_types::pem::PemObject;
    use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
    use tokio_rustls::rustls::{ClientConfig, RootCertStore};

    use super::Certificates;
    use crate::redis::error::Error;

    const NO_PROVIDER: &str = "rustls has no default provider; install one before connecting, \
        for example with `rustls::crypto::aws_lc_rs::default_provider().install_default()`";

    pub(in crate::redis::link) struct Tls {
        connector: TlsConnector,
        /// The host in the URL.
        host: String,
    }

    impl Tls {
        pub(in crate::redis::link) fn new(
            host: &str,
            certificates: &Certificates,
        ) -> Result<Self, Error> {
            let provider =
                CryptoProvider::get_default().ok_or_else(|| Error::setting("TLS", NO_PROVIDER))?;
            let builder = ClientConfig::builder_with_provider(Arc::clone(provider))
                .with_safe_default_protocol_versions()
                .map_err(|cause| Error::setting("TLS", cause))?
                .with_root_certificates(roots(certificates.roots.as_deref())?);
            let config = match &certificates.client {
                Some((chain, key)) => {
                    let key = PrivateKeyDer::from_pem_slice(key).map_err(invalid)?;
                    (builder.with_client_auth_cert(parse(chain)?, key)).map_err(invalid)?
                }
                None => builder.with_no_client_auth(),
            };
            Ok(Self {
                connector: Arc::new(config).into(),
                host: host.to_owned(),
            })
        }

        /// Requires a certificate for `name`.
        pub(in crate::redis::link) async fn secure(
            &self,
            stream: TcpStream,
            name: &str,
        ) -> io::Result<TlsStream<TcpStream>> {
            let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
            self.connector.connect(name, stream).await
        }

        /// A Cluster or a Sentinel may announce addresses under a certificate for the URL's host.
        pub(in crate::redis::link) fn other_name_for(&self, host: &str) -> Option<&str> {
            (host != self.host && host.parse::<IpAddr>().is_ok()).then_some(&self.host)
        }
    }

    /// The system's certificates are read only if `pem` is `None`.
    fn roots(pem: Option<&[u8]>) -> Result<RootCertStore, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match pem {
            Some(pem) => parse(pem)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err(invalid(
                "there is none to trust; give some to `root_certificates`",
            ));
        }
        Ok(roots)
    }

    fn parse(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
        let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>();
        certificates.map_err(invalid)
    }

    fn invalid(cause: impl ToString) -> Error {
        Error::setting("certificates", cause)
    }
}

#[cfg(not(feature = "redis-tls"))]
mod imp {
    use std::io;

    use tokio::net::TcpStream;

    use super::Certificates;
    use crate::redis::error::Error;

    pub(in crate::redis::link) enum Tls {}

    impl Tls {
        pub(in crate::redis::link) fn new(_: &str, _: &Certificates) -> Result<Self, Error> {
            Err(Error::setting(
                "URL",
                "rediss:// needs ringlimit's feature `redis-tls`",
            ))
        }

        pub(in crate::redis::link) async fn secure(
            &self,
            _: TcpStream,
            _: &str,
        ) -> io::Result<TcpStream> {
            match *self {}
        }

        pub(in crate::redis::link) fn other_name_for(&self, _: &str) -> Option<&str> {
            match *self {}
        }
    }
}
