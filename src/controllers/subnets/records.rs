//! What the index keeps of each object.

use std::{net::IpAddr, sync::Arc};

use ipnet::IpNet;
use serde_json::Value;

use crate::{
    api::{
        spread::{PodSubnetTopologySpread, PodSubnetTopologySpreadTable},
        subnet::Subnet,
    },
    k8s::selector::{Labels, Selector},
    util::digest::Digest,
};

#[derive(Clone, Debug)]
pub enum Record {
    Subnet(Arc<Subnet>),
    Spread(Arc<Spread>),
    Table(Arc<PodSubnetTopologySpreadTable>),
    Pod(Arc<Pod>),
    Node(Arc<Node>),
    Pool(Arc<Pool>),
    /// A number of addresses in use, and one of them.
    Block(IpAddr, u32),
    /// The name of a claim's volume.
    Claim(Arc<str>),
    /// The nodes that can reach a volume.
    Volume(Arc<[Selector]>),
    /// One of CCE's own objects.
    Mirror(Arc<Value>),
}

#[derive(Debug)]
pub struct Spread {
    pub object: PodSubnetTopologySpread,
    /// `None` if it is invalid, and so selects nothing.
    pub selector: Option<Selector>,
}

#[derive(Debug, PartialEq)]
pub struct Pod {
    pub labels: Labels,
    /// A digest of it, which takes a third of the memory.
    pub uid: Digest,
    /// Empty for a pod on the host's network, and once it has ended.
    pub addresses: Box<[IpAddr]>,
    pub placed: Option<Box<Placed>>,
}

/// What the pod hook left on a pod that has not ended.
#[derive(Debug, PartialEq)]
pub struct Placed {
    pub spread: Box<str>,
    /// It was given no zone rules, so it may be bound where there is no subnet.
    pub runs_anywhere: bool,
    pub has_pool: bool,
    /// For a pinned pod that is not being deleted: its controller's UID and its pool.
    pub pinned: Option<(Box<str>, Box<str>)>,
    pub ticket: Option<Box<str>>,
}

#[derive(Debug)]
pub struct Node {
    pub labels: Labels,
    /// Key, value and effect of the taints that keep pods off.
    pub taints: Vec<[String; 3]>,
}

/// A CNI's pool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pool {
    pub cidrs: Vec<IpNet>,
    /// Free addresses before whatever mainstay counts itself.
    pub free: u64,
    pub disabled: bool,
}
