//! The CloudNativePG plugin's RPCs that take an object, over one connection to its socket.

use std::path::Path;

use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::{body::Bytes, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::net::UnixStream;

use super::{
    hooks::{CALLS, SIZES, variables},
    median, report,
};
use crate::{
    support::{
        RUNTIME,
        objects::{Objects, With},
    },
    table::Table,
};

/// The protobuf of `Operation { type: TYPE_CREATE }`.
const CREATE: [u8; 2] = [8, 3];

pub fn cluster(size: usize) -> Value {
    let parameters =
        json!({"image": "example/sidecar:1", "pvc": "shared", "secretName": "s", "secretKey": "k"});
    let spec = json!({"env": variables(size), "plugins": [{"name": "sidecar.mainstay.dev", "parameters": parameters}]});
    Objects { ns: "default".into() }
        .object("postgresql.cnpg.io/v1", "Cluster", "orders")
        .with(json!({"spec": spec}))
}

fn instance(size: usize) -> Value {
    let mounts = json!([{"name": "pgdata", "mountPath": "/var/lib/postgresql/data"}]);
    let postgres =
        json!({"name": "postgres", "image": "postgres", "env": variables(size), "volumeMounts": mounts});
    let spec = json!({"containers": [postgres], "volumes": [{"name": "pgdata", "emptyDir": {}}]});
    let metadata = json!({"labels": {"cnpg.io/podRole": "instance"}});
    Objects { ns: "default".into() }.pod("orders-1").with(json!({"metadata": metadata, "spec": spec}))
}

/// One gRPC message, whose fields from 1 up are these bytes.
fn frame(fields: &[Vec<u8>]) -> Bytes {
    let mut message = Vec::new();
    for (tag, field) in (1..).zip(fields) {
        prost::encoding::bytes::encode(tag, field, &mut message);
    }
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat().into()
}

pub fn measure(table: &mut Table, socket: &Path) {
    let mut sender = RUNTIME.block_on(async {
        let stream = TokioIo::new(UnixStream::connect(socket).await.unwrap());
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        sender
    });
    for rpc in ["ValidateClusterCreate", "ValidateClusterChange", "MutateCluster", "LifecycleHook"] {
        let times = SIZES.map(|size| {
            let [cluster, pod] =
                [cluster(size), instance(size)].map(|object| object.to_string().into_bytes());
            let (service, fields) = match rpc {
                "LifecycleHook" => {
                    ("operator_lifecycle.v1.OperatorLifecycle", vec![CREATE.into(), cluster, pod])
                }
                "ValidateClusterChange" => ("operator.v1.Operator", vec![cluster.clone(), cluster]),
                _ => ("operator.v1.Operator", vec![cluster]),
            };
            let (url, body) = (format!("http://plugin/cnpgi.{service}/{rpc}"), frame(&fields));
            median(CALLS, || {
                let request = Request::post(&url).header("content-type", "application/grpc");
                let answer = RUNTIME.block_on(async {
                    let response = sender.send_request(request.body(Full::new(body.clone())).unwrap()).await;
                    response.unwrap().collect().await.unwrap()
                });
                assert!(answer.trailers().is_some_and(|trailers| trailers["grpc-status"] == "0"), "{rpc}");
            })
        });
        report(table, &format!("`{rpc}`"), SIZES, "variables", times);
    }
}
