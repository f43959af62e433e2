//! The API server's chain of hooks, played against objects from files.

use std::{collections::HashMap, time::Instant};

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    HOOKS, karmada, random_id,
    review::{Kind, Operation, Question, Request, User, View},
};
use crate::{
    api::{cluster_version::ClusterVersion, field_error::parse, object_id::ObjectId},
    json::Json,
    payload::overrides::Overrides,
    rancher,
    spread::{
        self,
        index::Index,
        records::{OWN_SOURCES, SPREAD, TABLE, foreign_sources},
    },
};

pub struct Input {
    /// Its file and line.
    pub origin: String,
    pub id: ObjectId,
    pub object: Value,
}

#[derive(Serialize)]
pub struct Admitted {
    pub allowed: bool,
    pub message: String,
    pub warnings: Vec<String>,
    pub object: Value,
}

pub struct Setup<'a> {
    pub namespace: &'a str,
    pub subnets: &'a spread::Settings,
    pub karmada: &'a karmada::Settings,
    pub user: User,
    /// The answer to every access review.
    pub has_access: bool,
}

pub struct Chain<'a> {
    setup: Setup<'a>,
    index: Index,
    releases: HashMap<String, Overrides>,
    rancher: rancher::state::State,
}

impl<'a> Chain<'a> {
    /// `state` is what the cluster holds.
    pub fn new(setup: Setup<'a>, state: &[Input]) -> Result<Self, String> {
        let (index, releases) = load_state(state, setup.subnets)?;
        let mut rancher = rancher::state::State { synced: true, ..Default::default() };
        for Input { id, object, .. } in state {
            let source = rancher::state::SOURCES.into_iter().find(|source| id.is(source.kind));
            rancher.objects.extend(
                source.map(|source| (source.id(namespace_of(id), id.name()), (source.reduce)(object).into())),
            );
        }
        Ok(Self { setup, index, releases, rancher })
    }

    /// `old_object` is null for a creation, and `object` for a deletion.
    pub fn admit(&mut self, position: usize, id: &ObjectId, old_object: Value, object: Value) -> Admitted {
        let Self { setup, index, releases, rancher } = self;
        let is_held_by = &|id: &ObjectId, release: &str| {
            releases.get(release).is_some_and(|overrides| !overrides.is_unmanaged(id))
        };
        let answer = &|question: &Question| match question {
            Question::MayGet(_) => Some(setup.has_access.into()),
            Question::Exists(secret) => Some(rancher.objects.contains_key(secret).into()),
        };
        let operation = match (&old_object, &object) {
            (Value::Null, _) => Operation::Create,
            (_, Value::Null) => Operation::Delete,
            _ => Operation::Update,
        };
        let mut request = Request {
            uid: format!("offline-{position}"),
            kind: Kind { group: id.group_kind().0.into(), kind: id.group_kind().1.into() },
            namespace: namespace_of(id).into(),
            user_info: setup.user.clone(),
            operation,
            object,
            old_object,
            ..Request::default()
        };
        let (mut warnings, mut denial) = (Vec::new(), None);
        for hook in HOOKS {
            let view = View {
                subnets: index,
                settings: setup.subnets,
                namespace: setup.namespace,
                is_held_by,
                karmada: setup.karmada,
                rancher,
                answer,
                new_id: random_id,
            };
            let verdict = (hook.rule)(&request, &view);
            warnings.extend(verdict.warnings);
            denial = verdict.denial;
            if denial.is_some() {
                break;
            }
            request.object = verdict.mutated.unwrap_or(request.object);
            verdict.pin.into_iter().for_each(|pin| index.pins.reserve(&request.uid, pin, Instant::now()));
        }
        // As with `kubectl apply`, later objects see the Subnets and spreads before them.
        if let Some(source) = OWN_SOURCES.iter().find(|source| denial.is_none() && id.is(source.kind)) {
            index.set(
                &source.id(namespace_of(id), id.name()),
                (source.reduce)(&request.object, index.backend),
            );
        }
        let object = if request.operation == Operation::Delete { request.old_object } else { request.object };
        Admitted { allowed: denial.is_none(), message: denial.unwrap_or_default(), warnings, object }
    }
}

fn namespace_of(id: &ObjectId) -> &str {
    if id.namespace().is_empty() { "default" } else { id.namespace() }
}

/// The index as the operator would have it, and the overrides of each ClusterVersion.
fn load_state(
    state: &[Input],
    settings: &spread::Settings,
) -> Result<(Index, HashMap<String, Overrides>), String> {
    let (mut index, mut releases) = (Index::new(settings.cni), HashMap::new());
    (index.synced, index.trusts_status) = (true, true);
    let sources = [&OWN_SOURCES[..], &foreign_sources(settings.cni)].concat();
    for Input { origin, id, object } in state {
        if id.is(("mainstay.dev", "ClusterVersion")) {
            let release: ClusterVersion =
                parse(object).map_err(|errors| format!("{origin}: {id}: {errors}"))?;
            releases.insert(id.name().to_owned(), Overrides::new(&release.spec.overrides));
        } else if let Some(source) = sources.iter().find(|source| id.is(source.kind)) {
            let record = (source.reduce)(object, settings.cni);
            if record.is_none() && source.kind.0 == SPREAD.kind.0 {
                return Err(format!("{origin}: {id} does not fit its schema; admit it to see why"));
            }
            index.set(&source.id(namespace_of(id), id.name()), record);
        }
    }
    // A Table stands for its children, unless they were given too.
    for Input { id, object, .. } in state.iter().filter(|input| input.id.is(TABLE.kind)) {
        for entry in object["spec"].items() {
            let (namespace, name) = (namespace_of(id), entry["name"].text());
            if index.spread(namespace, name).is_none() {
                index.set(
                    &SPREAD.id(namespace, name),
                    (SPREAD.reduce)(&json!({"metadata": {"name": name}, "spec": entry}), settings.cni),
                );
            }
        }
    }
    Ok((index, releases))
}
