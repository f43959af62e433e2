//! CloudNativePG's manager.
