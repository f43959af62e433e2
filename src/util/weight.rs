//! What JSON takes in memory once it is parsed, which can be a hundred times its text.

use serde_json::Value;

/// A tree node with room for eleven members, which even a map of one gets.
pub const MAP: usize = 640;
/// Room for four items.
pub const LIST: usize = 128;
/// A key or a value, with the slack of whatever holds it.
pub const SLOT: usize = 64;

/// Without the values that it holds, but with their keys.
pub fn of_node(value: &Value) -> usize {
    SLOT + match value {
        Value::String(text) => text.len(),
        Value::Array(items) if !items.is_empty() => LIST,
        Value::Object(map) if !map.is_empty() => MAP + map.keys().map(|key| SLOT + key.len()).sum::<usize>(),
        _ => 0,
    }
}

pub fn of(value: &Value) -> usize {
    of_node(value)
        + match value {
            Value::Array(items) => items.iter().map(of).sum(),
            Value::Object(map) => map.values().map(of).sum(),
            _ => 0,
        }
}

/// As [`of`], but before anything is allocated. Text that is not JSON gets a number too.
pub fn of_text(json: &[u8]) -> usize {
    let (mut weight, mut opened, mut bytes) = (SLOT, 0, json.iter());
    while let Some(byte) = bytes.next() {
        if byte.is_ascii_whitespace() {
            continue;
        } else if !matches!(byte, b'}' | b']') {
            weight += opened;
        }
        opened = 0;
        match byte {
            b'{' => opened = MAP + SLOT,
            b'[' => opened = LIST + SLOT,
            b',' | b':' => weight += SLOT,
            b'"' => {
                while let Some(byte) = bytes.next().filter(|byte| **byte != b'"') {
                    weight += 1;
                    if *byte == b'\\' {
                        bytes.next();
                    }
                }
            }
            _ => {}
        }
    }
    weight
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_weighs_what_its_tree_does() {
        for value in [
            json!(1),
            json!({"a": {}, "b": [], "c": [[1, null], {"d": true}]}),
            json!(["{[,:", "\"{\\", {"\\\"": ""}]),
        ] {
            assert_eq!(of_text(format!("{value}").as_bytes()), of(&value), "{value}");
            assert_eq!(of_text(format!("{value:#}").as_bytes()), of(&value), "{value}");
        }
    }
}
