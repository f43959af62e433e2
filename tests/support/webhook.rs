//! Calls the webhook directly, over one TLS connection.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use mainstay::util::json::Json;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{RUNTIME, api::Api};

pub const POD_HOOK: &str = "/mutating-pod-subnet-topology-spread";

/// `kind` is `Mutating` or `Validating`.
pub fn configuration(kind: &str) -> Value {
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": format!("{kind}WebhookConfiguration"), "metadata": {"name": "mainstay"}})
}

/// The CAs that the API server trusts for the pod hook.
pub fn ca_bundle(api: &Api) -> String {
    ca_bundle_of(&api.get(&configuration("Mutating")))
}

pub fn ca_bundle_of(stored: &Value) -> String {
    String::from_utf8(
        BASE64_STANDARD.decode(stored["webhooks"][0]["clientConfig"]["caBundle"].text()).unwrap(),
    )
    .unwrap()
}

pub fn review(pod: &Value) -> String {
    let kind = json!({"group": "", "version": "v1", "kind": "Pod"});
    let request = json!({"uid": "uid", "kind": kind, "operation": "CREATE", "namespace": pod["metadata"]["namespace"].text(), "object": pod, "oldObject": null});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string()
}

pub struct Caller(pub BufReader<TlsStream<TcpStream>>);

impl Caller {
    pub fn connect(port: u16, ca_bundle: &str) -> std::io::Result<Self> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca_bundle.as_bytes()).flatten());
        #[expect(deprecated, reason = "the alternative names the ring provider, which is deprecated too")]
        let config = rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        RUNTIME.block_on(async {
            let stream = TcpStream::connect(("127.0.0.1", port)).await?;
            stream.set_nodelay(true)?;
            Ok(Self(BufReader::new(
                TlsConnector::from(Arc::new(config)).connect("127.0.0.1".try_into().unwrap(), stream).await?,
            )))
        })
    }

    pub fn certificate(&self) -> Vec<u8> {
        self.0.get_ref().get_ref().1.peer_certificates().unwrap()[0].to_vec()
    }

    pub fn post(&mut self, path: &str, body: &str) -> (u16, Value) {
        self.try_post(path, body).unwrap()
    }

    pub fn try_post(&mut self, path: &str, body: &str) -> std::io::Result<(u16, Value)> {
        let request = format!(
            "POST {path} HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        RUNTIME.block_on(async {
            self.0.write_all(request.as_bytes()).await?;
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                if self.0.read_line(&mut head).await? == 0 {
                    return Err(std::io::ErrorKind::UnexpectedEof.into());
                }
            }
            let mut body = vec![
                0;
                head.to_lowercase()
                    .lines()
                    .find_map(|line| line.strip_prefix("content-length: "))
                    .unwrap()
                    .parse()
                    .unwrap()
            ];
            self.0.read_exact(&mut body).await?;
            Ok((
                head.split(' ').nth(1).unwrap().parse().unwrap(),
                serde_json::from_slice(&body).unwrap_or_default(),
            ))
        })
    }
}
