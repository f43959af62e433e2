//! Kubernetes' rules for names and labels.

fn is_bounded_by_alphanumerics(text: &str, inner: impl Fn(char) -> bool) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_edge) && text.ends_with(is_edge) && text.chars().all(inner)
}

/// An RFC 1123 subdomain, which names most objects.
pub fn is_subdomain(text: &str) -> bool {
    let is_part =
        |part: &str| is_bounded_by_alphanumerics(part, |c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    text.len() <= 253 && text.split('.').all(is_part)
}

/// An RFC 1123 label, which names a namespace.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_subdomain(text) && !text.contains('.')
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty()
        || (text.len() <= 63
            && is_bounded_by_alphanumerics(text, |c| c.is_ascii_alphanumeric() || "-_.".contains(c)))
}

pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_subdomain) && !name.is_empty() && is_label_value(name)
}
