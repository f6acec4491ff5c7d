//! A Cluster of three primaries.

use std::time::Duration;

use futures_util::future::join_all;
use ringlimit::redis::{RedisLimiter, RedisStore, check_all};

use crate::server::{Server, wait_until};
use crate::support::{
    BUCKET, FIXED, LOG, PATIENT, admitted, calls, connect, eventually, lasting, promptly,
    recovered, stored_keys,
};

struct Cluster {
    nodes: Vec<Server>,
}

impl Cluster {
    fn start(spare: usize) -> Self {
        Self {
            nodes: Server::start_cluster(spare),
        }
    }

    fn id(&self, node: usize) -> String {
        self.nodes[node].query(&["CLUSTER", "MYID"])
    }

    fn set_slot(&self, node: usize, slot: &str, state: &str, other: usize) {
        self.nodes[node].run(&["CLUSTER", "SETSLOT", slot, state, &self.id(other)]);
    }

    fn migrate(&self, from: usize, to: usize, key: &str) {
        let port = self.nodes[to].port().to_string();
        self.nodes[from].run(&["MIGRATE", "127.0.0.1", &port, key, "0", "20000"]);
    }

    /// The users whose keys a node holds, each with that key.
    fn users_on(&self, node: usize) -> Vec<(u32, String)> {
        let user = |key: String| (key.rsplit(':').next().unwrap().parse().unwrap(), key);
        stored_keys(&self.nodes[node])
            .into_iter()
            .map(user)
            .collect()
    }
}

/// Integers, which a key's name shows.
fn users(count: u32) -> Vec<u32> {
    (0..count).collect()
}

/// One request for each user at once. All must pass on the server and leave `remaining`.
async fn all_pass(limiter: &RedisLimiter, users: &[u32], remaining: u32) {
    for decision in join_all(users.iter().map(|user| limiter.check(user))).await {
        assert!(
            decision.is_allowed() && !decision.is_degraded(),
            "{decision:?}"
        );
        assert_eq!(decision.remaining(), remaining);
    }
}

#[tokio::test]
async fn keys_spread_over_the_primaries_and_stay_exact() {
    let cluster = Cluster::start(0);
    let (store, users) = (connect(&cluster.nodes[1]).await, users(900));
    let limiter = store.limiter("api", lasting(LOG, 3)).unwrap();
    cluster.nodes[1].run(&["CONFIG", "RESETSTAT"]);
    all_pass(&limiter, &users, 2).await;
    for node in &cluster.nodes {
        assert!((240..360).contains(&stored_keys(node).len()));
        assert_eq!(node.info("errorstat_MOVED"), "", "the layout was known");
        assert!(calls(node, "evalsha") < 240, "calls share runs");
        node.run(&["SCRIPT", "FLUSH"]);
    }
    all_pass(&limiter, &users, 1).await;

    let fixed = store.limiter("{other}", lasting(FIXED, 5)).unwrap();
    let bucket = store.limiter("third", lasting(BUCKET, 5)).unwrap();
    let charges = [(&fixed, 1), (&limiter, 1), (&bucket, 2)];
    for (user, is_allowed) in users[..20].iter().flat_map(|u| [(u, true), (u, false)]) {
        let group = check_all(user, &charges).await.unwrap();
        let remaining: Vec<_> = group.decisions().iter().map(|d| d.remaining()).collect();
        assert_eq!((group.is_allowed(), remaining), (is_allowed, vec![4, 0, 3]));
    }
}

