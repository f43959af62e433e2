//! The most that a release may hold. kube-prometheus has 95 files, 6 MiB and 131 objects.

pub const FILES: usize = 50_000;
pub const OBJECTS: usize = 25_000;
pub const BYTES: usize = 128 << 20;
/// The API server refuses a larger request.
pub const OBJECT_BYTES: usize = 3 << 20;
/// Leaves room for `managedFields` within the 128 levels that serde_json reads.
pub const DEPTH: usize = 100;
/// Values in one document, which bounds the memory that parsing it takes.
pub const DOCUMENT_NODES: usize = 2_000_000;
/// The memory that YAML aliases and variables may copy, over the whole release.
pub const ALIAS_BYTES: usize = 64 << 20;

/// What a release has used of the limits that span its files.
#[derive(Default)]
pub struct Budget {
    objects: usize,
    alias_bytes: usize,
}

impl Budget {
    pub fn add_object(&mut self) -> Result<(), String> {
        self.objects += 1;
        within(self.objects, OBJECTS, || format!("the release has more than {OBJECTS} objects"))
    }

    pub fn add_alias(&mut self, bytes: usize) -> Result<(), String> {
        self.alias_bytes += bytes;
        within(self.alias_bytes, ALIAS_BYTES, || {
            format!("YAML aliases and variables expand to more than {} MiB", ALIAS_BYTES >> 20)
        })
    }

    pub fn is_spent(&self) -> bool {
        self.objects > OBJECTS || self.alias_bytes > ALIAS_BYTES
    }
}

pub fn within(used: usize, limit: usize, message: impl FnOnce() -> String) -> Result<(), String> {
    if used > limit { Err(message()) } else { Ok(()) }
}
