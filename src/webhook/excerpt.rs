//! Cuts a large review down to what its hook reads, without parsing it into a tree.

use std::fmt;

use serde::{
    Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

/// Maps and lists that lie deeper are kept whole. It reaches the fields of a pod's container.
const DEPTH: usize = 6;

/// Whether a field is read, by its path from the review's `request`. Positions in lists are left out.
pub type Reads<'a> = &'a dyn Fn(&[&str]) -> bool;

pub fn excerpt(review: &[u8], reads: Reads) -> serde_json::Result<Vec<u8>> {
    let mut out = Vec::new();
    Copier { out: &mut out, reads, path: &[], depth: 0 }.copy(serde_json::from_slice(review)?)?;
    Ok(out)
}

struct Copier<'a> {
    out: &'a mut Vec<u8>,
    reads: Reads<'a>,
    path: &'a [&'a str],
    depth: usize,
}

impl Copier<'_> {
    fn copy(self, value: &RawValue) -> serde_json::Result<()> {
        if self.depth < DEPTH && value.get().starts_with(['{', '[']) {
            return value.deserialize_any(self);
        }
        self.out.extend(value.get().as_bytes());
        Ok(())
    }

    fn copy_member<E: Error>(&mut self, path: &[&str], value: &RawValue) -> Result<(), E> {
        let member = Copier { out: self.out, reads: self.reads, path, depth: self.depth + 1 };
        member.copy(value).map_err(E::custom)?;
        self.out.push(b',');
        Ok(())
    }

    fn close(self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }
}

impl<'de> Visitor<'de> for Copier<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map or a list")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        self.out.push(b'{');
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            let path = [self.path, &[&key]].concat();
            if path.strip_prefix(&["request"]).is_none_or(self.reads) {
                serde_json::to_writer(&mut *self.out, &key).map_err(Error::custom)?;
                self.out.push(b':');
                self.copy_member(&path, value)?;
            }
        }
        self.close(b'}');
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        self.out.push(b'[');
        while let Some(item) = items.next_element()? {
            self.copy_member(self.path, item)?;
        }
        self.close(b']');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_field_is_dropped_only_at_its_own_path() {
        let review = |containers: Value| {
            let metadata = json!({"labels": {"env": "a\",", "\"": null}, "finalizers": []});
            json!({"request": {"object": {"metadata": metadata, "spec": {"containers": containers}}}})
        };
        let whole = review(json!([{"env": [1]}, {"args": [[{"env": 1}]], "env": [], "name": "b"}]));
        let cut =
            excerpt(format!("{whole:#}").as_bytes(), &|path| path != ["object", "spec", "containers", "env"]);
        assert_eq!(
            serde_json::from_slice::<Value>(&cut.unwrap()).unwrap(),
            review(json!([{}, {"args": [[{"env": 1}]], "name": "b"}]))
        );
    }
}
