//! Who owns which fields of a live object, and what the cache keeps of it.

pub mod field_set;
pub mod observed;
pub mod ownership;
