//! The test's own client, which waits out the faults.

use serde_json::{Value, json};

use crate::support::{
    api::{Api, collection, path},
    eventually,
};

#[derive(Clone)]
pub struct Admin(pub Api);

impl Admin {
    /// Repeats the request until the server gives a real answer. That is null for a 404, or a 409 to a POST: a
    /// try whose answer was lost may have worked.
    #[track_caller]
    fn insist(&self, method: &str, url: &str, body: &Value) -> Value {
        let media = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let mut reply = (0, Value::Null);
        eventually(&format!("the server answers {method} {url}"), || {
            reply = self.0.call(method, url, media, body);
            match reply.0 {
                200..300 => !reply.1.is_null(),
                // A server that is starting refuses what it does not know of yet.
                404 => reply.1["details"]["name"].is_string(),
                code => !matches!(code, 0 | 401 | 403 | 429 | 500..),
            }
        });
        match (method, reply) {
            (_, (200..300, answer)) => answer,
            ("POST", (409, _)) | ("GET" | "PATCH" | "DELETE", (404, _)) => Value::Null,
            (_, (code, answer)) => panic!("{method} {url}: {code} {answer}"),
        }
    }

    #[track_caller]
    pub fn read(&self, url: &str) -> Value {
        self.insist("GET", url, &Value::Null)
    }

    #[track_caller]
    pub fn get(&self, object: &Value) -> Value {
        self.read(&path(object))
    }

    /// Gives each item the type that a list leaves out.
    #[track_caller]
    pub fn list(&self, url: &str) -> Vec<Value> {
        let mut list = self.read(url);
        let (kind, mut items) = (list["kind"].as_str().unwrap().replace("List", ""), list["items"].take());
        for item in items.as_array_mut().unwrap() {
            (item["apiVersion"], item["kind"]) = (list["apiVersion"].clone(), json!(kind));
        }
        serde_json::from_value(items).unwrap()
    }

    /// Returns the live object.
    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        let created =
            self.insist("POST", &format!("{}?fieldManager=kubectl-create", collection(object)), object);
        if created.is_null() { self.get(object) } else { created }
    }

    #[track_caller]
    pub fn edit(&self, object: &Value, patch: Value) -> Value {
        self.insist("PATCH", &format!("{}?fieldManager=kubectl-edit", path(object)), &patch)
    }

    /// No controller runs that would take a claim's finalizer off.
    #[track_caller]
    pub fn delete(&self, object: &Value) {
        if self.insist("DELETE", &path(object), &Value::Null)["metadata"]["finalizers"].is_array() {
            self.edit(object, json!({"metadata": {"finalizers": null}}));
        }
    }
}
