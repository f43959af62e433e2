//! CloudNativePG's manager.

mod on_nodes;
