//! Failed requests, classified in one place.

use std::{error::Error, time::Duration};

use kube::core::Status;

use crate::{
    api::object_id::{ObjectId, SERVICE},
    util::{
        backoff::LONGEST_WAIT,
        http_client,
        text::{cause, elide, printable, some_of},
    },
};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub class: Class,
    /// The fields that the server objected to.
    pub fields: Vec<String>,
    /// The names of the webhook, or the policy and its binding, that refused or failed.
    pub interceptors: Vec<String>,
    /// The Service that the server could not call, for an admission or conversion webhook.
    pub backend: Option<ObjectId>,
    pub retry_after: Duration,
    /// The status, if the server answered.
    code: Option<u16>,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    NotFound,
    AlreadyExists,
    /// A precondition on the object's version or UID did not hold.
    Conflict,
    /// The object that would result breaks a rule of its kind.
    Invalid,
    /// The request itself does not fit the kind's schema or size limits.
    Malformed,
    /// The stored object no longer fits its kind's schema, so nothing can be merged into it.
    Unmergeable,
    /// RBAC, a quota, a webhook or a policy said no.
    Denied,
    /// The server, or something it called, failed.
    ServerFault,
    /// No answer, or a request to come back later.
    Unavailable,
}

impl ApiError {
    pub fn new(class: Class, message: impl AsRef<str>) -> Self {
        let message = elide(&printable(message.as_ref()), 800);
        Self {
            class,
            fields: Vec::new(),
            interceptors: Vec::new(),
            backend: None,
            retry_after: Duration::ZERO,
            code: None,
            message,
        }
    }

    /// Says more about the same failure.
    pub fn with_advice(self, advice: &str) -> Self {
        Self { message: format!("{}; {advice}", self.message), ..self }
    }

    /// The write was made from a cache that was behind, so the next attempt is likely to succeed.
    pub fn is_stale_write(&self) -> bool {
        matches!(self.class, Class::Conflict | Class::AlreadyExists)
    }

    pub fn is_throttled(&self) -> bool {
        self.code == Some(429) && self.class == Class::Unavailable
    }

    /// The least wait before the same request is sent again, if that is safe and may help. A write that
    /// failed may still have landed, so it is repeated only when the server asks for that.
    pub(super) fn wait_to_repeat(&self, is_read: bool) -> Option<Duration> {
        let is_invited = self.class == Class::ServerFault && !self.retry_after.is_zero();
        let may_pass = is_read && matches!(self.code, Some(502..=504));
        (self.is_throttled() || is_invited || may_pass).then_some(self.retry_after)
    }

    pub fn is_lack_of_rights(&self) -> bool {
        self.class == Class::Denied
            && self.interceptors.is_empty()
            && self.message.to_lowercase().contains("is forbidden: user \"")
    }

    /// Why one of mainstay's own kinds cannot be listed.
    pub fn about_listing(&self, kind: &str) -> String {
        match self.class {
            Class::NotFound => {
                "a CRD is missing; run `mainstay crds | kubectl apply --server-side -f -`".into()
            }
            _ => format!("cannot list {kind}s: {self}"),
        }
    }

