use serde_json::{Value, json};

use super::{Class::*, *};

const RBAC: &str = r#"secrets "x" is forbidden: User "bob" cannot patch resource "secrets" in API group "" in the namespace "ns""#;
const QUOTA: &str = r#"secrets "x" is forbidden: exceeded quota: q, requested: secrets=1, used: secrets=2, limited: secrets=2"#;
const MODIFIED: &str = r#"Operation cannot be fulfilled on secrets "x": the object has been modified; please apply your changes to the latest version and try again"#;
const WEBHOOK: &str = r#"admission webhook "gate.example.com" denied the request: hunter2 is weak"#;
const POLICY: &str = r#"secrets "x" is forbidden: ValidatingAdmissionPolicy 'rule' with binding 'bound' denied request: hunter2 is weak"#;
const DOWN: &str = r#"Internal error occurred: failed calling webhook "gate.example.com": failed to call webhook: Post "https://hook.ns.svc:443/validate?timeout=10s": no endpoints available for service "hook""#;
const CONVERSION: &str = r#"conversion webhook for example.com/v1, Kind=Widget failed: Post "https://hook.ns.svc:443/convert?timeout=30s": service "hook" not found"#;
const UNKNOWN_FIELD: &str =
    "failed to create typed patch object (ns/x; /v1, Kind=Secret): .dtaa: field not declared in schema";

/// A field, the reason and the message.
type Cause<'a> = (&'a str, &'a str, &'a str);

