//! CNPG-I's services, which only translate between the wire and the rules in `cnpg`.

use std::sync::Arc;

use serde_json::{Value, json};
use tonic::{Request, Response, Status, service::Routes};

use super::wire::cnpgi::{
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
}

fn object(what: &str, bytes: &[u8]) -> Result<Value, Status> {
    serde_json::from_slice(bytes)
        .ok()
        .filter(Value::is_object)
        .ok_or_else(|| Status::invalid_argument(format!("{what} is not a JSON object")))
}

fn inject(cluster: &[u8], pod: &[u8]) -> Result<Patch, Status> {
    let (cluster, before) = (object("the Cluster", cluster)?, object("the object", pod)?);
    let mut after = before.clone();
    cnpg::inject(&mut after, &cluster).map_err(Status::invalid_argument)?;
    Ok(patch(&before, &after))
}

fn patch(before: &Value, after: &Value) -> Patch {
    let operations = json_patch::diff(before, after);
    Patch {
        json_patch: if operations.is_empty() { Vec::new() } else { json!(operations).to_string().into() },
    }
}

#[tonic::async_trait]
impl identity::identity_server::Identity for Plugin {
    async fn get_plugin_metadata(&self, _: Request<identity::Empty>) -> Answer<identity::Metadata> {
        Ok(Response::new(identity::Metadata {
            name: PLUGIN.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            display_name: "mainstay sidecar".into(),
            description: "Adds sidecars and their volumes to each PostgreSQL instance".into(),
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
        let capability = |rpc: Rpc| operator::Capability { rpc: Some(operator::Rpc { r#type: rpc.into() }) };
        Ok(Response::new(operator::Capabilities { capabilities: RPCS.map(capability).into() }))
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
        self.answer("MutateCluster", || {
            let before = object("the Cluster", &request.get_ref().definition)?;
            let mut after = before.clone();
            cnpg::apply_defaults(&mut after);
            Ok(patch(&before, &after))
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
                inject(&hook.cluster_definition, &hook.object_definition)
            }
            _ => Ok(Patch::default()),
        })
    }
}
