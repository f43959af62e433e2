//! Label selectors and node selector terms. kube's `Selector` neither validates nor compares numbers,
//! and needs a map for each object, which would double what the pod cache holds.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{
        field_error::FieldErrors,
        names::{is_label_key, is_label_value},
    },
    util::json::Json,
};

/// Labels in one allocation, as `key=value` lines. Neither part may hold those separators.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn of(object: &Value) -> Self {
        let labels = object["metadata"]["labels"].as_object().into_iter().flatten();
        // `concat` allocates no more than it needs.
        Self(
            labels
                .flat_map(|(key, value)| [key, "=", value.text(), "\n"])
                .collect::<Vec<_>>()
                .concat()
                .into(),
        )
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.pairs().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }

    /// Each as `key=value`.
    pub fn pairs(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator('\n')
    }
}

/// Requirements that must all hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

fn equals(key: &str, value: &str) -> Requirement {
    Requirement { key: key.into(), operator: "In".into(), values: vec![value.into()] }
}

impl Selector {
    /// `None` if it is not valid. An absent one selects everything.
    pub fn read(selector: &Value) -> Option<Self> {
        let selector = Option::<LabelSelector>::deserialize(selector).ok()?;
        Self::parse(&selector.unwrap_or_default(), "", &mut FieldErrors::default())
    }

    /// Returns `None` if it added to `errors`.
    pub fn parse(selector: &LabelSelector, path: &str, errors: &mut FieldErrors) -> Option<Self> {
        let mut valid = true;
        let mut check = |holds: bool, field: String, message: &str| {
            valid &= holds;
            errors.check(holds, &format!("{path}.{field}"), message);
        };
        let mut requirements = Vec::new();
        for (key, value) in selector.match_labels.iter().flatten() {
            check(
                is_label_key(key) && is_label_value(value),
                format!("matchLabels[{key}]"),
                "is not a valid label",
            );
            requirements.push(equals(key, value));
        }
        for (index, expression) in selector.match_expressions.iter().flatten().enumerate() {
            let field = |name: &str| format!("matchExpressions[{index}].{name}");
            let values = expression.values.clone().unwrap_or_default();
            check(is_label_key(&expression.key), field("key"), "is not a valid label key");
            check(
                values.iter().all(|value| is_label_value(value)),
                field("values"),
                "must be valid label values",
            );
            match expression.operator.as_str() {
                "In" | "NotIn" => {
                    check(!values.is_empty(), field("values"), "must not be empty for In and NotIn")
                }
                "Exists" | "DoesNotExist" => {
                    check(values.is_empty(), field("values"), "must be empty for Exists and DoesNotExist")
                }
                _ => check(false, field("operator"), "must be In, NotIn, Exists or DoesNotExist"),
            }
            requirements.push(Requirement {
                key: expression.key.clone(),
                operator: expression.operator.clone(),
                values,
            });
        }
        valid.then_some(Self(requirements))
    }

    /// A pod's `nodeSelector`.
    pub fn of_map(map: &Value) -> Self {
        Self(map.as_object().into_iter().flatten().map(|(key, value)| equals(key, value.text())).collect())
    }

    /// The alternatives of a required node affinity. An empty term matches no node, so it is left out.
    pub fn of_node_terms(required: &Value) -> Option<Vec<Self>> {
        let requirement = |expression: &Value| Requirement {
            key: expression["key"].text().into(),
            operator: expression["operator"].text().into(),
            values: expression["values"].items().iter().map(|value| value.text().into()).collect(),
        };
        let terms = required["nodeSelectorTerms"].as_array().filter(|terms| !terms.is_empty())?;
        let terms = terms.iter().filter(|term| !is_empty_term(term));
        Some(
            terms
                .map(|term| Self(term["matchExpressions"].items().iter().map(requirement).collect()))
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|requirement| requirement.holds(label(&requirement.key)))
    }

    /// Lists of `key=value` pairs. Whatever it matches has one pair of each list.
    pub fn required_pairs(&self) -> impl Iterator<Item = Vec<String>> {
        let listed = self.0.iter().filter(|requirement| requirement.operator == "In");
        listed.map(|Requirement { key, values, .. }| {
            values.iter().map(|value| format!("{key}={value}")).collect()
        })
    }

    /// Whether the requirements on one key, at least, allow this value.
    pub fn allows(&self, key: &str, value: &str) -> bool {
        self.0.iter().all(|requirement| requirement.key != key || requirement.holds(Some(value)))
    }
}

pub fn is_empty_term(term: &Value) -> bool {
    term["matchExpressions"].items().is_empty() && term["matchFields"].items().is_empty()
}

impl Requirement {
    fn holds(&self, value: Option<&str>) -> bool {
        let is_listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator.as_str() {
            "In" => is_listed(),
            "NotIn" => !is_listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }
}
