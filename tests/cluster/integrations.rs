//! Karmada, Rancher and CloudNativePG.

pub mod cnpg;
pub mod karmada;
pub mod rancher;