#[tokio::test]
async fn a_user_who_may_not_read_the_layout_learns_it_from_redirections() {
    let cluster = Cluster::start(0);
    for node in &cluster.nodes {
        node.run(&[
            "ACL", "SETUSER", "gateway", "on", ">secret", "~*", "+@all", "-cluster",
        ]);
    }
    let url = cluster.nodes[0].url().replace("//", "//gateway:secret@");
    let builder = RedisStore::builder(&url).timeout(PATIENT);
    let stores = [builder.clone().connect_lazy(), builder.connect().await];
    let [lazy, eager] = stores.map(|store| store.unwrap().limiter("api", lasting(LOG, 3)).unwrap());
    all_pass(&lazy, &users(300), 2).await;
    assert_ne!(cluster.nodes[0].info("errorstat_CROSSSLOT"), "");

    cluster.nodes[0].run(&["CONFIG", "RESETSTAT"]);
    all_pass(&lazy, &users(300), 1).await;
    all_pass(&eager, &users(300), 0).await;
    assert_eq!(cluster.nodes[0].info("errorstat_MOVED"), "");
}

#[tokio::test]
async fn resharding_keeps_every_count_exact() {
    let cluster = Cluster::start(0);
    let store = connect(&cluster.nodes[0]).await;
    let limiter = store.limiter("api", lasting(LOG, 10)).unwrap();
    all_pass(&limiter, &users(600), 9).await;

    let held = cluster.users_on(0);
    let slot_of = |key: &str| cluster.nodes[0].query::<u16>(&["CLUSTER", "KEYSLOT", key]);
    let slot = slot_of(&held[0].1);
    let (users, keys): (Vec<_>, Vec<_>) =
        held.into_iter().filter(|h| slot_of(&h.1) == slot).unzip();
    assert!(keys.len() >= 4);

    let slot = slot.to_string();
    cluster.set_slot(1, &slot, "IMPORTING", 0);
    cluster.set_slot(0, &slot, "MIGRATING", 1);
    all_pass(&limiter, &users, 8).await;

    let (early, late) = keys.split_at(keys.len() / 2);
    early.iter().for_each(|key| cluster.migrate(0, 1, key));
    cluster.nodes[1].run(&["SCRIPT", "FLUSH"]);
    all_pass(&limiter, &users, 7).await;
    let new_keys = store.limiter("new", lasting(FIXED, 10)).unwrap();
    all_pass(&new_keys, &users, 9).await;

    // A group whose keys lie on both sides has to wait for the migration.
    let hasty = RedisStore::builder(&cluster.nodes[0].url()).timeout(Duration::from_millis(300));
    let hasty = hasty.connect().await.unwrap();
    let [old, new] =
        [("api", LOG), ("new", FIXED)].map(|(n, s)| hasty.limiter(n, lasting(s, 10)).unwrap());
    let split_user = users.last().unwrap();
    let group = promptly(check_all(split_user, &[(&old, 1), (&new, 1)]))
        .await
        .unwrap();
    assert!(group.is_allowed() && group.decisions()[0].is_degraded());
    // It would write that request back.
    drop(group);
    drop((hasty, old, new));

    let charges = [(&limiter, 0), (&new_keys, 1)];
    let refusals = || cluster.nodes[0].info("errorstat_TRYAGAIN");
    let before = refusals();
    let (group, ()) = tokio::join!(check_all(split_user, &charges), async {
        eventually("the group is told to try again", async || {
            refusals() != before
        })
        .await;
        late.iter().for_each(|key| cluster.migrate(0, 1, key));
        for node in [1, 0, 2] {
            cluster.set_slot(node, &slot, "NODE", 1);
        }
    });
    let decision = group.unwrap().decisions()[1];
    assert_eq!((decision.is_degraded(), decision.remaining()), (false, 8));
    all_pass(&limiter, &users, 6).await;

    for error in ["ASK", "TRYAGAIN", "MOVED"] {
        assert_ne!(
            cluster.nodes[0].info(&format!("errorstat_{error}")),
            "",
            "{error}"
        );
    }
}

