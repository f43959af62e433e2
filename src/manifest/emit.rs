//! Writes YAML that kubectl and the loader read back as the same value.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

use super::scalar::is_plain_text;

struct Tree<'a>(&'a Value);

/// The library quotes by YAML's rules, and kubectl also takes `1_000` for a number.
struct Text<'a>(&'a str);

pub fn to_yaml(value: &impl Serialize) -> Result<String, String> {
    serde_saphyr::to_string(value).map_err(|error| error.to_string())
}

pub fn value_to_yaml(value: &Value) -> Result<String, String> {
    to_yaml(&Tree(value))
}

impl Serialize for Tree<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Object(map) => {
                serializer.collect_map(map.iter().map(|(key, value)| (Text(key), Tree(value))))
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(Tree)),
            Value::String(text) => Text(text).serialize(serializer),
            other => other.serialize(serializer),
        }
    }
}

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if is_plain_text(self.0) {
            self.0.serialize(serializer)
        } else {
            DoubleQuoted(self.0).serialize(serializer)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::manifest::{limits::Budget, yaml};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_comes_back_as_it_was(
            text in r"([0-9_.+xXbBoOeE-]{1,5}|[yYnN~<=]{1,2}|on|<<|[ \n\t\r#:'\x22\\a>|\x{85}\x{2028}\x{feff}\x{7f}é-]{0,9}|( {0,2}[a-z#]{9,30}[ \n]{0,3}){3,9})"
        ) {
            let value = json!({"a": [text, {&text: text, "b": [[text], {}, []]}], "c": 1.5, "d": null});
            let written = value_to_yaml(&value).unwrap();
            prop_assert_eq!(yaml::value(&written, &mut Budget::default()), Ok(value), "{}", written);
        }
    }
}
