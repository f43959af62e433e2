//! CCE, against a loopback server that stands in for Baidu Cloud and checks each signature.

pub mod drivers;

use std::{collections::HashMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, StatusCode, Uri};
use mainstay::util::json::Json;
use parking_lot::Mutex;
use ring::hmac;
use serde_json::{Value, json};

use super::{
    SPREAD,
    backends::{Definitions, Scenario, ZONES, lenient},
    subnet,
};
use crate::{
    cluster::{servers::Https, world::World},
    objects::With,
    support::{control_plane::ControlPlane, eventually},
};

const SECRET_KEY: &str = "cloud-secret-do-not-print";

#[derive(Default)]
pub struct Cloud {
    subnets: HashMap<String, Value>,
    /// Answers to give before any other.
    faults: Vec<(u16, &'static str)>,
    bad_signatures: usize,
}

impl Cloud {
    pub fn add(&mut self, id: &str, zone: &str, cidr: &str, free: i64) {
        let subnet = json!({"subnetId": id, "name": "pods", "zoneName": format!("cn-bj-{zone}"), "cidr": cidr, "availableIp": free, "tags": null});
        self.subnets.insert(id.into(), subnet);
    }

    fn answer(&mut self, path: &str, headers: &HeaderMap) -> (u16, Value) {
        if !is_signed(path, headers) {
            self.bad_signatures += 1;
            return (403, json!({"code": "SignatureDoesNotMatch"}));
        }
        match (self.faults.pop(), path.strip_prefix("/v1/subnet/").and_then(|id| self.subnets.get(id))) {
            (Some((status, code)), _) => (status, json!({"code": code})),
            (None, Some(subnet)) => (200, json!({"subnet": subnet})),
            (None, None) => (400, json!({"code": "NoSuchObject"})),
        }
    }
}

/// Verifies from what arrived, as the cloud would.
fn is_signed(path: &str, headers: &HeaderMap) -> bool {
    let header = |name: &str| headers.get(name).map_or("", |value| value.to_str().unwrap());
    let mac = |key: &str, text: &str| {
        hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes()))
    };
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            char::from(byte).into()
        } else {
            format!("%{byte:02X}")
        }
    };
    let parts: Vec<&str> = header("authorization").split('/').collect();
    let ["bce-auth-v1", "id", time, _, names, signature] = parts[..] else { return false };
    let lines: Vec<String> = names
        .split(';')
        .map(|name| format!("{name}:{}", header(name).bytes().map(escape).collect::<String>()))
        .collect();
    names == "content-type;host;x-bce-date;x-bce-security-token"
        && time == header("x-bce-date")
        && signature
            == mac(&mac(SECRET_KEY, &parts[..4].join("/")), &format!("GET\n{path}\n\n{}", lines.join("\n")))
}

pub fn start(definitions: Definitions, secret_key: &str) -> (World, Arc<Mutex<Cloud>>, Https) {
    let cloud = Arc::<Mutex<Cloud>>::default();
    let state = cloud.clone();
    let handler = move |uri: Uri, headers: HeaderMap| async move {
        let (status, body) = state.lock().answer(uri.path(), &headers);
        (StatusCode::from_u16(status).unwrap(), body.to_string())
    };
    let server = Https::route("127.0.0.1:0", axum::Router::new().fallback(handler));
    let mut w = World::confined_on(ControlPlane::start().with_workloads());
    for name in ["subnets.cce.io", "podsubnettopologyspreads.cce.io"] {
        w.api.install_crd(&definitions(name));
    }
    let authority = w.scratch.write("cloud.crt", BASE64_STANDARD.decode(&server.ca_bundle).unwrap());
    w.start(&[
        "--webhook-url=$WEBHOOK",
        "--enable=subnets",
        "--cni=cce",
        "--cce-interval=1s",
        "--cce-access-key=id",
        "--cce-session-token=a/b+c=",
        &format!("--cce-secret-key={secret_key}"),
        &format!("--cce-endpoint=https://{}", server.address),
        &format!("--cce-ca-file={}", authority.display()),
    ]);
    (w, cloud, server)
}

pub fn start_signed(definitions: Definitions) -> (World, Arc<Mutex<Cloud>>, Https) {
    start(definitions, SECRET_KEY)
}

pub fn mirror_of(object: &Value) -> Value {
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
    object.with(json!({"apiVersion": "cce.io/v1alpha1", "metadata": {"namespace": namespace}}))
}

