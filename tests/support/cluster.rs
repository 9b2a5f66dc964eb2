//! A real Redis Cluster, and the ways of moving a slot in it.

use super::{Client, Reply, Server, free_port, wait_until};

const SLOTS: usize = 16384;
/// Long enough that a loaded machine never looks like a failure.
const CALM_TIMEOUT: &str = "120000";
const QUICK_TIMEOUT: &str = "500";

pub struct Cluster {
    /// The primaries, then their replicas in the same order.
    pub nodes: Vec<Server>,
    shards: usize,
}

impl Cluster {
    /// Starts `shards` primaries with equal shares of the slots, and a replica of each.
    pub fn start(shards: usize, config: &str) -> Self {
        let bus_ports: Vec<_> = (0..2 * shards).map(|_| free_port()).collect();
        let node = |bus_port| {
            Server::with(&format!(
                "cluster-enabled yes\ncluster-port {bus_port}\ncluster-replica-no-failover yes\n\
                 cluster-allow-replica-migration no\ncluster-replica-validity-factor 0\n\
                 cluster-node-timeout {CALM_TIMEOUT}\n{config}"
            ))
        };
        let cluster = Self { nodes: bus_ports.iter().map(node).collect(), shards };
        for (index, node) in cluster.nodes.iter().enumerate() {
            let mut c = node.client();
            c.expect(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1), "OK");
            if index < shards {
                let (first, last) = (index * SLOTS / shards, (index + 1) * SLOTS / shards - 1);
                c.expect(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"), "OK");
            }
            for (other, bus_port) in cluster.nodes[..index].iter().zip(&bus_ports) {
                c.expect(&format!("CLUSTER MEET 127.0.0.1 {} {bus_port}", other.port), "OK");
            }
        }
        for shard in 0..shards {
            let replicate = format!("CLUSTER REPLICATE {}", id(cluster.primary(shard)));
            cluster.replica(shard).client().eventually(&replicate, "OK");
        }
        // Nodes gossip as often as their timeout demands.
        configure(&cluster.nodes, "cluster-node-timeout", QUICK_TIMEOUT);
        for node in &cluster.nodes {
            let mut c = node.client();
            wait_until("every node knows every role", || {
                let view = c.call("CLUSTER NODES").text();
                view.matches("slave").count() == shards && view.lines().count() == 2 * shards
            });
            c.eventually("CLUSTER INFO", "*cluster_state:ok*");
        }
        calm_down(&cluster.nodes);
        cluster.sync();
        cluster
    }

    pub fn primary(&self, shard: usize) -> &Server {
        &self.nodes[shard]
    }

    pub fn replica(&self, shard: usize) -> &Server {
        &self.nodes[self.shards + shard]
    }

    /// Waits until every replica has caught up.
    pub fn sync(&self) {
        (0..self.shards).for_each(|shard| self.primary(shard).sync(self.replica(shard)));
    }

    /// A client that routes by slot and follows redirections.
    pub fn client(&self) -> redis::cluster::ClusterConnection {
        let urls = self.nodes[..self.shards].iter().map(Server::url);
        redis::cluster::ClusterClient::new(urls).unwrap().get_connection().unwrap()
    }

    pub fn slot(&self, key: &str) -> i64 {
        self.nodes[0].client().call(&format!("CLUSTER KEYSLOT {key}")).int()
    }

    /// Hash tags, braces included, of different slots that `shard` was given at the start.
    pub fn tags<const N: usize>(&self, shard: usize) -> [String; N] {
        let mut tags = (0..)
            .map(|n| format!("{{{n}}}"))
            .filter(|tag| self.slot(tag) as usize * self.shards / SLOTS == shard);
        std::array::from_fn(|_| tags.next().unwrap())
    }

    /// Kills a primary and waits for the election. The dead node takes its replica's place.
    pub fn kill_primary(&mut self, shard: usize) {
        self.nodes[shard].kill();
        self.nodes.swap(shard, self.shards + shard);
        let dead = self.replica(shard).port;
        let living: Vec<_> = self.nodes.iter().filter(|node| node.port != dead).collect();
        let mut heir = self.primary(shard).client();
        heir.configure("cluster-replica-no-failover", "no");
        configure(living.iter().copied(), "cluster-node-timeout", QUICK_TIMEOUT);
        let port = i64::from(self.primary(shard).port);
        for node in &living {
            let mut c = node.client();
            wait_until("every node knows of the heir", || {
                c.call("CLUSTER SLOTS").items().iter().any(|range| range[2][1].int() == port)
            });
        }
        calm_down(living);
    }

