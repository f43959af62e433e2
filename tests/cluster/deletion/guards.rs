//! What pruning, replacing and rollback leave alone, and why.

use mainstay::util::json::Json;
use serde_json::{Value, json};

use crate::{
    cluster::world::World,
    objects::{Objects, RBAC, With, cluster_object, crd, name, namespace},
    support::{control_plane::ControlPlane, eventually},
};

fn finalizers(names: Value) -> Value {
    json!({"metadata": {"finalizers": names}})
}

#[test]
fn an_owner_stays_if_it_would_take_data_with_it_at_any_depth() {
    let w = World::new();
    let tenants = crd(&w.group(), "Tenant", "tenants", "Cluster");
    let tenant = cluster_object(&format!("{}/v1", w.group()), "Tenant", "tenant");
    let [database, issuer, parent, idle] =
        ["database", "issuer", "parent", "idle"].map(|name| w.widget(name, json!({})));
    let (key, pinned) =
        (w.secret("key", json!({})), w.marker("pinned").annotated("mainstay.dev/keep", "true"));
    w.rollout("1", &[&w.widget_crd(), &tenants, &tenant, &database, &issuer, &parent, &idle, &key, &pinned]);
    // These fill the first page of the list, so the next owner is read by its name.
    (0..520).for_each(|n| drop(w.api.create_as("operator", &w.marker(&format!("a-{n}")))));
    let between = w.api.create_as("operator", &w.marker("between").owned_by(&w.api.get(&database)));
    let claim = w.api.create_as("operator", &w.claim("data").owned_by(&between));
    let space =
        w.api.create_as("operator", &namespace(&format!("{}-tenant", w.ns)).owned_by(&w.api.get(&tenant)));
    w.api.patch_as("operator", &key, &json!({"stringData": {"only": "copy"}}).owned_by(&w.api.get(&issuer)));
    w.api.patch_as("operator", &pinned, &json!({}).owned_by(&w.api.get(&parent)));
    w.api.create_as("operator", &w.marker("child").owned_by(&w.api.get(&idle)));

    let (release, said) =
        (w.release(), format!("{}: deleting it would take {}", name(&database), name(&claim)));
    release.publish("2", &[&[&w.widget_crd(), &tenants, &key]]);
    w.says("plan --to 2", 0, &[&format!("kept     {said}"), &format!("pruned   {}", name(&idle))]);
    w.says("upgrade --to 2", 0, &[&format!("Kept {said}")]);
    release.announces(&["Retained", &said]).prunes(&idle);
    for (owner, dependent) in [(&database, &claim), (&tenant, &space), (&issuer, &key), (&parent, &pinned)] {
        release.retains(owner, &name(dependent));
    }
    w.says("status", 0, &["KEPT", "deleting it would take"]);
    // The list follows what people then do by hand.
    w.api.delete(&parent);
    release.prunes(&parent);
}

#[test]
fn a_replacement_is_refused_if_it_would_lose_data() {
    let w = World::new();
    let frozen =
        |object: Value| object.with(json!({"immutable": true})).annotated("mainstay.dev/replace", "true");
    let objects = |value: &str| {
        [frozen(w.config_map("owner", json!({"a": value}))), frozen(w.secret("filled", json!({"a": value})))]
    };
    let [owner, filled] = objects("1");
    w.api.create_as("someone", &filled.with(json!({"stringData": {"theirs": "x"}})));
    let witness = w.marker("witness");
    w.rollout("1", &[&owner, &filled, &witness]);
    w.api.create_as("operator", &w.claim("data").owned_by(&w.api.get(&owner)));
    w.writes_nothing_before_repairing(&witness, || {
        w.release().begin("2", &[&objects("2").each_ref()]).refused(&[
            "cannot be replaced: deleting it would take PersistentVolumeClaim",
            "cannot be replaced: has keys that mainstay did not write: theirs",
        ]);
    });
}

