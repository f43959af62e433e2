//! A plain client for untyped objects, which shares no code with the operator's.

use std::path::Path;

use http::Request;
use kube::{client::Body, config::Kubeconfig};
use mainstay::util::json::Json;
use serde_json::{Value, json};

use super::RUNTIME;

#[derive(Clone)]
pub struct Api(pub kube::Client);

pub fn collection(object: &Value) -> String {
    let (api_version, kind) = (object["apiVersion"].text(), object["kind"].text().to_lowercase());
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with("ss") => format!("{kind}es"),
        None if kind.ends_with('s') => kind,
        None => format!("{kind}s"),
    };
    let root = if api_version == "v1" { "api" } else { "apis" };
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
        None => format!("/{root}/{api_version}/{plural}"),
    }
}

pub fn path(object: &Value) -> String {
    format!("{}/{}", collection(object), object["metadata"]["name"].text())
}

impl Api {
    pub fn connect(kubeconfig: &Path) -> Self {
        RUNTIME.block_on(async {
            let file = Kubeconfig::read_from(kubeconfig).unwrap();
            let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
            (config.proxy_url, config.default_retry) = (None, false);
            Self(config.try_into().unwrap())
        })
    }

    /// Answers the status code, or 0 if the server cannot be reached.
    pub async fn send(&self, method: &str, url: &str, media: &str, body: &Value) -> (u16, Value) {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            Request::builder().method(method).uri(url).header("content-type", format!("application/{media}"));
        let Ok(response) = self.0.send(request.body(Body::from(body)).unwrap()).await else {
            return (0, Value::Null);
        };
        let code = response.status().as_u16();
        let bytes = response.into_body().collect_bytes().await.unwrap_or_default();
        (code, serde_json::from_slice(&bytes).unwrap_or_default())
    }

    pub fn call(&self, method: &str, url: &str, media: &str, body: &Value) -> (u16, Value) {
        RUNTIME.block_on(self.send(method, url, media, body))
    }

    #[track_caller]
    fn must(&self, method: &str, url: &str, media: &str, body: &Value) -> Value {
        let (code, answer) = self.call(method, url, media, body);
        assert!((200..300).contains(&code), "{method} {url}: {code} {}", answer["message"]);
        answer
    }

    /// Null if absent.
    #[track_caller]
    pub fn read(&self, url: &str) -> Value {
        let (code, answer) = self.call("GET", url, "json", &Value::Null);
        assert!(matches!(code, 200 | 404), "GET {url}: {code} {answer}");
        if code == 200 { answer } else { Value::Null }
    }

    #[track_caller]
    pub fn get(&self, object: &Value) -> Value {
        self.read(&path(object))
    }

    #[track_caller]
    pub fn exists(&self, object: &Value) -> bool {
        !self.get(object).is_null()
    }

    /// It exists, and is not being deleted.
    #[track_caller]
    pub fn is_intact(&self, object: &Value) -> bool {
        let live = self.get(object);
        !live.is_null() && live["metadata"]["deletionTimestamp"].is_null()
    }

    #[track_caller]
    pub fn uid(&self, object: &Value) -> String {
        self.get(object)["metadata"]["uid"].as_str().expect("the object exists").into()
    }

    #[track_caller]
    pub fn create_as(&self, manager: &str, object: &Value) -> Value {
        self.must("POST", &format!("{}?fieldManager={manager}", collection(object)), "json", object)
    }

    #[track_caller]
    pub fn apply_as(&self, manager: &str, object: &Value) -> Value {
        self.must(
            "PATCH",
            &format!("{}?fieldManager={manager}&force=true", path(object)),
            "apply-patch+yaml",
            object,
        )
    }

    /// A JSON patch if `patch` is a list; else a strategic merge patch, or a plain one for a custom resource.
    #[track_caller]
    pub fn patch_as(&self, manager: &str, object: &Value, patch: &Value) -> Value {
        let group = object["apiVersion"].text().split('/').next().unwrap();
        let media = match patch {
            Value::Array(_) => "json-patch+json",
            _ if group.contains('.') && !group.ends_with(".k8s.io") => "merge-patch+json",
            _ => "strategic-merge-patch+json",
        };
        self.must("PATCH", &format!("{}?fieldManager={manager}", path(object)), media, patch)
    }

    #[track_caller]
    pub fn patch_subresource(&self, manager: &str, object: &Value, subresource: &str, patch: Value) {
        self.must(
            "PATCH",
            &format!("{}/{subresource}?fieldManager={manager}", path(object)),
            "merge-patch+json",
            &patch,
        );
    }

    #[track_caller]
    pub fn set_status(&self, object: &Value, status: Value) {
        self.patch_subresource("its-controller", object, "status", json!({"status": status}));
    }

    #[track_caller]
    pub fn delete(&self, object: &Value) {
        self.must("DELETE", &path(object), "json", &json!({"propagationPolicy": "Background"}));
    }

    /// Applies a CRD and waits until its kind can be used.
    pub fn install_crd(&self, crd: &Value) {
        self.apply_as("setup", crd);
        let spec = &crd["spec"];
        let url = format!(
            "/apis/{}/{}/{}",
            spec["group"].text(),
            spec["versions"][0]["name"].text(),
            spec["names"]["plural"].text()
        );
        super::eventually("the CRD is served", || self.call("GET", &url, "json", &Value::Null).0 == 200);
    }
}

/// The condition of that type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    object["status"]["conditions"]
        .items()
        .iter()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}
