//! CNPG-I's services, which only translate between the wire and the rules in `cnpg`.

use std::sync::Arc;

use serde_json::{Value, json};
use tonic::{Request, Response, Status, service::Routes};

use super::wire::cnpgi::{
    adapter::v1 as adapter,
    identity::v1 as identity,
    operator::{
        v1 as operator,
        v1::{Cluster, ClusterChange, Empty, Patch, Validation, ValidationError, rpc::Type as Rpc},
    },
    operator_lifecycle::{v1 as lifecycle, v1::operation::Type as Operation},
};
use crate::{
    integrations::{
        cnpg,
        cnpg::{Invalid, PLUGIN},
    },
    telemetry::metrics::Metrics,
};

/// Two objects at the API server's limit.
const MESSAGE_BYTES: usize = 8 << 20;
/// CloudNativePG rolls pods by what EVALUATE answers, and creates them from what CREATE does.
const OPERATIONS: [Operation; 2] = [Operation::Create, Operation::Evaluate];
const RPCS: [Rpc; 3] = [Rpc::ValidateClusterCreate, Rpc::ValidateClusterChange, Rpc::MutateCluster];

type Answer<T> = Result<Response<T>, Status>;

#[derive(Clone)]
struct Plugin(Arc<Metrics>);

pub fn routes(metrics: Arc<Metrics>) -> axum::Router {
    let plugin = Plugin(metrics);
    Routes::new(identity::identity_server::IdentityServer::new(plugin.clone()))
        .add_service(
            operator::operator_server::OperatorServer::new(plugin.clone())
                .max_decoding_message_size(MESSAGE_BYTES),
        )
        .add_service(
            adapter::operator_server::OperatorServer::new(plugin.clone())
                .max_decoding_message_size(MESSAGE_BYTES),
        )
        .add_service(
            lifecycle::operator_lifecycle_server::OperatorLifecycleServer::new(plugin)
                .max_decoding_message_size(MESSAGE_BYTES),
        )
        .into_axum_router()
}

impl Plugin {
    fn answer<T>(&self, rpc: &str, work: impl FnOnce() -> Result<T, Status>) -> Answer<T> {
        let result = work();
        self.0.plugin_calls.with_label_values(&[rpc, if result.is_ok() { "success" } else { "error" }]).inc();
        result.map(Response::new)
    }

    fn validate(&self, rpc: &str, old: Option<&[u8]>, new: &[u8]) -> Answer<Validation> {
        let error = |invalid: Invalid| ValidationError {
            path_components: [
                vec!["spec".into(), "plugins".into(), invalid.position.to_string()],
                invalid.field,
            ]
            .concat(),
            value: invalid.value,
            message: invalid.message.into(),
        };
        self.answer(rpc, || {
            let old = old.map(|old| object("the old Cluster", old)).transpose()?.unwrap_or_default();
            Ok(Validation {
                validation_errors: cnpg::validate_change(&old, &object("the Cluster", new)?)
                    .into_iter()
                    .map(error)
                    .collect(),
            })
        })
    }

    fn mutate_cluster(&self, definition: &[u8], diff: Diff) -> Answer<Patch> {
        self.answer("MutateCluster", || {
            let before = object("the Cluster", definition)?;
            let mut after = before.clone();
            cnpg::apply_defaults(&mut after);
            Ok(patch(&before, &after, diff))
        })
    }
}

fn object(what: &str, bytes: &[u8]) -> Result<Value, Status> {
    serde_json::from_slice(bytes)
        .ok()
        .filter(Value::is_object)
        .ok_or_else(|| Status::invalid_argument(format!("{what} is not a JSON object")))
}

/// An empty patch for invalid parameters would strip the sidecar and roll every instance, so it is an error.
fn inject(cluster: &[u8], pod: &[u8], diff: Diff) -> Result<Patch, Status> {
    let (cluster, before) = (object("the Cluster", cluster)?, object("the object", pod)?);
    let sidecar = cnpg::validate(&cluster)
        .map_err(|invalid| Status::invalid_argument(cnpg::field_errors(&invalid).to_string()))?;
    let mut after = before.clone();
    sidecar
        .iter()
        .try_for_each(|sidecar| cnpg::inject(&mut after, sidecar))
        .map_err(Status::invalid_argument)?;
    Ok(patch(&before, &after, diff))
}

type Diff = fn(&Value, &Value) -> Value;

fn patch(before: &Value, after: &Value, diff: Diff) -> Patch {
    Patch { json_patch: if before == after { Vec::new() } else { diff(before, after).to_string().into() } }
}

fn operations(before: &Value, after: &Value) -> Value {
    json!(json_patch::diff(before, after))
}