#[tokio::test]
async fn the_loss_of_a_primary_degrades_its_keys_until_its_replica_takes_over() {
    let mut cluster = Cluster::start(1);
    cluster.nodes[3].run(&["CLUSTER", "REPLICATE", &cluster.id(0)]);
    for node in &cluster.nodes {
        node.run(&["CONFIG", "SET", "cluster-require-full-coverage", "no"]);
    }
    let builder = RedisStore::builder(&cluster.nodes[0].url()).timeout(PATIENT);
    let store = builder.clone().connect().await.unwrap();
    let limiter = store.limiter("api", lasting(LOG, 5)).unwrap();
    all_pass(&limiter, &users(30), 4).await;
    wait_until("the replica has every key", || {
        stored_keys(&cluster.nodes[3]) == stored_keys(&cluster.nodes[0])
    });
    let [lost, kept] = [0, 1].map(|node| cluster.users_on(node));

    cluster.nodes[0].kill();
    assert!(promptly(limiter.check(lost[0].0)).await.is_degraded());
    assert_eq!(promptly(admitted(&limiter, lost[0].0, 10)).await, 3);
    all_pass(&limiter, &[kept[0].0], 3).await;

    // A process that starts now finds the Cluster through another seed, but cannot prove it.
    let builder = builder.seed(&cluster.nodes[2].url());
    let error = builder.clone().connect().await.unwrap_err().to_string();
    let names_the_primary = error.contains(&cluster.nodes[0].port().to_string());
    assert!(names_the_primary && error.contains("refused"), "{error}");
    let latecomer = builder.connect_lazy().unwrap();
    let latecomer = latecomer.limiter("api", lasting(LOG, 5)).unwrap();

    cluster.nodes[3].run(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    for limiter in [&latecomer, &limiter] {
        assert_eq!(recovered(limiter, lost[1].0).await.remaining(), 4);
    }
}

#[tokio::test]
async fn a_limit_with_a_lockout_stays_exact_while_its_slot_migrates() {
    let cluster = Cluster::start(0);
    let policy = lasting(LOG, 2)
        .with_lockout(Duration::from_secs(900))
        .unwrap();
    let limiter = connect(&cluster.nodes[0])
        .await
        .limiter("login", policy.clone())
        .unwrap();
    all_pass(&limiter, &users(300), 1).await;
    let held = cluster.users_on(0);
    let slot_of = |key: &str| cluster.nodes[0].query::<u16>(&["CLUSTER", "KEYSLOT", key]);
    let slot = slot_of(&held[0].1);
    let (users, keys): (Vec<_>, Vec<_>) = held
        .into_iter()
        .filter(|(_, key)| slot_of(key) == slot)
        .unzip();
    // One user has only what version 1 stored: one unit, at a time that is far ahead.
    cluster.nodes[0].run(&["DEL", &keys[0]]);
    let old_name = keys[0]
        .replace(":v2:", ":v1:")
        .replace("}:login", "}:log:login");
    let (window, time) = (1_000_000_000_000_u64, 1_u64 << 42);
    let fields = [
        (window * 64 + 5 * 8 + 1, 6),
        (time, 6),
        (0, 4),
        (0, 4),
        (time, 5),
        (1, 1),
    ];
    let value = Vec::from_iter(
        fields
            .iter()
            .flat_map(|(field, width)| field.to_le_bytes()[..*width].to_vec()),
    );
    redis::cmd("SET")
        .arg((&old_name, value))
        .exec(&mut redis::Client::open(cluster.nodes[0].url()).unwrap())
        .unwrap();

    cluster.set_slot(1, &slot.to_string(), "IMPORTING", 0);
    cluster.set_slot(0, &slot.to_string(), "MIGRATING", 1);
    cluster.migrate(0, 1, &keys[1]);
    // A process that has met none of them sends their old names too.
    let newcomer = connect(&cluster.nodes[0])
        .await
        .limiter("login", policy)
        .unwrap();
    all_pass(&newcomer, &users, 0).await;
    for decision in join_all(users.iter().map(|user| limiter.check(user))).await {
        assert!(
            decision.is_lockout() && !decision.is_degraded(),
            "{decision:?}"
        );
    }
}
