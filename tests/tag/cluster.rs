//! One call for a whole cluster, and its refusal when a primary cannot confirm.

use super::wait_for_the_sweep;
use crate::support::cluster::{Cluster, routed};
use crate::support::scenes::{assert_in_step, let_pass};
use crate::support::{Client, Server, wait_until};

const HIT: &str = "[hit v nil]";
const MISS: &str = "[miss nil nil]";

/// Three primaries with a key each. The tag's name belongs to the first.
struct Pages {
    cluster: Cluster,
    keys: [String; 3],
    tag: String,
}

impl Pages {
    fn start() -> Self {
        let cluster = Cluster::start(3, "");
        let keys = [0, 1, 2].map(|shard| format!("{}page", cluster.tags::<1>(shard)[0]));
        let [_, tag] = cluster.tags(0);
        let pages = Self { cluster, keys, tag };
        pages.fill();
        pages
    }

    fn client(&self, shard: usize) -> Client {
        self.cluster.primary(shard).client()
    }

    fn fill(&self) {
        for (shard, key) in self.keys.iter().enumerate() {
            self.client(shard).all([&format!("CACHE.SETJITTER {key} v 1h TAGS 1 {}", self.tag)]);
        }
    }

    fn invalidate(&self) -> String {
        format!("CACHE.INVALIDATETAG {}", self.tag)
    }

    #[track_caller]
    fn expect_everywhere(&self, answer: &str) {
        for (shard, key) in self.keys.iter().enumerate() {
            self.client(shard).expect(&format!("CACHE.GET {key}"), answer);
        }
    }

    fn wait_for_misses(&self) {
        for (shard, key) in self.keys.iter().enumerate() {
            self.client(shard).eventually(&format!("CACHE.GET {key}"), MISS);
        }
    }

    /// Repeats the invalidation as a client would: a loaded machine can look like a silent node.
    #[track_caller]
    fn invalidate_until_confirmed(&self, options: &str) {
        self.client(0).eventually(&format!("{} {options}", self.invalidate()), "OK");
    }
}

#[test]
fn one_call_invalidates_and_fences_on_every_primary_and_reaches_their_replicas() {
    let pages = Pages::start();
    let (cluster, tag) = (&pages.cluster, &pages.tag);
    let mut client = cluster.client();
    let loading = format!("{}:loading", pages.keys[2]);
    let token = pages.client(2).lock(&format!("CACHE.GETLOCK {loading} 1h"));
    pages.client(1).expect(&pages.invalidate(), "-MOVED *");
    pages.expect_everywhere(HIT);

    assert!(routed(&mut client, &format!("{} STALE 1h", pages.invalidate())).matches("OK"));
    pages.expect_everywhere("[stale v nil]");
    pages.invalidate_until_confirmed("");
    pages.expect_everywhere(MISS);
    let fill = format!("CACHE.SETJITTER {loading} v 1h TOKEN {token} TAGS 1 {tag}");
    pages.client(2).expect(&fill, "nil");
    for shard in 0..3 {
        wait_for_the_sweep(&mut pages.client(shard));
        assert_in_step(cluster.primary(shard), cluster.replica(shard));
        cluster.replica(shard).client().expect("DBSIZE", "0");
    }

    pages.fill();
    pages.invalidate_until_confirmed("AGAIN 1h");
    for node in &cluster.nodes {
        crate::support::wait_until("the node has the repeat", || {
            node.client().stat("cache_repeats_pending") > 0
        });
    }
    pages.invalidate_until_confirmed("AGAIN 500ms");
    (0..3).for_each(|shard| pages.client(shard).wait_for_stat("cache_repeats_fired", 1));
}

#[test]
fn in_a_transaction_or_a_script_it_invalidates_but_does_not_reply_ok() {
    let pages = Pages::start();
    let mut c = pages.client(0);
    c.all(["MULTI", &pages.invalidate()]);
    c.expect("EXEC", "[-ERR *MULTI*]");
    c.expect(&format!("CACHE.GET {}", pages.keys[0]), MISS);
    pages.wait_for_misses();

    pages.fill();
    let script = "return redis.call('CACHE.INVALIDATETAG', KEYS[1])";
    let reply = c.call_args(["EVAL", script, "1", &pages.tag]);
    assert!(reply.matches("-ERR *script*"), "{reply}");
    pages.wait_for_misses();
}