    /// Opens a key-by-key migration, as `redis-cli --cluster reshard` does.
    pub fn begin_migration(&self, slot: i64, from: usize, to: usize) {
        let (source, target) = (self.primary(from), self.primary(to));
        target.client().expect(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(source)), "OK");
        source.client().expect(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(target)), "OK");
    }

    pub fn migrate_keys(&self, slot: i64, from: usize, to: usize) {
        let (mut source, port) = (self.primary(from).client(), self.primary(to).port);
        for key in source.call(&format!("CLUSTER GETKEYSINSLOT {slot} 1000")).items() {
            let reply = source.call(&format!("MIGRATE 127.0.0.1 {port} {key} 0 60000"));
            assert!(reply.matches("OK") || reply.matches("NOKEY"), "{reply}");
        }
    }

    pub fn finish_migration(&self, slot: i64, from: usize, to: usize) {
        let assign = format!("CLUSTER SETSLOT {slot} NODE {}", id(self.primary(to)));
        for shard in [to, from] {
            self.primary(shard).client().expect(&assign, "OK");
        }
        // A node that takes a slot before it has heard of the last owner's epoch can lose it again.
        let (owner, mut source) = (id(self.primary(to)).text(), self.primary(from).client());
        let mut target = self.primary(to).client();
        wait_until("the source knows the new owner's epoch", || {
            epoch_of(&owner, &mut source) == epoch_of(&owner, &mut target)
        });
    }

    pub fn migrates_atomically(&self) -> bool {
        let valkey = self.nodes[0].client().info("valkey_version");
        let major = valkey.and_then(|version| version.split('.').next()?.parse::<u32>().ok());
        major.map_or(self.nodes[0].version() >= (8, 4), |major| major >= 9)
    }

    /// Starts an atomic migration, which Redis pulls and Valkey pushes. Returns the server's reply.
    pub fn begin_atomic_migration(&self, slot: i64, from: usize, to: usize) -> Reply {
        let (mut source, target) = (self.primary(from).client(), self.primary(to));
        if target.is_valkey() {
            let node = id(target);
            source.call(&format!("CLUSTER MIGRATESLOTS SLOTSRANGE {slot} {slot} NODE {node}"))
        } else {
            target.client().call(&format!("CLUSTER MIGRATION IMPORT {slot} {slot}"))
        }
    }
}

/// Runs a line on a cluster client.
#[track_caller]
pub fn routed(client: &mut redis::cluster::ClusterConnection, line: &str) -> Reply {
    let mut command = redis::Cmd::new();
    line.split_whitespace().for_each(|word| _ = command.arg(word));
    command.query::<redis::Value>(client).unwrap_or_else(|error| panic!("{line}: {error}")).into()
}

fn id(node: &Server) -> Reply {
    node.client().call("CLUSTER MYID")
}

fn epoch_of(id: &str, observer: &mut Client) -> Option<String> {
    let view = observer.call("CLUSTER NODES").text();
    view.lines().find(|line| line.starts_with(id))?.split(' ').nth(6).map(String::from)
}

fn configure<'a>(nodes: impl IntoIterator<Item = &'a Server>, name: &str, value: &str) {
    nodes.into_iter().for_each(|node| node.client().configure(name, value));
}

/// Goes back to the long timeout, once the short one has left no node under suspicion.
fn calm_down<'a>(nodes: impl IntoIterator<Item = &'a Server>) {
    let mut clients: Vec<Client> = nodes.into_iter().map(Server::client).collect();
    loop {
        clients.iter_mut().for_each(|c| c.configure("cluster-node-timeout", QUICK_TIMEOUT));
        let healthy = |c: &mut Client| {
            c.call("CLUSTER INFO").matches("*cluster_state:ok*cluster_slots_ok:16384*")
        };
        wait_until("the cluster is healthy", || clients.iter_mut().all(healthy));
        clients.iter_mut().for_each(|c| c.configure("cluster-node-timeout", CALM_TIMEOUT));
        if clients.iter_mut().all(healthy) {
            return;
        }
    }
}