pub fn check_cce(definitions: Definitions) {
    let (w, cloud, _server) = start_signed(definitions);
    for (index, zone) in ZONES.iter().enumerate() {
        cloud.lock().add(zone, zone, &format!("10.{index}.0.0/24"), 250);
    }
    // Each is worth another try at once.
    cloud.lock().faults = vec![(500, "InternalError"), (400, "RequestExpired"), (503, "")];
    let fill = || cloud.lock().add("c", "c", "10.2.0.0/24", 0);
    let disable = || drop(cloud.lock().subnets.remove("b"));
    let label = |zone: &str| format!("zone{}", zone.to_uppercase());
    Scenario { label, annotation: |_| (SPREAD, String::new()), fill: &fill, disable: &disable }.run(&w);
    assert!(!w.operator().process.log().contains("DescribeSubnet") && cloud.lock().bad_signatures == 0);
    assert!(w.kubectl("get pods -l app=last -o json").contains(r#""cce.baidubce.com/ip": "1""#));

    let (b, last) = (subnet("b", 1), w.spread("last", &[]));
    let mirror = mirror_of(&last);
    eventually("the Subnet tells of the loss", || w.api.get(&b)["status"]["reason"] == "NoSuchObject");
    cloud.lock().add("b", "b", "10.1.0.0/24", 7);
    eventually("it recovers", || w.api.get(&last)["status"]["availableSubnets"]["b"]["availableIPNum"] == 7);
    assert_eq!(w.api.get(&mirror_of(&b))["spec"]["availabilityZone"], "cn-bj-b");

    // What was last known stands while the cloud throttles.
    cloud.lock().faults = vec![(429, "RequestRateLimitExceeded"); 15];
    eventually("the faults are served", || cloud.lock().faults.is_empty());
    assert_eq!(w.api.get(&b)["status"]["availableIPNum"], 7);
    w.recreates(&mirror);
    w.edit(&mirror, json!({"spec": {"priority": 9}}));
    eventually("the mirror is repaired", || w.api.get(&mirror)["spec"]["priority"] == 0);
    w.settle();
    assert!(!w.operator().process.log().contains(SECRET_KEY));
}

#[test]
fn cce() {
    check_cce(lenient);
}

#[test]
fn a_wrong_key_is_reported_and_cces_own_objects_are_left_alone() {
    let (w, cloud, _server) = start(lenient, "wrong");
    cloud.lock().add("a", "a", "10.0.0.0/24", 9);
    let spread = w.spread("s", &["a"]);
    let in_use = mirror_of(&subnet("a", 0)).with(json!({"status": {"enable": true}}));
    let foreign = [mirror_of(&spread), in_use].map(|object| w.api.create_as("user", &object));
    w.api.create_as("user", &spread);
    w.condition(&spread, "Ready", "False", &["MirrorFailed", "not mainstay's"]);
    eventually("the refusal is shown", || {
        w.api.get(&spread)["status"]["unavailableSubnets"]["a"]["message"]
            .text()
            .contains("403 SignatureDoesNotMatch")
    });
    w.settle();
    assert_eq!(foreign.each_ref().map(|object| w.api.get(object)), foreign);
}

#[test]
fn a_subnet_follows_cces_switches_but_not_one_that_mainstay_once_set() {
    let (w, cloud, _server) = start_signed(lenient);
    let theirs = |name: &str| mirror_of(&subnet(name, 0));
    for (name, status) in [
        ("a", json!({"enable": false})),
        ("b", json!({"enable": false, "reason": "Disabled", "source": "mainstay"})),
    ] {
        cloud.lock().add(name, name, "10.0.0.0/24", 9);
        w.api.create_as(
            "user",
            &theirs(name).with(json!({"spec": {"exclusive": name == "a"}, "status": status})),
        );
    }
    w.api.create_as("user", &w.spread("s", &["a", "b"]));
    w.condition(&w.spread("s", &[]), "Ready", "False", &["is exclusive"]);
    let reason = |name: &str| w.api.get(&subnet(name, 0))["status"]["reason"].take();
    eventually("only the administrator's switch counts", || {
        reason("a") == "PoolDisabled" && w.api.get(&theirs("b"))["status"] == json!({"enable": true})
    });
    w.edit(&theirs("a"), json!({"status": {"enable": true}}));
    eventually("both are enabled", || reason("a").is_null() && reason("b").is_null());
    cloud.lock().faults = vec![(403, "AccessDenied"); 1000];
    w.edit(&subnet("b", 0), json!({"spec": {"disabled": true}}));
    eventually("it is disabled though the cloud fails", || reason("b") == "Disabled");
    assert_eq!(w.api.get(&theirs("b"))["status"], json!({"enable": true}));
}
