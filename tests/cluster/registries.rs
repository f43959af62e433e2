//! Real registries on loopback, and the real crane and cosign.

use std::net::TcpStream;

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};

use super::{servers::Http, world::World};
use crate::{
    objects::With,
    support::{
        eventually,
        process::{Process, Scratch, free_port, program, succeeds},
    },
};

pub const LOGIN: &str = "robot:open-sesame";
const HTPASSWD: &str = "robot:$2b$04$abcdefghijklmnopqrstuuXcjcm5avyCiJoD2uS24xa2lb6fjMB3G";

pub struct Registry {
    pub host: String,
    /// What mainstay needs to reach it.
    pub flag: String,
    process: Process,
    _tokens: Option<Http>,
    _scratch: Scratch,
}

impl Registry {
    fn start(name: &str, arguments: &[String], host: String, flag: String, scratch: Scratch) -> Self {
        let mut process = Process::start(&program(name), arguments, &[], scratch.path.join("log"));
        eventually("the registry listens", || {
            process.assert_running();
            TcpStream::connect(&host).is_ok()
        });
        Self { host, flag, process, _tokens: None, _scratch: scratch }
    }

    pub fn crane() -> Self {
        let host = format!("127.0.0.1:{}", free_port());
        let arguments = ["registry", "serve", "--address", &host].map(String::from);
        Self::start("crane", &arguments, host.clone(), format!("--insecure-registry={host}"), Scratch::new())
    }

    fn distribution(scratch: Scratch, mut settings: Value, flag: impl Fn(&str) -> String) -> Self {
        let host = format!("127.0.0.1:{}", free_port());
        settings = settings.with(json!({"version": "0.1", "http": {"addr": host}}));
        if settings["storage"].is_null() {
            settings["storage"] = json!({"inmemory": {}});
        }
        let arguments =
            ["serve".into(), scratch.write("config.yaml", settings.to_string()).display().to_string()];
        Self::start("docker-registry", &arguments, host.clone(), flag(&host), scratch)
    }

    /// Its writes are not atomic, as they are in memory.
    pub fn on_disk() -> Self {
        let scratch = Scratch::new();
        let storage = json!({"filesystem": {"rootdirectory": scratch.path.join("data")}});
        Self::distribution(scratch, json!({"storage": storage}), |host| format!("--insecure-registry={host}"))
    }

    /// `METHOD /path` for each line of distribution's access log.
    pub fn requests(&self) -> Vec<String> {
        let request = |line: &str| Some(line.split_once("] \"")?.1.split_once(" HTTP/")?.0.into());
        self.process.log().lines().filter_map(request).collect()
    }

    pub fn with_password_and_tls() -> Self {
        let (scratch, issued) =
            (Scratch::new(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
        let certificate = scratch.write("tls.crt", issued.cert.pem());
        let tls = json!({"certificate": certificate, "key": scratch.write("tls.key", issued.signing_key.serialize_pem())});
        let auth = json!({"htpasswd": {"realm": "test", "path": scratch.write("htpasswd", HTPASSWD)}});
        Self::distribution(scratch, json!({"http": {"tls": tls}, "auth": auth}), |_| {
            format!("--ca-file={}", certificate.display())
        })
    }

    /// With a token service that grants whatever `LOGIN` asks for, as the public registries work.
    pub fn with_tokens() -> Self {
        let (scratch, pair) =
            (Scratch::new(), rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap());
        let authority = rcgen::CertificateParams::default().self_signed(&pair).unwrap();
        let (key, chain) = (pair.serialize_der(), [BASE64_STANDARD.encode(authority.der())]);
        let grant = move |uri: http::Uri, headers: http::HeaderMap| async move {
            if headers
                .get("authorization")
                .is_none_or(|given| *given != format!("Basic {}", BASE64_STANDARD.encode(LOGIN)))
            {
                return Err(http::StatusCode::UNAUTHORIZED);
            }
            let url: reqwest::Url = format!("http://tokens{uri}").parse().unwrap();
            let term = |name: &str| url.query_pairs().find(|(key, _)| key == name).unwrap().1.into_owned();
            let scope = term("scope");
            let scope: Vec<&str> = scope.split(':').collect();
            let access = json!({"type": scope[0], "name": scope[1], "actions": scope[2].split(',').collect::<Vec<_>>()});
            let claims = json!({"iss": "test", "aud": term("service"), "exp": i32::MAX, "access": [access]});
            let signed = [json!({"typ": "JWT", "alg": "ES256", "x5c": chain}), claims]
                .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
                .join(".");
            let random = ring::rand::SystemRandom::new();
            let signature = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &key, &random)
                .unwrap()
                .sign(&random, signed.as_bytes());
            Ok(json!({"token": format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature.unwrap()))})
                .to_string())
        };
        let tokens = Http::route(axum::Router::new().fallback(grant));
        let token = json!({"realm": format!("http://{}/token", tokens.address), "service": "registry", "issuer": "test", "rootcertbundle": scratch.write("ca.crt", authority.pem())});
        Self {
            _tokens: Some(tokens),
            ..Self::distribution(scratch, json!({"auth": {"token": token}}), |host| {
                format!("--insecure-registry={host}")
            })
        }
    }

    pub fn docker_config(&self, login: &str) -> String {
        json!({"auths": {&self.host: {"auth": BASE64_STANDARD.encode(login)}}}).to_string()
    }

    /// Pushes the objects as `platform:<tag>`, and answers the image by digest.
    #[track_caller]
    pub fn push(&self, w: &World, tag: &str, objects: &[&Value]) -> String {
        w.release_named("drafts").publish(tag, &[objects]);
        w.says(
            &format!("release push drafts/{tag} {}/platform:{tag} {}", self.host, self.flag),
            0,
            &["@sha256:"],
        )
        .lines()
        .next()
        .unwrap()
        .into()
    }
}

impl World {
    /// Runs crane, cosign or helm in the test's folder. Arguments are split at spaces.
    #[track_caller]
    pub fn tool(&self, command: &str) -> String {
        let mut words = command.split(' ');
        succeeds(self.command(program(words.next().unwrap())).args(words)).trim().into()
    }

    /// Makes `<name>.key`, and answers the public key.
    pub fn key_pair(&self, name: &str) -> String {
        self.tool(&format!("cosign generate-key-pair --output-key-prefix {name}"));
        std::fs::read_to_string(self.scratch.path.join(format!("{name}.pub"))).unwrap()
    }

    pub fn sign(&self, image: &str, key: &str, as_bundle: bool) {
        self.tool(&format!("cosign sign --key {key}.key --use-signing-config=false --tlog-upload=false --new-bundle-format={as_bundle} {image}"));
    }
}
