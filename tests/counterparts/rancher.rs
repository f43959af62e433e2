//! rancher-webhook.
