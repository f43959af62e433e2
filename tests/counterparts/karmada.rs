//! karmada-webhook.
