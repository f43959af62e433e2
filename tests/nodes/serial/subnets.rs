//! The default backend, with `host-local` as the IPAM and both replicas admitting.

use serde_json::json;

use crate::{
    burst::{Network, ZONES, fill, has_no_address_left},
    cluster::prepare,
    support::objects::Objects,
};

#[test]
fn a_burst_fills_three_zones_to_the_last_address_and_no_pod_is_sent_where_there_is_none() {
    prepare();
    let _networks = ZONES.map(|(_, node, cidr)| {
        Network::on(node, json!({"type": "ptp", "ipam": {"type": "host-local", "subnet": cidr}}))
    });
    fill(&Objects { ns: "burst".into() }, [5, 13, 5]);
    has_no_address_left(|_| json!({}));
}
