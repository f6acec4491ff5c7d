//! TLS, and its absence.

use ringlimit::redis::RedisStore;

#[cfg(not(feature = "redis-tls"))]
#[test]
fn rediss_without_the_feature_is_an_error_that_names_it() {
    for url in ["rediss://127.0.0.1", "rediss+sentinel://127.0.0.1/limits"] {
        let error = RedisStore::builder(url).connect_lazy().unwrap_err();
        assert!(error.to_string().contains("redis-tls"), "{error}");
    }
}

#[cfg(feature = "redis-tls")]
mod enabled {
    use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
    use ringlimit::redis::Error;
    use rustls::crypto::{CryptoProvider, ring};
    use tempfile::TempDir;

    use super::RedisStore;
    use crate::server::{FREE_PORT, Server, wait_until};
    use crate::support::{is_run_alone, try_out};

    fn authority(name: &str) -> (String, Issuer<'static, KeyPair>) {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        (
            params.self_signed(&key).unwrap().pem(),
            Issuer::new(params, key),
        )
    }

    /// A server with a certificate for one name. That, its key and their root are PEM.
    struct Secured {
        server: Server,
        root: String,
        leaf: String,
        key: String,
        _files: TempDir,
    }

    impl Secured {
        fn start(name: &str, more: &[&str]) -> Self {
            #[allow(deprecated, reason = "the other provider takes minutes to build")]
            let _ = ring::default_provider().install_default();
            let ((root, issuer), key) = (authority("trusted"), KeyPair::generate().unwrap());
            let params = CertificateParams::new([name.to_owned()]).unwrap();
            let (leaf, key) = (
                params.signed_by(&key, &issuer).unwrap().pem(),
                key.serialize_pem(),
            );
            let files = tempfile::tempdir().unwrap();
            let file = |name: &str, pem: &str| {
                let path = files.path().join(name);
                std::fs::write(&path, pem).unwrap();
                path.to_str().unwrap().to_owned()
            };
            let arguments = [
                ["--tls-port", FREE_PORT],
                ["--tls-cert-file", &file("leaf.pem", &leaf)],
                ["--tls-key-file", &file("key.pem", &key)],
                ["--tls-ca-cert-file", &file("root.pem", &root)],
            ];
            let server = Server::start_with(&[arguments.as_flattened(), more].concat());
            Self {
                server,
                root,
                leaf,
                key,
                _files: files,
            }
        }

        fn builder(&self, host: &str) -> ringlimit::redis::Builder {
            let url = format!("rediss://{host}:{}", self.server.extra_port());
            RedisStore::builder(&url).root_certificates(&*self.root)
        }
    }

    #[tokio::test]
    async fn both_certificates_are_checked() {
        let tls = Secured::start("127.0.0.1", &[]);
        let anonymous = tls.builder("127.0.0.1");
        let known = anonymous.clone().client_certificate(&*tls.leaf, &*tls.key);
        assert_eq!(try_out(known.clone()).await, Ok(()));
        for wrong in [
            known.root_certificates(authority("other").0),
            tls.builder("localhost")
                .client_certificate(&*tls.leaf, &*tls.key),
            anonymous.clone().client_certificate("no", "PEM"),
        ] {
            let error = try_out(wrong).await.unwrap_err();
            assert!(error.to_string().contains("certificate"), "{error}");
        }
        assert!(matches!(
            try_out(anonymous.clone()).await,
            Err(Error::Connect { .. })
        ));
        tls.server.run(&["CONFIG", "SET", "tls-auth-clients", "no"]);
        assert_eq!(try_out(anonymous).await, Ok(()));
    }

    #[tokio::test]
    async fn a_cluster_may_announce_addresses_under_a_certificate_for_its_name() {
        let spare = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let arguments = [
            ["--tls-auth-clients", "no"],
            ["--cluster-enabled", "yes"],
            ["--cluster-port", &spare.port().to_string()],
            ["--tls-cluster", "yes"],
            ["--cluster-announce-ip", "127.0.0.1"],
        ];
        let tls = Secured::start("localhost", arguments.as_flattened());
        tls.server.run(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
        wait_until("the Cluster has formed", || {
            tls.server
                .query::<String>(&["CLUSTER", "INFO"])
                .contains("cluster_state:ok")
        });
        assert_eq!(try_out(tls.builder("localhost")).await, Ok(()));
    }

    #[tokio::test]
    async fn the_application_chooses_the_provider_and_needs_no_system_store() {
        let empty = tempfile::tempdir().unwrap();
        let name = "tls::enabled::the_application_chooses_the_provider_and_needs_no_system_store";
        let no_store = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(|name| (name, empty.path()));
        if !is_run_alone(name, &no_store) {
            return;
        }
        let plain = RedisStore::builder("rediss://127.0.0.1:1");
        let error = plain.clone().connect_lazy().unwrap_err();
        assert!(error.to_string().contains("install_default"), "{error}");
        assert!(CryptoProvider::get_default().is_none());

        let tls = Secured::start("127.0.0.1", &["--tls-auth-clients", "no"]);
        assert_eq!(try_out(tls.builder("127.0.0.1")).await, Ok(()));
        let error = plain.connect_lazy().unwrap_err();
        assert!(error.to_string().contains("root_certificates"), "{error}");
    }
}
