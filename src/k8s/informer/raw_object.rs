//! An object that stays text until it is reduced, so that only one of a page is parsed at a time.

use std::{borrow::Cow, sync::Arc};

use kube::{api::ObjectMeta, core::DynamicResourceScope};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json, value::RawValue};

use crate::{api::object_id::ObjectId, k8s::discovery::Resource, util::json::Json};

#[derive(Clone, Debug)]
pub struct RawObject {
    metadata: ObjectMeta,
    raw: Box<RawValue>,
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            namespace: Option<String>,
            name: Option<String>,
            resource_version: Option<String>,
        }
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata: Identity { namespace, name, resource_version } } =
            serde_json::from_str(raw.get()).map_err(serde::de::Error::custom)?;
        let metadata = ObjectMeta { namespace, name, resource_version, ..ObjectMeta::default() };
        Ok(Self { metadata, raw })
    }
}

impl RawObject {
    pub fn id(&self, resource: &Resource) -> ObjectId {
        let ObjectMeta { namespace, name, .. } = &self.metadata;
        let [namespace, name] = [namespace, name].map(|text| text.as_deref().unwrap_or_default());
        ObjectId::new(resource.group_kind(), namespace, name)
    }

    /// One object nested too deeply to read must not end the watch of its whole kind.
    pub fn parse(&self, resource: &Arc<Resource>) -> Value {
        let mut object: Value =
            serde_json::from_str(self.raw.get()).unwrap_or_else(|_| json!({"metadata": self.metadata}));
        // The items of a list do not say their kind.
        object.set(&["apiVersion"], <Self as kube::Resource>::api_version(resource).as_ref().into());
        object.set(&["kind"], resource.kind.as_str().into());
        object
    }
}

impl kube::Resource for RawObject {
    type DynamicType = Arc<Resource>;
    type Scope = DynamicResourceScope;

    fn kind(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
