//! Releases as OCI images.

pub mod artifact;
mod authorization;
mod bundle;
pub mod copy;
pub mod cosign;
pub mod credentials;
mod image_manifest;
mod keyring;
mod layers;
pub mod pull;
pub mod push;
mod referrers;
mod release_root;
mod repository;

use std::path::PathBuf;

pub use oci_spec::distribution::Reference;

use crate::{
    manifest::images,
    util::text::{elide, printable},
};

/// On a pushed image's manifest, and so under its signature.
const VERSION_ANNOTATION: &str = "dev.mainstay.version";

#[derive(Clone, clap::Args)]
#[group(id = "registry")]
#[command(next_help_heading = "Registries")]
pub struct Settings {
    /// A registry to reach over plain HTTP
    #[arg(long, env = "MAINSTAY_INSECURE_REGISTRY", value_name = "HOST:PORT", value_delimiter = ',')]
    insecure_registry: Vec<String>,
    /// Pull images under SOURCE, a registry or a path in one, from MIRROR first
    #[arg(long, env = "MAINSTAY_REGISTRY_MIRROR", value_name = "SOURCE=MIRROR", value_delimiter = ',', value_parser = mirror)]
    registry_mirror: Vec<(String, String)>,
    /// CA certificates to trust besides the system's, for registries, update graphs and Prometheus
    #[arg(long, env = "MAINSTAY_CA_FILE")]
    pub ca_file: Option<PathBuf>,
}

fn mirror(text: &str) -> Result<(String, String), &'static str> {
    let sides = text.split_once('=').map(|(from, to)| (from.trim_end_matches('/'), to.trim_end_matches('/')));
    let starts_with_host = |side: &str| {
        parse(&format!("{side}/a/b")).is_ok_and(|image| Some(image.registry()) == side.split('/').next())
    };
    sides
        .filter(|(source, mirror)| starts_with_host(source) && starts_with_host(mirror))
        .map(|(source, mirror)| (source.into(), mirror.into()))
        .ok_or("must look like registry.example.com/team=mirror.example.com/cache")
}

pub fn parse(image: &str) -> Result<Reference, String> {
    image.parse().map_err(|error| format!("{image:?} is not an image's name: {error}"))
}

/// Of an image that is named by digest.
pub fn digest_of(image: &str) -> Option<&str> {
    image.split_once('@').map(|(_, digest)| digest)
}

impl Settings {
    pub fn is_insecure(&self, host: &str) -> bool {
        self.insecure_registry.iter().any(|insecure| insecure == host)
    }

    /// Where to look for an image: its mirrors in the order given, and then where it says.
    pub fn locations(&self, image: &Reference) -> Vec<Reference> {
        let whole = image.whole();
        let mirrored =
            |(source, mirror): &(String, String)| parse(&images::moved(&whole, source, mirror)?).ok();
        self.registry_mirror.iter().filter_map(mirrored).chain([image.clone()]).collect()
    }
}

/// Every failure leaves this module through here, since any may quote a registry or an archive.
fn shown(failure: &str) -> String {
    elide(&printable(failure), 1000)
}

fn sha256(bytes: &[u8]) -> String {
    digest_name(ring::digest::digest(&ring::digest::SHA256, bytes))
}

fn digest_name(digest: ring::digest::Digest) -> String {
    format!("sha256:{}", hex::encode(digest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_matches_whole_path_steps() {
        let mirrors =
            ["a.example/team=m.example/x", "a.example=n.example:5000/"].map(|text| mirror(text).unwrap());
        let settings =
            Settings { insecure_registry: Vec::new(), registry_mirror: mirrors.into(), ca_file: None };
        let places = |image: &str| {
            settings
                .locations(&parse(image).unwrap())
                .iter()
                .map(Reference::whole)
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(
            places("a.example/team/r:1"),
            "m.example/x/r:1 n.example:5000/team/r:1 a.example/team/r:1"
        );
        assert_eq!(places("a.example/teams:1"), "n.example:5000/teams:1 a.example/teams:1");
        assert_eq!(places("a.example:5000/r:1"), "a.example:5000/r:1");
        assert!(mirror("a.example=nohost").is_err() && mirror("a.example=https://m.example").is_err());
    }
}
