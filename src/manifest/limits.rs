//! The most that a release may hold. kube-prometheus has 95 files, 6 MiB and 131 objects.

pub const FILES: usize = 50_000;
pub const OBJECTS: usize = 25_000;
/// Of its files, and again of its objects as JSON. An interrupted upgrade holds five releases' worth.
pub const BYTES: usize = 32 << 20;
/// etcd's default for a request.
pub const OBJECT_BYTES: usize = 1536 << 10;
/// What one object may take in memory once parsed. kube-prometheus's heaviest takes 3 MiB.
pub const OBJECT_WEIGHT: usize = 32 << 20;
/// Leaves room for `managedFields` within the 128 levels that serde_json reads.
pub const DEPTH: usize = 100;
/// Reading stops here, since a few bytes can make a problem whose message takes hundreds.
pub const PROBLEMS: usize = 10_000;
/// The memory that YAML aliases and variables may copy, over the whole release.
pub const ALIAS_BYTES: usize = 64 << 20;

/// What a release has used of the limits that span its files.
#[derive(Default)]
pub struct Budget {
    objects: usize,
    bytes: usize,
    alias_bytes: usize,
}

impl Budget {
    pub fn add_object(&mut self) -> Result<(), String> {
        self.objects += 1;
        within(self.objects, OBJECTS, || format!("the release has more than {OBJECTS} objects"))
    }

    pub fn add_json(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes += bytes;
        check_json(self.bytes)
    }

    pub fn add_alias(&mut self, bytes: usize) -> Result<(), String> {
        self.alias_bytes += bytes;
        within(self.alias_bytes, ALIAS_BYTES, || {
            format!("YAML aliases and variables expand to more than {} MiB", ALIAS_BYTES >> 20)
        })
    }

    pub fn is_spent(&self) -> bool {
        self.objects > OBJECTS || self.bytes > BYTES || self.alias_bytes > ALIAS_BYTES
    }
}

pub fn check_json(bytes: usize) -> Result<(), String> {
    within(bytes, BYTES, || format!("the release is larger than {} MiB as JSON", BYTES >> 20))
}

pub fn check_weight(weight: usize) -> Result<(), String> {
    within(weight, OBJECT_WEIGHT, || {
        format!(
            "the object has so many values that it takes more than {} MiB once parsed",
            OBJECT_WEIGHT >> 20
        )
    })
}

pub fn within(used: usize, limit: usize, message: impl FnOnce() -> String) -> Result<(), String> {
    if used > limit { Err(message()) } else { Ok(()) }
}
