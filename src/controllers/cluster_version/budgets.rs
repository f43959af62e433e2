//! The memory that the work of all releases may take at once.

use crate::{
    apply::request::ApplyRequest,
    manifest::SourceFile,
    util::budget::{Budget, Share},
};

/// Parsing a file takes about this many times its size.
const PARSING_FACTOR: usize = 16;

/// Objects have a budget of their own, so that a slow inventory holds up no repair.
pub struct Budgets {
    objects: Budget,
    releases: Budget,
}

impl Default for Budgets {
    fn default() -> Self {
        // A write holds about six copies of its object.
        Self { objects: Budget::new(256 << 10, 16 << 20), releases: Budget::new(1 << 20, 16 << 20) }
    }
}

impl Budgets {
    /// For a write or a dry run.
    pub async fn for_object(&self, request: &ApplyRequest) -> Share {
        let live = request.live.as_ref().map_or(0, |live| live.weight);
        self.objects.take(request.manifest.weight().max(live)).await
    }

    pub async fn for_parsing(&self, files: &[SourceFile]) -> Share {
        self.releases.take(PARSING_FACTOR * files.iter().map(|file| file.bytes.len()).sum::<usize>()).await
    }

    pub async fn for_inventory(&self, bytes: usize) -> Share {
        self.releases.take(bytes).await
    }
}
