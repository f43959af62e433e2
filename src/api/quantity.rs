//! Kubernetes' quantities, such as `500Mi`.

use serde_json::Value;

const SUFFIXES: [(&str, f64, i32); 16] = [
    ("", 1e3, 0),
    ("n", 1e3, -3),
    ("u", 1e3, -2),
    ("m", 1e3, -1),
    ("k", 1e3, 1),
    ("M", 1e3, 2),
    ("G", 1e3, 3),
    ("T", 1e3, 4),
    ("P", 1e3, 5),
    ("E", 1e3, 6),
    ("Ki", 1024.0, 1),
    ("Mi", 1024.0, 2),
    ("Gi", 1024.0, 3),
    ("Ti", 1024.0, 4),
    ("Pi", 1024.0, 5),
    ("Ei", 1024.0, 6),
];

/// Near enough to tell which of two is larger.
pub fn amount(quantity: &Value) -> Option<f64> {
    let scaled = |(suffix, base, power): &(&str, f64, i32)| {
        Some(quantity.as_str()?.strip_suffix(suffix)?.parse::<f64>().ok()? * base.powi(*power))
    };
    quantity.as_f64().or_else(|| SUFFIXES.iter().find_map(scaled))
}
