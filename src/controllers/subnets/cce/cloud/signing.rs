//! bce-auth-v1 request signatures.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::hmac;

const VALIDITY_SECONDS: u32 = 1800;

pub struct Keys {
    pub access: String,
    pub secret: String,
}

pub fn encode(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

fn mac(key: &str, text: &str) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes()))
}

fn sorted(parts: impl Iterator<Item = String>, separator: &str) -> String {
    let mut parts: Vec<String> = parts.collect();
    parts.sort();
    parts.join(separator)
}

impl Keys {
    /// `path` is already encoded, and header names are in lower case.
    pub fn authorization(
        &self,
        method: &str,
        path: &str,
        query: &[(&str, &str)],
        headers: &[(&str, &str)],
        time: &str,
    ) -> String {
        let prefix = format!("bce-auth-v1/{}/{time}/{VALIDITY_SECONDS}", self.access);
        let query =
            sorted(query.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value))), "&");
        let lines = sorted(
            headers.iter().map(|(name, value)| format!("{}:{}", encode(name), encode(value.trim()))),
            "\n",
        );
        let names = sorted(headers.iter().map(|(name, _)| (*name).to_owned()), ";");
        // The key of the second MAC is the first one's hex text, not its bytes.
        let signature = mac(&mac(&self.secret, &prefix), &format!("{method}\n{path}\n{query}\n{lines}"));
        format!("{prefix}/{names}/{signature}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Baidu's Python SDK gives the same two signatures.
    #[test]
    fn known_signatures() {
        let keys = Keys { access: "example-access-key".into(), secret: "example-secret-key".into() };
        let time = "2024-01-02T03:04:05Z";
        let headers = [
            ("x-bce-date", time),
            ("host", "bcc.bj.baidubce.com"),
            ("content-type", "application/json;charset=utf-8"),
        ];
        assert_eq!(
            keys.authorization("GET", "/v1/subnet/sbn-e8rk4zxn2ys6", &[], &headers, time),
            "bce-auth-v1/example-access-key/2024-01-02T03:04:05Z/1800/content-type;host;x-bce-date/6bc8b4ac7c32242c406a9427ff7de81b209834cf51c62e7f09dba7612e408155"
        );
        assert_eq!(
            keys.authorization(
                "GET",
                "/v1/subnet",
                &[("vpcId", "vpc-a b/c"), ("maxKeys", "10"), ("marker", "")],
                &headers[..2],
                time
            ),
            "bce-auth-v1/example-access-key/2024-01-02T03:04:05Z/1800/host;x-bce-date/b7a693d5466785bb90e0c85a85e882f89e761dbbc594cdd94d20f8a6be1537a8"
        );
    }
}
