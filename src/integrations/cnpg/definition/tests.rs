use super::*;

fn template(container: Value, spec: Value) -> Result<Template, String> {
    let (mut base, mut object) =
        (json!({"name": "agent", "image": "agent:1"}), json!({"metadata": {"name": "x"}}));
    json_patch::merge(&mut base, &container);
    json_patch::merge(&mut object, &json!({"spec": {"containers": [base]}}));
    json_patch::merge(&mut object, &json!({"spec": spec}));
    Template::of(&object).map_err(|errors| errors.to_string())
}

#[test]
fn a_container_is_refused_with_the_field_at_fault() {
    let probe = json!({"tcpSocket": {"port": 1}});
    let divisor = json!([{"name": "A", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu", "divisor": "1000m"}}}]);
    for (container, said) in [
        (json!({"name": "Agent"}), "containers[0].name: must be a DNS label"),
        (json!({"image": null}), "containers[0].image: must name"),
        (json!({"arg": ["x"]}), "containers[0].arg: is not a field"),
        (json!({"env": [{"name": "A", "vaule": "1"}]}), "containers[0].env[0].vaule: is not a field"),
        (json!({"env": [{"name": "A", "value": 1}]}), "containers[0].env[0].value: invalid type"),
        (json!({"resources": {"limits": {"memory": "64MB"}}}), "resources.limits.memory: must be a quantity"),
        (json!({"imagePullPolicy": "always"}), "imagePullPolicy: must be Always"),
        (json!({"ports": [{"containerPort": 99999}]}), "ports[0].containerPort: must be from 1"),
        (
            json!({"ports": [{"containerPort": 1, "name": "postgres-exporter"}]}),
            "ports[0].name: must be up to 15",
        ),
        (
            json!({"resources": {"requests": {"cpu": 1}, "limits": {"cpu": "900m"}}}),
            "requests.cpu: must not be above",
        ),
        (json!({"restartPolicy": "Never"}), "containers[0].restartPolicy: "),
        (json!({"readinessProbe": probe}), "containers[0].readinessProbe: would take the database out"),
        (json!({"startupProbe": probe}), "containers[0].startupProbe: "),
        (json!({"livenessProbe": probe}), "containers[0].livenessProbe: "),
        (json!({"name": "postgres"}), "already has a container named \"postgres\""),
        (json!({"ports": [{"containerPort": 9187}]}), "already has the port 9187/TCP"),
        (json!({"ports": [{"containerPort": 1, "name": "metrics"}]}), "already has a port named \"metrics\""),
        (json!({"env": divisor}), "resourceFieldRef.divisor: must be a whole number"),
        (
            json!({"volumeMounts": [{"name": "a", "mountPath": "/extensions/a"}]}),
            "mountPath: must be outside",
        ),
        (json!({"args": ["x".repeat(TEMPLATE_BYTES)]}), "spec: is over 12 KiB"),
    ] {
        let errors = template(container, json!({})).unwrap_err();
        assert!(errors.contains(said), "{errors}");
    }
    for (container, spec) in [
        (json!({"readinessProbe": probe}), json!({"essential": true})),
        (json!({"ports": [{"containerPort": 5432, "protocol": "UDP"}]}), json!({})),
        (
            json!({"resources": {"limits": {"cpu": 1, "memory": "1.5Gi"}, "requests": {"cpu": 0.5}}}),
            json!({}),
        ),
    ] {
        template(container, spec).unwrap();
    }
}

#[test]
fn a_volume_is_refused_with_the_field_at_fault() {
    let with = |volume: &Value| template(json!({}), json!({"volumes": [volume]}));
    let limited = |size: Value| json!({"name": "v", "emptyDir": {"sizeLimit": size}});
    for (volume, said) in [
        (json!({"name": "v"}), "volumes[0]: must have one source"),
        (json!({"name": "pgdata", "emptyDir": {}}), "already has a volume named \"pgdata\""),
        (json!({"name": "v", "image": {"reference": "a"}}), "volumes[0].name: must start with ext-"),
        (
            json!({"name": "v", "persistentVolumeClaim": {"claimName": "a-tbs-b"}}),
            "claimName: must not contain",
        ),
        (limited("1024Mi".into()), "sizeLimit: must be a whole number"),
        (limited("0.5Gi".into()), "sizeLimit: must be a whole number"),
        (limited(2000.into()), "sizeLimit: must be a whole number"),
    ] {
        let errors = with(&volume).unwrap_err();
        assert!(errors.contains(said), "{errors}");
    }
    let attributes = json!({"name": "v", "csi": {"driver": "d", "volumeAttributes": {"storage": "fast"}}});
    for volume in [limited("1536Mi".into()), attributes, json!({"name": "v", "emptyDir": {}})] {
        assert_eq!(with(&volume).unwrap().volumes, [volume]);
    }
}

#[test]
fn only_what_goes_into_the_pod_moves_the_revision() {
    let revision = |container, spec| template(container, spec).unwrap().revision("x");
    let plain = revision(json!({}), json!({}));
    assert_eq!(
        plain,
        revision(json!({"args": []}), json!({"essential": false, "rollout": {"settleSeconds": 1}}))
    );
    assert_ne!(plain, revision(json!({"workingDir": "/tmp"}), json!({})));
    assert_ne!(plain, revision(json!({}), json!({"essential": true})));
}