const IMMUTABLE: Cause = ("type", "FieldValueInvalid", r#"Invalid value: "hunter2": field is immutable"#);
const TOO_LONG: Cause = ("data", "FieldValueTooLong", "Too long: may not be more than 1048576 bytes");
const UNNAMED: Cause = ("", "", "hunter2 is weak");

fn answer(code: u16, reason: &str, message: &str, causes: &[Cause], secret: bool) -> ApiError {
    let cause =
        |(field, reason, message): &Cause| json!({"field": field, "reason": reason, "message": message});
    let status = json!({
        "kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason,
        "message": message, "details": {"causes": causes.iter().map(cause).collect::<Value>()},
    });
    ApiError::refusal(code, status.to_string().as_bytes(), secret)
}

#[test]
fn each_answer_of_the_api_server_has_its_class() {
    let terminating = r#"secrets "x" is forbidden: unable to create new content in namespace ns because it is being terminated"#;
    let stored = "failed to create typed live object (ns/x; example.com/v1, Kind=Widget): .spec.size: expected numeric (int or float), got string";
    let unsent = "rpc error: code = ResourceExhausted desc = trying to send message larger than max (2900712 vs. 2097152)";
    let rows: &[(u16, &str, &str, &[Cause], Class)] = &[
        (404, "NotFound", r#"namespaces "ns" not found"#, &[], NotFound),
        (409, "AlreadyExists", r#"secrets "x" already exists"#, &[], AlreadyExists),
        (409, "Conflict", MODIFIED, &[], Conflict),
        (422, "Invalid", r#"Secret "x" is invalid"#, &[IMMUTABLE], Invalid),
        (422, "Invalid", r#"Secret "x" is invalid"#, &[TOO_LONG], Malformed),
        (
            400,
            "BadRequest",
            "the name of the object (y) does not match the name on the URL (x)",
            &[],
            Malformed,
        ),
        (413, "RequestEntityTooLarge", "Request entity too large: limit is 3145728", &[], Malformed),
        (500, "", UNKNOWN_FIELD, &[], Malformed),
        (500, "", "etcdserver: request is too large", &[], Malformed),
        (500, "", unsent, &[], Malformed),
        (500, "", stored, &[], Unmergeable),
        (403, "Forbidden", RBAC, &[], Denied),
        (403, "Forbidden", QUOTA, &[], Denied),
        (403, "Forbidden", terminating, &[("metadata.namespace", "NamespaceTerminating", "")], Denied),
        (422, "Invalid", POLICY, &[UNNAMED], Denied),
        (403, "Forbidden", POLICY, &[UNNAMED], Denied),
        (413, "RequestEntityTooLarge", POLICY, &[UNNAMED], Denied),
        // A webhook chooses its own code.
        (400, "", WEBHOOK, &[], Denied),
        (404, "NotFound", WEBHOOK, &[], Denied),
        (422, "Invalid", WEBHOOK, &[IMMUTABLE], Denied),
        (500, "", WEBHOOK, &[], Denied),
        (500, "InternalError", DOWN, &[], ServerFault),
        (500, "", CONVERSION, &[], ServerFault),
        (500, "", "etcdserver: request timed out", &[], ServerFault),
        (503, "ServiceUnavailable", "the server is currently unable to handle the request", &[], ServerFault),
        (401, "Unauthorized", "Unauthorized", &[], Unavailable),
        (429, "TooManyRequests", "storage is (re)initializing", &[], Unavailable),
    ];
    for (code, reason, message, causes, class) in rows {
        for secret in [false, true] {
            assert_eq!(answer(*code, reason, message, causes, secret).class, *class, "{code} {message}");
        }
    }
}

#[test]
fn whoever_refused_or_failed_is_named() {
    let by_url = DOWN.replace("hook.ns.svc:443", "hooks.example.com");
    let quoting = format!("{WEBHOOK}; see ValidatingAdmissionPolicy 'rule'");
    for (code, message, interceptors, backend) in [
        (400, WEBHOOK, &["gate.example.com"][..], None),
        (400, &quoting, &["gate.example.com"], None),
        (422, POLICY, &["rule", "bound"], None),
        (500, DOWN, &["gate.example.com"], Some("Service ns/hook")),
        (500, &by_url, &["gate.example.com"], None),
        (500, CONVERSION, &[], Some("Service ns/hook")),
        (403, QUOTA, &[], None),
    ] {
        for secret in [false, true] {
            let error = answer(code, "", message, &[], secret);
            assert_eq!(error.interceptors, interceptors, "{message}");
            assert_eq!(error.backend.map(|id| id.to_string()).as_deref(), backend, "{message}");
        }
    }
}

#[test]
fn only_rbac_is_a_lack_of_rights() {
    let escalation = r#"clusterroles.rbac.authorization.k8s.io "x" is forbidden: user "bob" (groups=["system:authenticated"]) is attempting to grant RBAC permissions not currently held"#;
    let relayed = format!("{WEBHOOK}: {RBAC}");
    for (message, expected) in
        [(RBAC, true), (escalation, true), (QUOTA, false), (POLICY, false), (&relayed, false)]
    {
        assert_eq!(answer(403, "Forbidden", message, &[], false).is_lack_of_rights(), expected, "{message}");
    }
}

#[test]
fn a_secrets_values_never_show() {
    let mistyped = "failed to create typed patch object (ns/x; /v1, Kind=Secret): .stringData.a: expected string, got &value.valueUnstructured{Value:[]interface {}{\"hunter2\"}}";
    let several = mistyped.replace("): ", "): errors:\n  ") + "\n  .dtaa: field not declared in schema";
    let relayed = format!("{WEBHOOK}: field not declared in schema");
    let rows: &[(u16, &str, &[Cause], &str)] = &[
        (
            422,
            r#"Secret "x" is invalid: type: Invalid value: "hunter2""#,
            &[IMMUTABLE],
            "type: FieldValueInvalid",
        ),
        (500, mistyped, &[], "the API server answered 500"),
        (500, &several, &[], "the API server answered 500"),
        (
            400,
            r#"error decoding YAML: invalid map key: map[interface {}]interface {}{"hunter2":interface {}(nil)}"#,
            &[],
            "the API server answered 400",
        ),
        (422, POLICY, &[UNNAMED], "rule answered 422"),
        (403, POLICY, &[UNNAMED], "rule answered 403"),
        (400, &relayed, &[], "gate.example.com answered 400"),
        (403, WEBHOOK, &[], "gate.example.com answered 403"),
        (404, WEBHOOK, &[], "gate.example.com answered 404"),
        (409, WEBHOOK, &[], "gate.example.com answered 409"),
        (429, WEBHOOK, &[], "gate.example.com answered 429"),
        (422, WEBHOOK, &[IMMUTABLE], "type: FieldValueInvalid"),
    ];
    for (code, message, causes, start) in rows {
        let [open, secret] = [false, true].map(|secret| answer(*code, "", message, causes, secret));
        assert!(open.to_string().contains("hunter2"), "{open}");
        assert!(
            !format!("{secret:?}").contains("hunter2") && secret.to_string().starts_with(start),
            "{secret:?}"
        );
    }
    let unreadable = serde_json::from_str::<u8>(r#""hunter2""#).unwrap_err();
    assert!(!format!("{:?}", ApiError::from(kube::Error::SerdeError(unreadable))).contains("hunter2"));
}

#[test]
fn what_cannot_quote_a_secret_is_shown_in_the_servers_words() {
    for (code, message) in [
        (404, r#"namespaces "ns" not found"#),
        (409, MODIFIED),
        (403, RBAC),
        (401, "Unauthorized"),
        (500, UNKNOWN_FIELD),
    ] {
        assert_eq!(answer(code, "", message, &[], true).to_string(), message);
    }
}

#[test]
fn a_message_is_one_short_line_that_keeps_the_verdict() {
    let required = ["a", "b", "c", "d", "e"].map(|field| (field, "FieldValueRequired", "Required value"));
    let many = answer(422, "Invalid", "", &required, false);
    assert_eq!(many.fields, ["a", "b", "c", "d", "e"]);
    let long = format!("Invalid value: {}: field is immutable", "é".repeat(5000));
    for (error, end) in [
        (many, "a: Required value; b: Required value; c: Required value; and 2 more"),
        (answer(422, "Invalid", "", &[("spec", "FieldValueInvalid", &long)], false), "é: field is immutable"),
        (answer(400, "", &long, &[], false), "é: field is immutable"),
        (answer(400, "", "a\n\u{1b}[2J", &[], false), "a\\n\\u{1b}[2J"),
        (ApiError::refusal(404, b"404 page not found\n", false), "404 page not found"),
        (ApiError::refusal(502, b"", false), "the API server answered 502"),
    ] {
        let said = error.to_string();
        assert!(said.ends_with(end) && said.len() <= 800, "{said}");
    }
}

#[test]
fn a_throttled_request_waits_as_long_as_the_header_asks_up_to_a_minute() {
    for (header, seconds) in [("4", 4), ("86400", 60), ("-1", 0)] {
        let headers = [(http::header::RETRY_AFTER, header.parse().unwrap())].into_iter().collect();
        let error =
            ApiError::refusal(429, b"Too many requests, please try again later.", false).paced_by(&headers);
        assert_eq!((error.class, error.retry_after.as_secs()), (Class::Unavailable, seconds));
    }
}

#[test]
fn a_write_is_repeated_only_if_the_server_asks() {
    let timeout = r#"{"message": "try again", "details": {"retryAfterSeconds": 2}}"#;
    let denial = r#"{"message": "admission webhook \"a\" denied the request"}"#;
    for (code, body, read, write) in [
        (429, "", Some(0), Some(0)),
        (503, "", Some(0), None),
        (500, "", None, None),
        (500, timeout, Some(2), Some(2)),
        (429, denial, None, None),
        (401, "", None, None),
    ] {
        let error = ApiError::refusal(code, body.as_bytes(), false).paced_by(&Default::default());
        let waits = [true, false].map(|is_read| error.wait_to_repeat(is_read).map(|wait| wait.as_secs()));
        assert_eq!(waits, [read, write], "{code} {body}");
    }
}

#[test]
fn a_new_kinds_cache_is_not_waited_for_a_whole_second() {
    for (message, asked, seconds) in [
        ("storage is (re)initializing", 1, 0),
        ("storage is (re)initializing", 8, 8),
        ("too many requests", 1, 1),
    ] {
        let status = json!({"message": message, "details": {"retryAfterSeconds": asked}});
        assert_eq!(
            ApiError::refusal(429, status.to_string().as_bytes(), false).retry_after.as_secs(),
            seconds
        );
    }
}
