//! What `helm template` makes of the chart.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    objects::With,
    support::process::{Scratch, program, succeeds},
};

/// Renders a copy of the chart's folder, as someone who vendors it would.
fn render(values: Value) -> String {
    with_helm(values, succeeds)
}

fn with_helm<T>(values: Value, run: fn(&mut Command) -> T) -> T {
    let scratch = Scratch::new();
    succeeds(
        Command::new("cp")
            .args(["-RP", concat!(env!("CARGO_MANIFEST_DIR"), "/charts/mainstay")])
            .arg(&scratch.path),
    );
    let mut helm = Command::new(program("helm"));
    helm.env_clear().env("HOME", &scratch.path).current_dir(&scratch.path);
    run(helm.args(["template", "./mainstay", "-f"]).arg(scratch.write("values.json", values.to_string())))
}

#[test]
fn a_copy_has_the_crds_and_given_labels_replace_its_own() {
    let on = json!({"enabled": true, "labels": {"app.kubernetes.io/instance": "given"}});
    // The parser refuses a key that is written twice.
    let objects: Vec<Value> = serde_saphyr::from_multiple(&render(
        json!({"serviceMonitor": on, "prometheusRule": on, "dashboard": on}),
    ))
    .unwrap();
    let count = |pointer: &str, value: &str| {
        objects.iter().filter(|object| object.pointer(pointer) == Some(&json!(value))).count()
    };
    assert_eq!(count("/kind", "CustomResourceDefinition"), mainstay::api::crds().len());
    assert_eq!(count("/metadata/labels/app.kubernetes.io~1instance", "given"), 3);
}

#[test]
fn every_render_is_the_same_or_is_refused() {
    let refused = with_helm(json!({"modules": ["cnpg"]}), |helm| helm.output().unwrap());
    assert!(
        !refused.status.success()
            && String::from_utf8_lossy(&refused.stderr).contains("cnpg.existingSecrets")
    );
    let values = json!({"modules": ["cnpg"], "cnpg": {"existingSecrets": true}});
    assert_eq!(render(values.clone()), render(values));
}

#[test]
fn karmadas_url_names_the_certificate_and_half_a_set_up_is_refused() {
    let karmada = json!({"kubeconfigSecret": "access", "version": "1.17"});
    let values = json!({"modules": ["karmada"], "certManager": {"enabled": true}, "karmada": karmada});
    for (given, url, name) in [
        ("", "https://mainstay.default.svc:443", r#"dnsNames: ["mainstay.default.svc"]"#),
        ("https://a.example/hooks", "https://a.example/hooks", r#"dnsNames: ["a.example"]"#),
        ("https://192.0.2.1:9443", "https://192.0.2.1:9443", r#"ipAddresses: ["192.0.2.1"]"#),
        ("https://[2001:db8::1]", "https://[2001:db8::1]", r#"ipAddresses: ["2001:db8::1"]"#),
    ] {
        let text = render(values.with(json!({"karmada": {"webhookURL": given}})));
        assert!(text.contains(&format!("\"--webhook-url={url}\"")) && text.contains(name), "{text}");
    }
    for (change, message) in [
        (json!({"modules": ["karmada", "releases"]}), "needs modules: [karmada]"),
        (json!({"karmada": {"version": ""}}), "needs karmada.version"),
        (
            json!({"karmada": {"kubeconfigSecret": "", "webhookURL": "https://a"}}),
            "needs karmada.kubeconfigSecret",
        ),
    ] {
        let refused = with_helm(values.with(change), |helm| helm.output().unwrap());
        assert!(String::from_utf8_lossy(&refused.stderr).contains(message), "{refused:?}");
    }
    assert!(render(json!({"karmada": null})).contains("--webhook-owner=mainstay"));
}
