//! Who owns which fields of a live object.

pub mod field_set;
pub mod ownership;
