//! Issues and checks certificates.

use std::{
    error::Error,
    sync::Arc,
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::{
    ConfigBuilder, RootCertStore, ServerConfig,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier, verify_server_name},
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{ParsedCertificate, WantsServerCert, WebPkiClientVerifier},
};

/// An API server's clock may be behind.
const BACKDATING: Duration = Duration::from_secs(3600);

/// A serving certificate and its key, as PEM.
#[derive(Clone, Default, PartialEq)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

#[expect(
    deprecated,
    reason = "rustls deprecates ring for lacking post-quantum key exchange; kube uses it too"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Returns a new CA and the one certificate it signs. The CA's key is not kept, so it cannot leak.
pub fn issue(host: &str, now: SystemTime, lifetime: Duration) -> Result<(String, Pair), rcgen::Error> {
    let parameters = |names: Vec<String>, subject: String| {
        let mut parameters = CertificateParams::new(names)?;
        parameters.distinguished_name.push(DnType::CommonName, subject);
        (parameters.not_before, parameters.not_after) = ((now - BACKDATING).into(), (now + lifetime).into());
        Ok::<_, rcgen::Error>(parameters)
    };
    let (authority_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
    let serial = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis();
    let mut authority = parameters(Vec::new(), format!("mainstay webhook CA {serial}"))?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let mut serving = parameters(vec![host.into()], "mainstay webhook".into())?;
    serving.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    serving.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    serving.use_authority_key_identifier_extension = true;
    let certificate = serving.signed_by(&key, &Issuer::from_params(&authority, &authority_key))?.pem();
    Ok((authority.self_signed(&authority_key)?.pem(), Pair { certificate, key: key.serialize_pem() }))
}

/// The certificates of a bundle, each as PEM, and nothing else that the text may hold.
pub fn split(bundle: &str) -> Vec<String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    bundle
        .split(BEGIN)
        .skip(1)
        .filter_map(|rest| Some(format!("{BEGIN}{}{END}\n", rest.split_once(END)?.0)))
        .collect()
}

type Configured = Result<Arc<ServerConfig>, Box<dyn Error + Send + Sync>>;

fn roots(bundle: &str) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle.as_bytes()).flatten());
    roots.into()
}

impl Pair {
    /// Fails if the key is not the certificate's.
    pub fn server_config(&self) -> Configured {
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        self.serve(builder.with_no_client_auth(), b"http/1.1")
    }

    /// For gRPC, over TLS 1.3, to clients that one of these certificates vouches for.
    pub fn mutual_config(&self, client_authorities: &str) -> Configured {
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots(client_authorities), provider()).build()?;
        let builder = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?;
        self.serve(builder.with_client_cert_verifier(verifier), b"h2")
    }

    fn serve(&self, builder: ConfigBuilder<ServerConfig, WantsServerCert>, protocol: &[u8]) -> Configured {
        let chain = CertificateDer::pem_slice_iter(self.certificate.as_bytes()).collect::<Result<_, _>>()?;
        // The parser's own text may quote the key.
        let key =
            PrivateKeyDer::from_pem_slice(self.key.as_bytes()).map_err(|_| "no private key in PEM form")?;
        let mut config = builder.with_single_cert(chain, key)?;
        config.alpn_protocols = vec![protocol.to_vec()];
        Ok(Arc::new(config))
    }

    pub fn names(&self, host: &str) -> bool {
        let check = || {
            let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).ok()?;
            verify_server_name(
                &ParsedCertificate::try_from(&certificate).ok()?,
                &ServerName::try_from(host).ok()?,
            )
            .ok()
        };
        check().is_some()
    }

    /// Whether a client that trusts `bundle` would accept this pair for `host` at that time.
    pub fn is_valid(&self, bundle: &str, host: &str, time: SystemTime) -> bool {
        let check = || {
            let verifier =
                WebPkiServerVerifier::builder_with_provider(roots(bundle), provider()).build().ok()?;
            let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).ok()?;
            let time = UnixTime::since_unix_epoch(time.duration_since(SystemTime::UNIX_EPOCH).ok()?);
            verifier
                .verify_server_cert(&certificate, &[], &ServerName::try_from(host).ok()?, &[], time)
                .ok()?;
            self.server_config().ok()
        };
        check().is_some()
    }
}
