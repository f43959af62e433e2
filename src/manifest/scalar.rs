//! Unquoted YAML scalars as kubectl reads them: go-yaml v2's dialect, which is neither 1.1 nor 1.2.

use serde_json::{Number, Value};

pub fn resolve(text: &str) -> Result<Value, &'static str> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" | "-.inf"
        | "-.Inf" | "-.INF" => return Err("JSON has no infinity or NaN; quote the value"),
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

/// Whether the text, unquoted, is read as text.
pub fn is_plain_text(text: &str) -> bool {
    resolve(text).is_ok_and(|value| value.is_string())
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    // After a leading dot, an underscore counts only between two digits.
    let joins_digits = |(left, right): (&str, &str)| {
        left.ends_with(|c: char| c.is_ascii_digit()) && right.starts_with(|c: char| c.is_ascii_digit())
    };
    if text.starts_with('.') && !text.split('_').zip(text.split('_').skip(1)).all(joins_digits) {
        return None;
    }
    let plain = text.replace('_', "");
    integer(&plain).or_else(|| float(plain.parse().ok()?))
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with(['+', '-']) {
        // Only `0b` may stand before the sign.
        return i64::from_str_radix(text.strip_prefix("0b")?, 2).ok().map(Number::from);
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    if text.starts_with('+') && magnitude > i64::MAX.into() {
        return None;
    }
    Number::from_i128(if text.starts_with('-') { -magnitude } else { magnitude })
}

/// Go prints a whole float without a fraction, so `1e3` reaches the server as an integer.
fn float(value: f64) -> Option<Number> {
    if value.fract() == 0.0 && value.abs() < 2f64.powi(63) {
        Some((value as i64).into())
    } else {
        Number::from_f64(value)
    }
}

/// Gives JSON's `2.0` the same reading as YAML's.
pub fn make_whole_numbers_integers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            *number = number.as_f64().and_then(float).unwrap_or(number.clone())
        }
        Value::Array(items) => items.iter_mut().for_each(make_whole_numbers_integers),
        Value::Object(map) => map.values_mut().for_each(make_whole_numbers_integers),
        _ => {}
    }
}
