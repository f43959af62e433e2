//! What the index keeps of each object. What the pods of one controller have in common is interned, and so held once.

use std::{collections::HashSet, net::IpAddr, sync::Arc};

use internment::ArcIntern;
use ipnet::IpNet;
use jiff::Timestamp;
use serde_json::Value;

use super::{addresses::Ranges, stranded::Controller};
use crate::{
    api::{
        spread::{PodSubnetTopologySpread, PodSubnetTopologySpreadTable, SpreadStatus},
        subnet::Subnet,
    },
    k8s::selector::{Labels, Selector},
    util::{digest::Digest, json::Json},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Subnet(Arc<Subnet>),
    Spread(Arc<Spread>),
    Table(Arc<PodSubnetTopologySpreadTable>),
    /// Interned whole too, so that a new list of the pods takes no room for those that are unchanged.
    Pod(ArcIntern<Pod>),
    Node(Arc<Node>),
    Namespace(Arc<Labels>),
    Pool(Arc<Pool>),
    Allocated(Arc<Allocated>),
    Reserved(Arc<Reserved>),
    BlockRules(BlockRules),
    VolumeClaim(Arc<VolumeClaim>),
    /// The nodes that can reach a volume.
    Volume(ArcIntern<Vec<Selector>>),
    /// A StorageClass that makes no volume until a pod has been scheduled.
    LateBinding,
    /// One of CCE's own objects.
    Mirror(Arc<Value>),
}

#[derive(Debug, PartialEq)]
pub struct Spread {
    /// Without its status.
    pub object: PodSubnetTopologySpread,
    /// `None` if it does not parse.
    pub selector: Option<Selector>,
    /// As JSON text, which is a third the size: it may list the address of every pod.
    pub status: Box<str>,
}

impl Spread {
    pub fn status(&self) -> Option<SpreadStatus> {
        serde_json::from_str(&self.status).ok()?
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Pod {
    pub labels: ArcIntern<Labels>,
    /// A digest of it, which takes a third of the memory.
    pub uid: Digest,
    /// Empty for a pod on the host's network, and once it has ended.
    pub addresses: Box<[IpAddr]>,
    /// The pool of its addresses, where pools may overlap.
    pub scope: Box<str>,
    pub placed: Option<ArcIntern<Placed>>,
    /// Of the admission that counted it.
    pub ticket: Option<Digest>,
    pub pending: Option<Box<Pending>>,
}

/// What the pod hook left on a pod that has not ended.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Placed {
    pub spread: Box<str>,
    /// It was given no zone rules, so it may be bound where there is no subnet.
    pub runs_anywhere: bool,
    pub has_pool: bool,
    /// The UID of its controller, if it has one.
    pub owner: Box<str>,
    /// From `multus::network_of`.
    pub network: Box<str>,
    /// The pool that it was pinned to at creation, unless it is being deleted.
    pub pinned: Option<Box<str>>,
}

/// A pod that lacks a node or an address.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Pending {
    /// Empty until it is bound.
    pub node: Box<str>,
    /// Why it is not being scheduled, in the scheduler's words.
    pub parked: Option<ArcIntern<String>>,
    /// The scheduler is making room for it on some node.
    pub is_nominated: bool,
    /// When it was bound or, until then, created.
    pub since: Timestamp,
    pub resource_version: Box<str>,
    pub needs: ArcIntern<Needs>,
}

/// The same for pods that would be placed alike.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Needs {
    /// The pools that its annotations name.
    pub pools: Vec<String>,
    /// The zones in which it may yet be bound.
    pub zones: Vec<String>,
    /// It has mainstay's scheduling gate.
    pub is_gated: bool,
    pub priority: Option<i64>,
    /// What would make another in its place, if deleting it loses nothing.
    pub controller: Option<Controller>,
    /// For a placed pod that is unbound or pinned, the fields that placement reads. As JSON text, which is a tenth
    /// the size.
    pub excerpt: Option<Box<str>>,
}

impl Pending {
    /// The pod hook's words, if it has denied the scheduler's last binding.
    pub fn refusal(&self) -> Option<&str> {
        Some(self.parked.as_ref()?.split_once("mainstay.dev\" denied the request: ")?.1)
    }

    pub fn object(&self, name: &str) -> Option<Value> {
        let mut object: Value = serde_json::from_str(self.needs.excerpt.as_ref()?).ok()?;
        object.set(&["metadata", "name"], name.into());
        Some(object)
    }
}

#[derive(Debug, PartialEq)]
pub struct Node {
    pub labels: Labels,
    /// Key, value and effect of the taints that keep pods off.
    pub taints: Vec<[String; 3]>,
    pub addresses: Box<[IpAddr]>,
}

#[derive(Debug, PartialEq)]
pub struct VolumeClaim {
    /// Empty until it is bound.
    pub volume: Box<str>,
    pub class: Box<str>,
    /// It would be deleted with that pod.
    pub is_owned_by_pod: bool,
}

/// A CNI's pool. One with both families is measured by its first.
#[derive(Debug, Default, PartialEq)]
pub struct Pool {
    pub cidrs: Vec<IpNet>,
    /// The addresses that it hands out.
    pub ranges: Ranges,
    /// By the pool's own count, which may lag.
    pub reported_free: Option<u64>,
    pub reported_used: Option<u64>,
    /// It gives out only so many, whatever its size.
    pub is_capped: bool,
    /// Pods that name no pool may draw from it.
    pub is_default: bool,
    /// What it lists as given out, and to which pods, as `namespace/name`.
    pub allocated: Box<[IpAddr]>,
    pub holders: HashSet<Box<str>>,
    pub blocks: Option<Blocks>,
    pub limits: Limits,
    pub disabled: bool,
}

/// How a pool is cut up among nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blocks {
    pub host_bits: u8,
    /// Addresses of each block that no pod gets.
    pub lost: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BlockRules {
    /// With no block left to take, a node uses addresses of other nodes' blocks.
    pub may_borrow: bool,
    pub most_per_node: u64,
}

/// Whom a pool serves. What is empty limits nothing.
#[derive(Debug, Default, PartialEq)]
pub struct Limits {
    pub namespaces: Limit,
    pub nodes: Limit,
    pub pods: Limit,
    pub networks: Vec<String>,
}

#[derive(Debug, Default, PartialEq)]
pub enum Limit {
    #[default]
    Any,
    Names(HashSet<String>),
    Labelled(Selector),
}

impl Limit {
    pub fn allows(&self, name: &str, labels: &Labels) -> bool {
        match self {
            Self::Any => true,
            Self::Names(names) => names.contains(name),
            Self::Labelled(selector) => selector.matches(|key| labels.get(key)),
        }
    }
}

/// What an IPAM has given out.
#[derive(Debug, Default, PartialEq)]
pub struct Allocated {
    pub addresses: Box<[IpAddr]>,
    /// Set where pools may overlap.
    pub pool: Box<str>,
    /// The pod that has them, as `namespace/name`.
    pub holder: Option<Box<str>>,
    /// The first address of each block that is a node's.
    pub blocks: Box<[IpAddr]>,
    pub node: Box<str>,
}

/// Addresses that an IPAM keeps from ordinary pods.
#[derive(Debug, PartialEq)]
pub struct Reserved {
    pub ranges: Ranges,
    /// Set where pools may overlap.
    pub pool: Box<str>,
}