#[test]
fn with_a_primary_paused_or_stopped_it_never_replies_ok() {
    let pages = Pages::start();
    let mut c = pages.client(0);
    pages.client(2).expect("CLIENT PAUSE 600000 WRITE", "OK");
    c.expect(&pages.invalidate(), "-TRYAGAIN *");
    pages.client(2).expect("CLIENT UNPAUSE", "OK");
    pages.invalidate_until_confirmed("");
    pages.expect_everywhere(MISS);

    pages.fill();
    pages.cluster.primary(2).signal("STOP");
    // After a timeout, the next call would not wait at all.
    let unblock = format!("CLIENT UNBLOCK {}", c.call("CLIENT ID"));
    let invalidations = c.stat("cache_tag_invalidations");
    c.send(&pages.invalidate());
    pages.client(0).wait_for_stat("cache_tag_invalidations", invalidations + 1);
    pages.client(0).call(&unblock);
    c.expect_reply("-TRYAGAIN *");
    // What the stopped node confirms on waking says nothing about a later call.
    pages.cluster.primary(1).signal("STOP");
    c.send(&pages.invalidate());
    pages.cluster.primary(2).signal("CONT");
    c.expect_reply("-TRYAGAIN *");
    pages.cluster.primary(1).signal("CONT");
    pages.invalidate_until_confirmed("");
    pages.expect_everywhere(MISS);
    for shard in 0..3 {
        wait_for_the_sweep(&mut pages.client(shard));
        assert_in_step(pages.cluster.primary(shard), pages.cluster.replica(shard));
    }
}

#[test]
fn with_a_primary_down_it_never_replies_ok_until_the_replica_has_taken_over() {
    let mut pages = Pages::start();
    pages.cluster.sync();
    pages.cluster.nodes[2].kill();
    pages.client(0).expect(&pages.invalidate(), "-TRYAGAIN *");
    pages.cluster.kill_primary(2);
    pages.invalidate_until_confirmed("");
    pages.expect_everywhere(MISS);
}

#[test]
fn with_a_primary_that_has_lost_its_address_it_never_replies_ok_until_the_replica_has_taken_over() {
    let mut pages = Pages::start();
    pages.cluster.sync();
    // Valkey counts such a node as failed, and would refuse every command.
    (0..2).for_each(|shard| pages.client(shard).configure("cluster-require-full-coverage", "no"));
    let id = pages.client(2).call("CLUSTER MYID");
    let mut heir = pages.cluster.replica(2).client();
    // A node that comes back without its files answers at the old address under a new id.
    let lost = &mut pages.cluster.nodes[2];
    lost.kill();
    std::fs::remove_file(lost.dir().join("nodes.conf")).unwrap();
    lost.launch();
    for shard in [0, 1] {
        pages.client(shard).eventually("CLUSTER NODES", "*noaddr*");
    }
    for _ in 0..2 {
        pages.client(0).expect(&pages.invalidate(), &format!("-TRYAGAIN *{id} cannot be reached"));
    }
    pages.client(1).eventually(&format!("CACHE.GET {}", pages.keys[1]), MISS);

    heir.expect("CLUSTER FAILOVER TAKEOVER", "OK");
    pages.invalidate_until_confirmed("");
    heir.expect(&format!("CACHE.GET {}", pages.keys[2]), MISS);
}

#[test]
fn a_caller_may_leave_or_be_unblocked_while_it_waits() {
    let pages = Pages::start();
    let mut c = pages.client(0);
    pages.cluster.primary(2).signal("STOP");
    let [leaving, mut unblocked, mut killed] = [(); 3].map(|()| pages.client(0));
    let ids = [&mut unblocked, &mut killed].map(|caller| caller.call("CLIENT ID"));
    let mut callers = [leaving, unblocked, killed];
    callers.iter_mut().for_each(|caller| caller.send(&pages.invalidate()));
    c.wait_for_stat("cache_tag_invalidations", 3);
    let [leaving, mut unblocked, _killed] = callers;
    drop(leaving);
    c.all([&format!("CLIENT UNBLOCK {}", ids[0]), &format!("CLIENT KILL ID {}", ids[1])]);
    unblocked.expect_reply("-TRYAGAIN *");

    pages.cluster.primary(2).signal("CONT");
    pages.wait_for_misses();
    // Neither the late confirmations nor the deadlines bring a second reply.
    let_pass(&mut c, 2100);
    unblocked.expect("PING", "PONG");
    assert_eq!(c.stat("blocked_clients"), 0);
}