#[test]
fn going_back_lets_go_of_what_was_adopted_or_handed_over() {
    let mut w = World::new();
    let [base, adopted, handed, late, remade, made] =
        ["base", "adopted", "handed", "late", "remade", "made"].map(|name| w.marker(name));
    let giver = format!("{}-giver", w.ns);
    w.release_named(&giver).begin("1", &[&[&handed]]).ready();
    w.api.create_as("helm", &adopted);
    w.rollout("1", &[&base]);
    w.release()
        .begin("2", &[&[&base, &adopted, &handed, &remade, &made, &w.gate()], &[&late]])
        .refused(&["OwnershipConflict"]);
    w.says(
        &format!("plan {} --to 2", w.ns),
        1,
        &[&format!("adopted  {}", name(&adopted)), &format!("created  {}", name(&made))],
    );
    w.release_named(&giver).begin("2", &[&[&w.marker("rest")]]).ready();
    w.release().waits_for(&["/gate: 0 of 1"]);
    eventually("the giver no longer lists it", || w.release_named(&giver).retention(&handed).is_none());

    // One comes after the release was accepted, and one in place of mainstay's own.
    w.api.create_as("team", &late);
    w.kill();
    w.api.delete(&remade);
    w.api.create_as("team", &remade);
    w.start(&[]);
    w.api.create_as("setup", &w.marker("key"));
    w.release().ready();
    w.start(&[]);
    w.settle();
    let theirs = [&adopted, &handed, &late, &remade];
    let before = theirs.map(|object| w.api.get(object));
    w.says(&format!("rollback {}", w.ns), 0, &[&format!("Kept {}: was adopted", name(&adopted))]);
    w.release().prunes(&made).prunes(&w.gate());
    for (object, before) in theirs.into_iter().zip(before) {
        w.release().retains(object, "was adopted");
        assert_eq!(w.api.get(object), before);
    }
    // They are no longer held, and taking the label off ends the listing.
    w.writes_nothing_before_repairing(&base, || drop(w.edit(&adopted, json!({"data": {"key": "edited"}}))));
    w.edit(&adopted, json!({"metadata": {"labels": null}}));
    eventually("it is off the list", || w.release().retention(&adopted).is_none());
}

#[test]
fn an_upgrade_prunes_an_adopted_object_only_from_a_release_that_completed() {
    let w = World::new();
    let [base, settled, mistaken] = ["base", "settled", "mistaken"].map(|name| w.marker(name));
    [&settled, &mistaken].into_iter().for_each(|object| drop(w.api.create_as("helm", object)));
    w.rollout("1", &[&base, &settled]);
    w.release().begin("2", &[&[&base, &settled, &mistaken, &w.gate()]]).waits_for(&["/gate: 0 of 1"]);
    w.release()
        .begin("3", &[&[&base]])
        .ready()
        .prunes(&settled)
        .prunes(&w.gate())
        .retains(&mistaken, "was adopted");
}

#[test]
fn a_mark_counts_on_the_live_object_too() {
    let w = World::new();
    let (argo, flux) = (
        w.marker("argo").annotated("argocd.argoproj.io/sync-options", "Replace=true,Prune=false"),
        w.marker("flux"),
    );
    w.rollout("1", &[&argo, &flux]);
    w.kubectl("label configmap flux kustomize.toolkit.fluxcd.io/prune=disabled");
    w.rollout("2", &[&w.marker("other")]);
    w.release()
        .retains(&argo, "argocd.argoproj.io/sync-options")
        .retains(&flux, "kustomize.toolkit.fluxcd.io/prune");
    // A release can overrule its own mark, and not the administrator's.
    w.rollout("3", &[&w.marker("other"), &argo.deleting(), &flux.deleting()]);
    w.release().prunes(&argo).retains(&flux, "marked to keep");
}

