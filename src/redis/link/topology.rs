//! Which server of a Cluster holds which shard.

use redis::Value;

use super::url::{Address, beside};
use crate::redis::keys::{SHARDS, slot_of};

/// A Cluster as one of its nodes sees it.
pub(super) struct Topology {
    /// For each shard, its primary if it has one.
    pub(super) owners: Vec<Option<Address>>,
    /// Primaries and replicas.
    pub(super) members: Vec<Address>,
}

impl Topology {
    /// Reads the reply of `CLUSTER SLOTS`: ranges, each with its primary and then its replicas.
    pub(super) fn new(ranges: &[Value], asked: &Address) -> Self {
        let node = |node: &Value| {
            let [host, Value::Int(port), ..] = node.as_sequence()? else {
                return None;
            };
            let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
            let port = u16::try_from(*port).ok()?;
            beside(asked, &host.unwrap_or_default(), port)
        };
        let (mut owners, mut members) = (vec![None; SHARDS], Vec::new());
        for range in ranges {
            let Some([Value::Int(first), Value::Int(last), nodes @ ..]) = range.as_sequence()
            else {
                continue;
            };
            for (shard, owner) in owners.iter_mut().enumerate() {
                if (*first..=*last).contains(&slot_of(shard).into()) {
                    *owner = nodes.first().and_then(node);
                }
            }
            for member in nodes.iter().filter_map(node) {
                if !members.contains(&member) {
                    members.push(member);
                }
            }
        }
        Self { owners, members }
    }
}
