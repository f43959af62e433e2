//! Who owns which fields of a live object.

pub mod field_set;
pub mod managers;
pub mod ownership;
pub mod rules;