#[test]
fn what_a_draining_pod_uses_goes_once_the_pod_has() {
    let mut w = World::new();
    let (map, account, staying) = (w.marker("key"), w.account("old"), w.account("staying"));
    let ([role, binding], revoked) = (w.rights("old", "old"), w.rights("revoked", "staying"));
    let old = w.locked(w.deployment("old"), "key").with_pod(json!({"serviceAccountName": "old"}));
    let new = w.deployment("new").with_pod(json!({"serviceAccountName": "staying"}));
    w.rollout("1", &[&map, &account, &staying, &role, &binding, &revoked[0], &revoked[1], &old]);
    let pod = w.pod(w.kubectl("get pods -o jsonpath={.items[0].metadata.name}").trim());
    w.api.patch_as("drain", &pod, &finalizers(json!(["example.com/draining"])));

    w.release().publish("2", &[&[&staying, &new]]);
    w.says("plan --to 2", 0, &["Plan: 1 created, 7 pruned"]);
    w.release().request("2").ready().prunes(&old).prunes(&revoked[0]).prunes(&revoked[1]);
    let used = [&map, &account, &role, &binding];
    used.iter().for_each(|object| _ = w.release().retains(object, &format!("{} still uses it", name(&pod))));
    w.start(&[]);
    w.settle();
    assert_eq!(w.requests_during(|| std::thread::sleep(std::time::Duration::from_secs(2))), [""; 0]);
    assert!(used.iter().all(|object| w.api.exists(object)));
    w.api.patch_as("drain", &pod, &finalizers(Value::Null));
    used.iter().for_each(|object| _ = w.release().prunes(object));
}

#[test]
fn what_someone_elses_workload_needs_stays_until_it_lets_go() {
    let w = World::new();
    let (map, theirs) =
        (w.marker("key"), w.locked(w.deployment("theirs"), "key").with(json!({"spec": {"replicas": 0}})));
    let (second, bare) = (w.marker("second"), w.locked(w.workload("ReplicaSet", "bare"), "second"));
    let secrets = ["served", "pulled", "idle"].map(|name| w.secret(name, json!({"key": "value"})));
    let (old, unchanging) = (w.marker("old"), w.workload("StatefulSet", "set"));
    let unchanging = unchanging.with(json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}));
    let [served, pulled, idle] = &secrets;
    w.rollout("1", &[&map, &second, served, pulled, idle, &old, &w.locked(unchanging.clone(), "old")]);
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let spec = json!({"defaultBackend": backend, "tls": [{"secretName": "served"}]});
    w.api.create_as("team", &w.object("networking.k8s.io/v1", "Ingress", "web").with(json!({"spec": spec})));
    for name in ["pulled", "idle"] {
        w.api.create_as("team", &w.account(name).with(json!({"imagePullSecrets": [{"name": name}]})));
    }
    let theirs = theirs.with_pod(json!({"serviceAccountName": "pulled"}));
    w.api.create_as("team", &theirs);
    w.api.create_as("team", &bare);
    w.release().removing("2").publish("2", &[&[&unchanging]]);
    let plan = w.says("plan --to 2", 0, &[&format!("pruned   {}", name(idle))]);
    w.release().request("2").ready().prunes(idle);
    for (object, kind, user) in [
        (&map, "Deployment", "theirs"),
        (&second, "ReplicaSet", "bare"),
        (served, "Ingress", "web"),
        (pulled, "ServiceAccount", "pulled"),
        (&old, "Pod", "set-0"),
    ] {
        let reason = format!("{kind} {}/{user} still uses it", w.ns);
        assert!(plan.contains(&format!("kept     {}: {reason}", name(object))), "{plan}");
        w.release().retains(object, &reason);
    }
    w.edit(&theirs, json!([{"op": "remove", "path": "/spec/template/spec/volumes"}]));
    w.release().prunes(&map).announces(&["Pruned", &name(&map)]);
}