    pub(super) fn unanswered(error: &(dyn Error + 'static)) -> Self {
        Self::new(Class::Unavailable, format!("no answer from the API server: {}", cause(error)))
    }

    /// serde's own text would quote the value.
    pub fn unreadable(error: &serde_json::Error) -> Self {
        let message = format!("the API server's answer cannot be read at column {}", error.column());
        Self::new(Class::ServerFault, message)
    }

    pub(super) fn refusal(code: u16, body: &[u8], secret: bool) -> Self {
        let status = serde_json::from_slice(body)
            .unwrap_or_else(|_| Status::failure(String::from_utf8_lossy(body).trim(), ""));
        Self::from_status(status.with_code(code), secret)
    }

    /// Priority and Fairness answers 429 in plain text, so its wait is only in the header.
    pub(super) fn paced_by(self, headers: &http::HeaderMap) -> Self {
        Self {
            retry_after: http_client::retry_after(headers).max(self.retry_after).min(LONGEST_WAIT),
            ..self
        }
    }

    pub(super) fn from_status(status: Status, secret: bool) -> Self {
        let details = status.details.as_ref();
        let causes = details.map_or(&[][..], |details| &details.causes);
        let causes: Vec<_> = causes.iter().filter(|cause| !cause.field.is_empty()).collect();
        let text = status.message.as_str();
        let interceptors = interceptors(text);
        let class = match status.code {
            _ if text.starts_with("admission webhook") => Class::Denied,
            413 if !interceptors.is_empty() => Class::Denied,
            404 => Class::NotFound,
            409 if status.is_already_exists() => Class::AlreadyExists,
            409 => Class::Conflict,
            // An admission policy also answers 422, but names no field.
            422 if causes.is_empty() => Class::Denied,
            422 if causes.iter().all(|cause| cause.reason != "FieldValueTooLong") => Class::Invalid,
            400 | 413 | 422 => Class::Malformed,
            // Apply reports schema faults as server errors.
            500 if text.contains("failed to create typed patch object") => Class::Malformed,
            500 if is_too_large(text) => Class::Malformed,
            500 if text.contains("failed to create typed live object") => Class::Unmergeable,
            500 if text.contains("convert CR to an invalid group/version") => Class::Unmergeable,
            401 | 408 | 429 => Class::Unavailable,
            400..500 => Class::Denied,
            _ => Class::ServerFault,
        };
        let message = if status.code == 422 && !causes.is_empty() {
            let shown = causes.iter().map(|cause| {
                format!(
                    "{}: {}",
                    cause.field,
                    elide(if secret { &cause.reason } else { &cause.message }, 240)
                )
            });
            some_of(shown, 3, "; ")
        } else if status.code == 500 && class == Class::Malformed && is_too_large(text) {
            "the request is too large for etcd to store".into()
        } else if text.is_empty() {
            format!("the API server answered {}", status.code)
        } else if secret && !is_free_of_values(status.code, class, text) {
            let speaker = interceptors.first().map_or("the API server", String::as_str);
            format!("{speaker} answered {}; its text is withheld, as it may quote the Secret", status.code)
        } else {
            text.to_owned()
        };
        let fields = causes.iter().map(|cause| cause.field.clone()).collect();
        let asked = Duration::from_secs(details.map_or(0, |details| details.retry_after_seconds.into()));
        // A new CRD's cache is ready within milliseconds, and a second is the least that the server can ask for.
        let is_starting = asked.as_secs() == 1 && text.starts_with("storage is (re)initializing");
        let asked = if is_starting { Duration::ZERO } else { asked };
        let (retry_after, code) = (asked.min(LONGEST_WAIT), Some(status.code));
        Self { fields, interceptors, backend: backend(text), retry_after, code, ..Self::new(class, message) }
    }
}

/// etcd refuses one size, and the API server's client for it a larger one.
fn is_too_large(text: &str) -> bool {
    text.ends_with("etcdserver: request is too large")
        || text.starts_with("rpc error: code = ResourceExhausted") && text.contains("message larger than max")
}

/// The server names them only in its text, before whatever they said.
pub fn interceptors(text: &str) -> Vec<String> {
    let head = text.split(" denied ").next().unwrap_or_default();
    let markers = [
        ("admission webhook \"", '"'),
        ("failed calling webhook \"", '"'),
        ("ValidatingAdmissionPolicy '", '\''),
        ("with binding '", '\''),
    ];
    markers
        .iter()
        .filter_map(|(start, end)| Some(head.split_once(start)?.1.split_once(*end)?.0.into()))
        .collect()
}

/// As in `Post "https://name.namespace.svc:443/convert"`.
fn backend(text: &str) -> Option<ObjectId> {
    let host = text.split_once("Post \"https://")?.1.split([':', '/']).next()?;
    let (name, namespace) = host.strip_suffix(".svc")?.split_once('.')?;
    Some(ObjectId::new(SERVICE, namespace, name))
}

fn is_free_of_values(code: u16, class: Class, text: &str) -> bool {
    matches!(class, Class::NotFound | Class::Conflict | Class::AlreadyExists | Class::Unavailable)
        || (code == 403 && text.contains("is forbidden: User \""))
        || (class == Class::Malformed
            && text.ends_with("field not declared in schema")
            && !text.contains('\n'))
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::from_status(*status, false),
            kube::Error::SerdeError(error) => Self::unreadable(&error),
            kube::Error::Service(error) => match error.downcast::<Self>() {
                Ok(ours) => *ours,
                Err(other) => Self::unanswered(&*other),
            },
            other => Self::unanswered(&other),
        }
    }
}

#[cfg(test)]
mod tests;