/// The rules change only lists directly under `spec`, which a merge patch replaces whole.
fn merge(before: &Value, after: &Value) -> Value {
    let changed =
        after["spec"].as_object().into_iter().flatten().filter(|(key, value)| before["spec"][key] != **value);
    json!({"spec": changed.map(|(key, value)| (key.clone(), value.clone())).collect::<Value>()})
}

fn capabilities(rpcs: &[Rpc]) -> Answer<operator::Capabilities> {
    let capability = |rpc: &Rpc| operator::Capability { rpc: Some(operator::Rpc { r#type: (*rpc).into() }) };
    Ok(Response::new(operator::Capabilities { capabilities: rpcs.iter().map(capability).collect() }))
}

#[tonic::async_trait]
impl identity::identity_server::Identity for Plugin {
    async fn get_plugin_metadata(&self, _: Request<identity::Empty>) -> Answer<identity::Metadata> {
        Ok(Response::new(identity::Metadata {
            name: PLUGIN.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            display_name: "mainstay sidecar".into(),
            description: "Adds one sidecar, with an optional volume and secret, to each PostgreSQL instance"
                .into(),
            license: env!("CARGO_PKG_LICENSE").into(),
            license_url: "https://www.apache.org/licenses/LICENSE-2.0".into(),
            maturity: "alpha".into(),
            ..Default::default()
        }))
    }

    async fn get_plugin_capabilities(&self, _: Request<identity::Empty>) -> Answer<identity::Capabilities> {
        let services = [identity::service::Type::OperatorService, identity::service::Type::LifecycleService];
        let capabilities = services.map(|service| identity::Capability {
            service: Some(identity::Service { r#type: service.into() }),
        });
        Ok(Response::new(identity::Capabilities { capabilities: capabilities.into() }))
    }

    async fn probe(&self, _: Request<identity::Empty>) -> Answer<identity::Readiness> {
        Ok(Response::new(identity::Readiness { ready: true }))
    }
}

#[tonic::async_trait]
impl operator::operator_server::Operator for Plugin {
    async fn get_capabilities(&self, _: Request<Empty>) -> Answer<operator::Capabilities> {
        capabilities(&RPCS)
    }

    async fn validate_cluster_create(&self, request: Request<Cluster>) -> Answer<Validation> {
        self.validate("ValidateClusterCreate", None, &request.get_ref().definition)
    }

    async fn validate_cluster_change(&self, request: Request<ClusterChange>) -> Answer<Validation> {
        self.validate(
            "ValidateClusterChange",
            Some(&request.get_ref().old_cluster),
            &request.get_ref().new_cluster,
        )
    }

    async fn mutate_cluster(&self, request: Request<Cluster>) -> Answer<Patch> {
        Plugin::mutate_cluster(self, &request.get_ref().definition, operations)
    }
}

#[tonic::async_trait]
impl adapter::operator_server::Operator for Plugin {
    async fn get_capabilities(&self, _: Request<Empty>) -> Answer<operator::Capabilities> {
        capabilities(&[&RPCS[..], &[Rpc::MutatePod]].concat())
    }

    async fn validate_cluster_create(&self, request: Request<Cluster>) -> Answer<Validation> {
        operator::operator_server::Operator::validate_cluster_create(self, request).await
    }

    async fn validate_cluster_change(&self, request: Request<ClusterChange>) -> Answer<Validation> {
        operator::operator_server::Operator::validate_cluster_change(self, request).await
    }

    async fn mutate_cluster(&self, request: Request<Cluster>) -> Answer<Patch> {
        Plugin::mutate_cluster(self, &request.get_ref().definition, merge)
    }

    async fn mutate_pod(&self, request: Request<adapter::Pod>) -> Answer<Patch> {
        self.answer("MutatePod", || {
            inject(&request.get_ref().cluster_definition, &request.get_ref().pod_definition, merge)
        })
    }
}

#[tonic::async_trait]
impl lifecycle::operator_lifecycle_server::OperatorLifecycle for Plugin {
    async fn get_capabilities(&self, _: Request<Empty>) -> Answer<lifecycle::Capabilities> {
        let operation_types =
            OPERATIONS.map(|operation| lifecycle::Operation { r#type: operation.into() }).into();
        let pods = lifecycle::Capability { group: String::new(), kind: "Pod".into(), operation_types };
        Ok(Response::new(lifecycle::Capabilities { lifecycle_capabilities: vec![pods] }))
    }

    async fn lifecycle_hook(&self, request: Request<lifecycle::Hook>) -> Answer<Patch> {
        let hook = request.get_ref();
        // A live pod's containers cannot be added to.
        self.answer("LifecycleHook", || match hook.operation_type {
            Some(operation) if OPERATIONS.contains(&operation.r#type()) => {
                inject(&hook.cluster_definition, &hook.object_definition, operations)
            }
            _ => Ok(Patch::default()),
        })
    }
}
