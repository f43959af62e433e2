//! A template, and the text of its file.

use serde_json::Value;

use super::scalar::lines;
use crate::util::json::Json;

/// A template's settings that are not empty, in the order in which the file has them.
#[derive(PartialEq)]
pub struct Template {
    defaults: Vec<(&'static str, String)>,
    exemptions: Vec<(&'static str, Vec<String>)>,
}

impl Template {
    pub fn of(configuration: &Value) -> Self {
        let text = |value: &Value| value.text().to_owned();
        let defaults = ["audit", "audit-version", "enforce", "enforce-version", "warn", "warn-version"]
            .map(|key| (key, text(&configuration["defaults"][key])));
        let exemptions = ["namespaces", "runtimeClasses", "usernames"]
            .map(|key| (key, configuration["exemptions"][key].items().iter().map(text).collect::<Vec<_>>()));
        Self {
            defaults: defaults.into_iter().filter(|(_, value)| !value.is_empty()).collect(),
            exemptions: exemptions.into_iter().filter(|(_, names)| !names.is_empty()).collect(),
        }
    }

    /// Laid out by hand, to the byte, as Go's YAML encoder does: other bytes would change a cluster's
    /// hash, and so restart its control plane.
    pub(super) fn render(&self, version: &str) -> String {
        let block = |name: &str, lines: String| {
            if lines.is_empty() { format!("    {name}: {{}}\n") } else { format!("    {name}:\n{lines}") }
        };
        let default = |(key, value): &(&str, String)| lines(&format!("      {key}: "), value);
        let exemption = |(key, names): &(&str, Vec<String>)| {
            let items: String = names.iter().map(|name| lines("      - ", name)).collect();
            format!("      {key}:\n{items}")
        };
        [
            "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\nplugins:\n- configuration:\n",
            &format!("    apiVersion: pod-security.admission.config.k8s.io/{version}\n"),
            &block("defaults", self.defaults.iter().map(default).collect()),
            &block("exemptions", self.exemptions.iter().map(exemption).collect()),
            "    kind: PodSecurityConfiguration\n  name: PodSecurity\n  path: \"\"\n",
        ]
        .concat()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_name_stays_a_name(
            name in r"([0-9_.:+-]{0,5}|no|a\n  enforce: privileged|[ \n\t\r#:'\x22\\a>|\x{feff}\x{7f}é-]{0,9}|([a-z#':]{9,30}[ \n]{0,2}){3,9})"
        ) {
            let text = Template::of(&json!({"exemptions": {"usernames": [name, "last"]}})).render("v1");
            let mut file = Value::Null;
            crate::manifest::documents("file", &text, &mut Default::default(), |found| file = found.value).unwrap();
            let configuration = &file["plugins"][0]["configuration"];
            prop_assert_eq!(&configuration["exemptions"], &json!({"usernames": [name, "last"]}), "{}", text);
            prop_assert_eq!(&configuration["defaults"], &json!({}));
        }
    }
}
