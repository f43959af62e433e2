//! Which objects of a kind an informer sees.

use std::time::Duration;

use crate::api::object_id::ObjectId;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Filter {
    pub(super) namespace: Option<String>,
    pub(super) labels: Option<String>,
    pub(super) fields: Option<String>,
    pub(super) watch_delay: Duration,
}

impl Filter {
    pub fn all() -> Self {
        Self { namespace: None, labels: None, fields: None, watch_delay: Duration::ZERO }
    }

    /// Takes a label selector as kubectl does, such as `app=web,tier in (a,b)`.
    pub fn labelled(selector: impl Into<String>) -> Self {
        Self { labels: Some(selector.into()), ..Self::all() }
    }

    pub fn with_fields(selector: &'static str) -> Self {
        Self { fields: Some(selector.into()), ..Self::all() }
    }

    pub fn single(id: &ObjectId) -> Self {
        let name = id.name().replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self { fields: Some(format!("metadata.name={name}")), ..Self::all() }.in_namespace(id.namespace())
    }

    /// An empty name means every namespace, and suits a cluster-scoped kind.
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: (!namespace.is_empty()).then(|| namespace.into()), ..self }
    }

    /// For when the list may be all that is needed: a watch costs a connection, and a late one misses nothing.
    pub fn watched_after(self, watch_delay: Duration) -> Self {
        Self { watch_delay, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_add_terms_to_the_field_selector() {
        let filter = Filter::single(&ObjectId::new(("", "ClusterRole"), "", r"a,b=c\d"));
        assert_eq!(filter.fields.as_deref(), Some(r"metadata.name=a\,b\=c\\d"));
        assert_eq!(filter.namespace, None);
    }
}
