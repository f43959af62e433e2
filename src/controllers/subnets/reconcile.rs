//! One `reconcile` function for each kind. Each reads the index, and writes only what differs.

pub mod gate;
pub mod spread;
mod stranded;
pub mod subnet;
pub mod table;