#[test]
fn a_cluster_of_one_primary_needs_no_wait() {
    let port = crate::support::free_port();
    let server = Server::with(&format!("cluster-enabled yes\ncluster-port {port}"));
    let mut c = server.client();
    c.expect("CLUSTER ADDSLOTSRANGE 0 16383", "OK");
    c.eventually("CACHE.SETJITTER k v 1h 0 TAGS 1 t", "3600000");
    c.all(["MULTI", "CACHE.INVALIDATETAG t"]);
    c.expect("EXEC", "[OK]");
    c.expect("CACHE.GET k", MISS);
}

#[test]
fn it_waits_for_a_primary_that_is_paused_for_a_moment() {
    let pages = Pages::start();
    wait_until("a call outlasts the pause", || {
        pages.invalidate_until_confirmed("");
        pages.fill();
        pages.client(2).expect("CLIENT PAUSE 500 WRITE", "OK");
        pages.client(0).call(&pages.invalidate()).matches("OK")
    });
    pages.expect_everywhere(MISS);
}

#[test]
fn only_the_first_caller_waits_for_a_silent_primary() {
    let pages = Pages::start();
    let (mut c, mut watcher) = (pages.client(0), pages.client(0));
    pages.cluster.primary(2).signal("STOP");
    c.expect(&pages.invalidate(), "-TRYAGAIN *");
    c.send(&pages.invalidate());
    watcher.wait_for_stat("cache_tag_invalidations", 2);
    assert_eq!(watcher.stat("blocked_clients"), 0);
    c.expect_reply("-TRYAGAIN *");
    pages.cluster.primary(2).signal("CONT");
    pages.invalidate_until_confirmed("");
}

#[test]
fn it_replies_ok_while_nodes_disagree_about_a_demoted_primary() {
    /// On Redis 7, two nodes that both drop these packets never learn each other's new roles.
    const PING: u8 = 0;
    for deaf in [0, 1] {
        let pages = Pages::start();
        let (cluster, key) = (&pages.cluster, &pages.keys[2]);
        let (mut demoted, mut promoted) = (pages.client(2), cluster.replica(2).client());
        let [old, new] = [&mut demoted, &mut promoted].map(|it| it.call("CLUSTER MYID").text());
        let knows = |shard: usize, id: &str, role: &str| {
            let nodes = pages.client(shard).call("CLUSTER NODES").text();
            nodes.lines().any(|line| line.starts_with(id) && line.contains(role))
        };
        cluster.sync();
        for shard in [deaf, 2] {
            pages.client(shard).expect(&format!("DEBUG DROP-CLUSTER-PACKET-FILTER {PING}"), "OK");
        }
        promoted.expect("CLUSTER FAILOVER", "OK");
        wait_until("all know of the promotion", || (0..3).all(|it| knows(it, &new, " master")));
        wait_until("one knows of the demotion", || knows(1 - deaf, &old, " slave"));

        promoted.expect(&format!("CACHE.GET {key}"), HIT);
        pages.client(0).eventually(&format!("{} WITHMARK", pages.invalidate()), "[OK *]");
        promoted.expect(&format!("CACHE.GET {key}"), MISS);
    }
}

#[test]
fn a_node_that_has_missed_a_failover_does_not_reply_ok() {
    /// The type of the bus's packets that carry news of a promotion.
    const PONG: u8 = 1;
    let pages = Pages::start();
    let (mut sender, mut promoted) = (pages.client(0), pages.cluster.replica(2).client());
    pages.cluster.primary(2).sync(pages.cluster.replica(2));
    for deaf in [&mut sender, &mut pages.client(2)] {
        deaf.expect(&format!("DEBUG DROP-CLUSTER-PACKET-FILTER {PONG}"), "OK");
    }
    promoted.expect("CLUSTER FAILOVER TAKEOVER", "OK");
    let id = promoted.call("CLUSTER MYID");
    wait_until("the second primary has heard of it", || {
        let nodes = pages.client(1).call("CLUSTER NODES").text();
        nodes.lines().any(|line| line.starts_with(&id.text()) && line.contains(" master"))
    });
    // The news may reach the sender by another kind of packet, and then it is right to reply OK.
    let reply = sender.call(&pages.invalidate());
    let is_fresh = promoted.call(&format!("CACHE.GET {}", pages.keys[2])).matches(HIT);
    assert!(reply.matches("-TRYAGAIN *") || reply.matches("OK") && !is_fresh, "{reply}");
}
