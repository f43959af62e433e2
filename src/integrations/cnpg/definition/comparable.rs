//! Keeps out what would make CloudNativePG restart the instances for ever.
//!
//! It compares the Go value of a new pod with one that was stored as JSON, and renames some volumes on the
//! stored side only. Whatever does not come through both unchanged differs every time.

use serde_json::Value;

use crate::{api::field_error::FieldErrors, util::json::Json};

/// CloudNativePG takes a claim with this in its name for a tablespace's.
pub const TABLESPACE: &str = "-tbs-";
const ENDLESS: &str = "or CloudNativePG restarts the instances for ever";
/// Go's maps. Any other empty object is a struct, such as `emptyDir`, and means something.
const MAPS: [&str; 7] =
    ["annotations", "labels", "limits", "matchLabels", "options", "requests", "volumeAttributes"];

/// Drops the empty lists and maps that Go would not store, and adds the divisor that it would.
pub fn tidied(value: &Value) -> Value {
    let is_dropped = |key: &str, value: &Value| match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty() && MAPS.contains(&key),
        _ => value.is_null(),
    };
    let field = |(key, value): (&String, &Value)| {
        let mut value = tidied(value);
        if key == "resourceFieldRef" && value.is_object() && value["divisor"].is_null() {
            value.set(&["divisor"], "1".into());
        }
        (!is_dropped(key, &value)).then(|| (key.clone(), value))
    };
    match value {
        Value::Object(map) => map.iter().filter_map(field).collect(),
        Value::Array(items) => items.iter().map(tidied).collect(),
        other => other.clone(),
    }
}

pub fn check_container(container: &Value, path: &str, errors: &mut FieldErrors) {
    for (position, variable) in container["env"].items().iter().enumerate() {
        check_quantities(variable, &format!("{path}.env[{position}]"), errors);
    }
    for (position, mount) in container["volumeMounts"].items().iter().enumerate() {
        for (folder, prefix) in [("/extensions/", "ext-"), ("/var/lib/postgresql/tablespaces/", "tbs-")] {
            errors.check(
                !mount["mountPath"].text().starts_with(folder) || mount["name"].text().starts_with(prefix),
                &format!("{path}.volumeMounts[{position}].mountPath"),
                &format!("must be outside {folder}, {ENDLESS}"),
            );
        }
    }
}

pub fn check_volume(volume: &Value, path: &str, errors: &mut FieldErrors) {
    errors.check(
        volume["image"].is_null() || volume["name"].text().starts_with("ext-"),
        &format!("{path}.name"),
        &format!("must start with ext- for an image volume, {ENDLESS}"),
    );
    errors.check(
        !volume["persistentVolumeClaim"]["claimName"].text().contains(TABLESPACE),
        &format!("{path}.persistentVolumeClaim.claimName"),
        &format!("must not contain {TABLESPACE}, {ENDLESS}"),
    );
    check_quantities(volume, path, errors);
}

/// Outside a container's `resources`, quantities are compared by their spelling.
fn check_quantities(value: &Value, path: &str, errors: &mut FieldErrors) {
    let is_users_map = |key: &str| MAPS.contains(&key) && !matches!(key, "limits" | "requests");
    for (key, inner) in value.as_object().into_iter().flatten().filter(|(key, _)| !is_users_map(key)) {
        let path = format!("{path}.{key}");
        if matches!(key.as_str(), "divisor" | "sizeLimit" | "storage") && !is_canonical(inner) {
            errors.add(
                &path,
                format!("must be a whole number of the largest unit that fits, as in 1Gi, {ENDLESS}"),
            );
        }
        check_quantities(inner, &path, errors);
    }
    for (position, item) in value.items().iter().enumerate() {
        check_quantities(item, &format!("{path}[{position}]"), errors);
    }
}

/// Whether Go would write the quantity as it is.
fn is_canonical(quantity: &Value) -> bool {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), String::from);
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let step = match unit {
        "m" | "" | "k" | "M" | "G" | "T" => 1000,
        "Ki" | "Mi" | "Gi" | "Ti" => 1024,
        _ => return false,
    };
    !digits.starts_with('0') && digits.parse::<u64>().is_ok_and(|number| number % step != 0)
}