#[test]
fn a_controller_outlives_what_is_finalizing_whatever_the_stages_and_however_long_it_takes() {
    let mut w = World::new();
    let backend = json!({"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}});
    let ingress = w.object("networking.k8s.io/v1", "Ingress", "web").with(json!({"spec": backend}));
    let (controller, [role, binding]) = (w.deployment("controller"), w.rights("controller", "default"));
    w.release().begin("1", &[&[&ingress], &[&controller, &role, &binding]]).ready();
    w.api.patch_as("its-controller", &ingress, &finalizers(json!(["example.com/balancer"])));
    w.release()
        .removing("2")
        .begin("2", &[&[&w.marker("other")]])
        .waits_for(&["/web: is deleted and waits", "example.com/balancer"]);
    w.release().ready().retains(&ingress, "example.com/balancer");
    w.start(&[]);
    w.settle();
    for object in [&controller, &role, &binding] {
        w.release().retains(object, &format!("once {} has finished", name(&ingress)));
    }
    w.api.patch_as("its-controller", &ingress, &finalizers(Value::Null));
    w.release().prunes(&ingress).prunes(&controller).prunes(&role).prunes(&binding);
}

#[test]
fn mainstay_never_deletes_itself_or_its_rights() {
    let mut w = World::on(ControlPlane::start().with_workloads());
    w.start(&[]);
    let home = Objects { ns: "mainstay-system".into() };
    let role = cluster_object(RBAC, "ClusterRole", "operator");
    let binding = |role: &str| {
        let grant = json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "User", "name": "mainstay"}]});
        cluster_object(RBAC, "ClusterRoleBinding", "operator").with(grant)
    };
    let serving = json!({"volumes": [{"name": "tls", "secret": {"secretName": "mainstay-serving"}}]});
    let own = [
        home.account("mainstay"),
        home.deployment("mainstay").with_pod(serving).with(json!({"spec": {"replicas": 0}})),
        home.service("mainstay"),
        role,
        binding("operator"),
    ];
    let (base, neighbour) = (w.marker("base"), home.deployment("neighbour"));
    w.rollout("1", &[&base]);
    w.api.install_crd(&crd("cert-manager.io", "Certificate", "certificates", "Namespaced"));
    let [authority, unrelated] =
        ["mainstay-ca", "other"].map(|name| home.object("cert-manager.io/v1", "Certificate", name));
    w.rollout("2", &own.iter().chain([&base, &neighbour, &authority, &unrelated]).collect::<Vec<_>>());
    w.release().begin("3", &[&own[..4].iter().chain([&binding("view"), &neighbour]).collect::<Vec<_>>()]);
    w.release().refused(&["cannot be replaced: mainstay itself runs on it"]);
    w.release().request("1").ready().prunes(&neighbour).prunes(&unrelated);
    w.release().retains(&authority, "Deployment mainstay-system/mainstay still uses it");
    own.iter().for_each(|object| _ = w.release().retains(object, "mainstay itself"));

    let definition =
        cluster_object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "clusterversions.mainstay.dev");
    let named: Vec<Value> = own.into_iter().chain([definition]).map(|object| object.deleting()).collect();
    w.rollout("4", &named.iter().chain([&base]).collect::<Vec<_>>());
    w.rollout("5", &[&base, &namespace(&home.ns).deleting()]);
    w.release().retains(&namespace(&home.ns), "mainstay itself");
    assert!(named.iter().all(|object| w.api.is_intact(object)));
}

#[test]
fn a_replaced_stateful_set_keeps_its_pods_even_under_a_new_selector() {
    let w = World::new();
    let database = |labels: Value| {
        let spec = json!({"replicas": 2, "updateStrategy": {"type": "OnDelete"}, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
        w.workload("StatefulSet", "db").with(json!({"spec": spec})).annotated("mainstay.dev/replace", "true")
    };
    let (old, new) = (database(json!({})), database(json!({"app": "renamed", "tier": "data"})));
    w.rollout("1", &[&old]);
    let pods = || ["db-0", "db-1"].map(|name| w.api.uid(&w.pod(name)));
    let (uid, before) = (w.api.uid(&old), pods());
    w.rollout("2", &[&new]);
    assert!(w.api.uid(&new) != uid && pods() == before);
    assert_eq!(w.api.get(&w.pod("db-1")).controller_uid(), w.api.uid(&new));

    let claim = w.claim("log").with(json!({"metadata": {"namespace": null}}));
    w.release().begin("3", &[&[&new.with(json!({"spec": {"volumeClaimTemplates": [claim]}}))]]);
    w.release().refused(&["running pods cannot take the new claim log"]);
}

#[test]
fn an_object_that_is_left_for_a_release_that_never_takes_it_is_listed() {
    let w = World::new();
    let (wanted, taker) = (w.marker("wanted"), w.release_named(&format!("{}-taker", w.ns)));
    w.rollout("1", &[&wanted]);
    taker.begin("1", &[&[&wanted]]).set(json!({"paused": true})).refused(&["OwnershipConflict"]);
    w.rollout("2", &[&w.marker("other")]);
    w.api.delete(&taker.object);
    w.settle();
    w.release().retains(&wanted, "-taker to take over");
}

#[test]
fn hooks_and_exported_owners_are_left_out() {
    let w = World::new();
    let gone = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "gone", "uid": "11111111-1111-1111-1111-111111111111"}});
    let (claim, uninstall) =
        (w.claim("data"), w.job("uninstall", "task").annotated("helm.sh/hook", "pre-delete"));
    let before = w.api.create_as("setup", &claim);
    let said = ["is Helm's pre-delete hook", "its owner references are left out"];
    w.release().publish("1", &[&[&claim.owned_by(&gone), &uninstall]]);
    w.says(&format!("release lint {}/1", w.ns), 0, &said);
    w.says(&format!("plan {0} --dir {0}/1", w.ns), 0, &said);
    w.release().request("1").ready().reaches("ReleaseAccepted", "True", &said);
    let live = w.api.get(&claim);
    assert!(!w.api.exists(&uninstall) && live["metadata"]["ownerReferences"].is_null());
    assert_eq!((&live["metadata"]["uid"], &live["spec"]), (&before["metadata"]["uid"], &before["spec"]));
}

