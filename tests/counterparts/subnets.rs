//! The IPAMs of the CNI backends.
