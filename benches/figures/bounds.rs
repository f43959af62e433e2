//! Peak memory and descriptors at the stated limits.

mod commands;
mod heavy;
mod restart;
mod reviews;

pub use commands::commands;
pub use heavy::heavy_release;
pub use restart::restart;
pub use reviews::reviews;

/// The most that a release may hold.
const RELEASE_BYTES: usize = 32 << 20;