#[test]
fn an_owner_stays_for_a_marked_child_or_a_token_and_waits_for_a_child_in_use() {
    let w = World::new();
    let [base, first, second, third, used, own] =
        ["base", "first", "second", "third", "used", "own"].map(|name| w.marker(name));
    let account = w.account("ci");
    let token = w
        .secret("token", json!({}))
        .with(json!({"type": "kubernetes.io/service-account-token"}))
        .annotated("kubernetes.io/service-account.name", "ci");
    w.rollout("1", &[&base, &first, &second, &third, &used, &own, &account, &token]);
    let marked = w.marker("marked").annotated("helm.sh/resource-policy", "keep").owned_by(&w.api.get(&first));
    w.api.create_as("operator", &marked);
    w.api.patch_as("operator", &used, &json!({}).owned_by(&w.api.get(&second)));
    w.api.patch_as("operator", &own, &json!({}).owned_by(&w.api.get(&third)));
    let suspended =
        |name: &str, map: &str| w.locked(w.job(name, "task"), map).with(json!({"spec": {"suspend": true}}));
    let user = w.api.create_as("team", &suspended("user", "used"));
    w.api.create_as("operator", &suspended("own-user", "own").owned_by(&w.api.get(&third)));
    let filled = json!({"stringData": {"token": "x"}})
        .annotated("kubernetes.io/service-account.uid", w.api.get(&account)["metadata"]["uid"].text());
    w.api.patch_as("kube-controller-manager", &token, &filled);

    let release = w.release();
    release.begin("2", &[&[&base]]).ready().retains(&first, &name(&marked)).retains(&account, &name(&token));
    release.retains(&second, &name(&user)).retains(&used, &name(&user)).prunes(&third).prunes(&own);
    w.api.delete(&user);
    release.prunes(&second).prunes(&used);
}

#[test]
fn a_rollback_to_a_higher_version_lets_go_of_what_was_adopted() {
    let w = World::new();
    let (base, theirs) = (w.marker("base"), w.marker("theirs"));
    w.api.create_as("helm", &theirs);
    w.rollout("1.1.0", &[&base]);
    w.release().publish("1.0.1", &[&[&base, &theirs]]);
    w.says("upgrade --to 1.0.1 --force", 0, &[]);
    w.says("rollback", 0, &["Cluster version is 1.1.0"]);
    w.release().retains(&theirs, "adopted");
}

#[test]
fn going_back_lets_go_of_what_came_from_another_release_through_an_override() {
    let w = World::new();
    let (base, map, other) = (w.marker("base"), w.marker("map"), w.release_named(&format!("{}-other", w.ns)));
    let unmanaged = json!({"overrides": [{"group": "", "kind": "ConfigMap", "namespace": w.ns, "name": "map", "unmanaged": true}]});
    other.begin("1", &[&[&map]]).ready();
    w.rollout("1", &[&base]);
    w.release().set(unmanaged.clone()).begin("2", &[&[&base, &map]]).ready();
    other.set(unmanaged).ready();
    w.release().set(json!({"overrides": null})).ready();
    eventually("it has changed hands", || {
        w.api.get(&map)["metadata"]["labels"]["mainstay.dev/release"] == w.ns
    });
    w.release().request("1").ready().retains(&map, "adopted");
}
