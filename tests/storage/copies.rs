//! After random commands, every copy of the data agrees: replicas, AOFs and the RDB.

use std::collections::HashMap;
use std::fs;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::copies::from_aof;
use crate::support::scenes::let_pass;
use crate::support::{Client, Reply, Server, wait_until};

/// Every deadline is either over before the copies are compared, or an hour away.
const COMMANDS: &[&str] = &[
    "CACHE.GETLOCK <key> <time>",
    "CACHE.GETLOCK <key> <time> EARLY 2h",
    "CACHE.GETLOCK <key> <time> WAIT 1h",
    "CACHE.LOGICALGET <key> <time>",
    "CACHE.BLOOMGET <key> <filter> <item> <time>",
    "CACHE.MGETLOCK <key> <key>",
    "CACHE.SETJITTER <key> <item> <time> 50%",
    "CACHE.SETJITTER <key> <item> <time> TOKEN <token>",
    "CACHE.LOGICALSET <key> <item> <time> NX",
    "CACHE.LOGICALSET <key> <item> <time> STALE <time> TOKEN <token>",
    "CACHE.SETNULL <key> <time>",
    "CACHE.SETNULL <key> <time> TOKEN <token>",
    "CACHE.RENEW <key> <token> <time>",
    "CACHE.UNLOCK <key> <token>",
    "CACHE.UNLOCK <key> <token> FAILED <time>",
    "CACHE.UNLOCK <key> <token> PASS <time>",
    "CACHE.UNLOCK <key> <token> FAILED 0 PASS <time> DROP",
    "CACHE.INVALIDATE <key> OPEN <change> <time>",
    "CACHE.GETLOCK <key> <time> LAG <time>",
    "CACHE.SETJITTER <key> <item> never TOKEN <token> LAG <time>",
    "CACHE.LOGICALSET <key> <item> never CLOSE <change> WITHMARK",
    "CACHE.INVALIDATE <key> STALE <time> OPEN <change> <time> KEEP",
    "CACHE.INVALIDATE <key> CLOSE <change> KEEP WITHMARK",
    "CACHE.SETNULL <key> <time> CLOSE <change> TAGS 1 <tag>",
    "CACHE.INVALIDATETAG <tag> OPEN <change> <time>",
    "CACHE.INVALIDATETAG <tag> CLOSE <change> WITHMARK",
    "CACHE.INVALIDATE <key> STALE <time>",
    "CACHE.INVALIDATE <key> AGAIN <time>",
    "CACHE.INVALIDATE <key> STALE <time> AGAIN <time>",
    "CACHE.INVALIDATE <key> VERSION <item> HOLD <time>",
    "CACHE.SETJITTER <key> <item> <time> VERSION <item> TAGS 1 <tag>",
    "CACHE.INVALIDATETAG <tag> STALE <time>",
    "CACHE.LOGICALGET <key> 1h EARLY 2h",
    "CACHE.LOGICALSET <key> <item> <time> TOKEN <token> TAGS 2 <tag> <tag>",
    "CACHE.INVALIDATETAG <tag>",
    "CACHE.SETNULL <key> <time> TAGS 1 <tag>",
    "CACHE.SETJITTER <key> <item> <time> TOKEN <token> VERSION <item>",
    "CACHE.INVALIDATETAG <tag> AGAIN <time>",
    "RENAME <key> <key>",
    "CACHE.WBCLAIM <queue> 1 <time> WAIT 1h",
    "CACHE.WBINCRBY <queue> <key> <item>",
    "CACHE.WBSET <queue> <key> <item>",
    "CACHE.WBCLAIM <queue> 2 <time>",
    "CACHE.WBACK <queue> <time> <claim>",
    "CACHE.WBSET <queue> <key> <item>",
    "CACHE.WBCLAIM <queue> 1 1h",
    "CACHE.WBACK <queue> 1h <claim>",
    "CACHE.WBACK <queue> never <claim>",
    "CACHE.BFRESERVE <filter> 0.01 4",
    "CACHE.BFRESERVE <filter> 0.01 4 NONSCALING",
    "CACHE.BFGUARD <filter>",
    "CACHE.BFADD <filter> <item>",
    "CACHE.BFMADD <filter> <item> <item> <item>",
    "CACHE.BFINSERT <filter> CAPACITY 2 ITEMS <item> <item>",
    "CACHE.BFREBUILD <filter> BEGIN 0.001 4",
    "CACHE.BFREBUILD <filter> COMMIT <token>",
    "CACHE.BFREBUILD <filter> ABORT <token>",
    "SET <key> <item>",
    "DEL <any>",
    "PEXPIRE <any> <millis>",
    "PERSIST <any>",
    "RENAME <any> <any>",
    "COPY <any> <any> REPLACE",
    "MOVE <any> 1",
];
const KEYS: [&str; 3] = ["k0", "k1", "k2"];
const TAGS: [&str; 2] = ["t0", "t1"];
const FILTERS: [&str; 1] = ["filter"];
const QUEUES: [&str; 1] = ["queue"];
/// Rounds are short and have keys of their own, so that few differences are overwritten unseen.
const ROUNDS: usize = 3 * COMMANDS.len();
const STEPS: usize = 24;
/// A round favours this many neighbouring commands, so that sequences such as write, claim and
/// acknowledge come about.
const THEME: usize = 8;

struct Workload {
    rng: StdRng,
    round: usize,
    /// The latest token for each key, and the latest claim on each queue.
    granted: HashMap<String, String>,
}

impl Workload {
    fn line(&mut self) -> Vec<String> {
        let (rng, mut words) = (&mut self.rng, Vec::<String>::new());
        let reach = if rng.random_bool(0.8) { THEME } else { COMMANDS.len() };
        let command = COMMANDS[(self.round + rng.random_range(0..reach)) % COMMANDS.len()];
        for word in command.split(' ') {
            let mut name =
                |names: &[&str]| format!("{}:{}", self.round, names.choose(rng).unwrap());
            let granted = words.get(1).and_then(|key| self.granted.get(key));
            words.push(match word {
                "<key>" => name(&KEYS),
                "<tag>" => name(&TAGS),
                "<filter>" => name(&FILTERS),
                "<queue>" => name(&QUEUES),
                "<any>" => name(&[&KEYS[..], &FILTERS, &QUEUES].concat()),
                "<token>" | "<claim>" => granted.map_or("none 1", String::as_str).into(),
                "<time>" => ["1ms", "3ms", "1h", "1h"].choose(rng).unwrap().to_string(),
                "<change>" => ["a", "b"].choose(rng).unwrap().to_string(),
                "<millis>" => [1, 3_000_000].choose(rng).unwrap().to_string(),
                "<item>" => rng.random_range(0..100).to_string(),
                word => word.into(),
            });
        }
        words
    }

    fn run(&mut self, server: &Server, rounds: usize) {
        let (mut c, mut waiters) = (server.client(), vec![]);
        for _ in 0..rounds {
            self.round += 1;
            c.configure("cache.late-fill-ms", ["0", "3600000"][self.rng.random_range(0..2)]);
            for _ in 0..STEPS {
                let words = self.line();
                if words.contains(&"WAIT".into()) {
                    waiters.push(server.client());
                    waiters.last_mut().unwrap().send(&words.join(" "));
                    continue;
                }
                let reply = c.call(&words.join(" "));
                let granted = match &*words[0] {
                    "CACHE.WBCLAIM" if reply.matches("[[*") => {
                        format!("{} {}", reply[0][0], reply[0][2])
                    }
                    "CACHE.BFREBUILD" if reply.matches("<token>") => reply.text(),
                    _ if reply.matches("[* <token>]") => reply[2].text(),
                    _ => continue,
                };
                self.granted.insert(words[1].clone(), granted);
            }
            waiters.clear();
        }
        c.expect("SWAPDB 0 1", "OK");
        wait_until("the waiters have gone", || c.stat("connected_clients") == 1);
        show_renamed_entries_to_the_sweep(&mut c);
        // A short repeat can set a short deadline in its turn.
        for _ in 0..2 {
            let_pass(&mut c, 20);
            c.wait_for_stat("cache_tag_sweeps_pending", 0);
        }
    }
}

/// The sweep does not find a tagged key under a new name, but a server that loads the key does. Both
/// read the same, yet their digests differ. `COPY` is replicated as it is, and so hides no difference.
fn show_renamed_entries_to_the_sweep(c: &mut Client) {
    for db in [1, 0] {
        c.expect(&format!("SELECT {db}"), "OK");
        for key in c.call("SCAN 0 COUNT 100000 TYPE cache-ent")[1].items() {
            // It may expire meanwhile, so errors are of no account.
            let steps = ["MULTI", "RENAME @ aside", "COPY aside @", "DEL aside", "EXEC"];
            c.pipeline(steps.map(|step| step.replace('@', &key.text())));
        }
    }
}

/// The digest and each key's expiry, of which the digest only says whether there is one.
fn contents(server: &Server) -> Vec<String> {
    let (mut c, mut lines) = (server.client(), vec![]);
    for db in 0..2 {
        c.expect(&format!("SELECT {db}"), "OK");
        // The digest would count keys that have expired and not been collected yet.
        wait_until("expired keys are gone", || {
            c.call("KEYS *").items().len() as i64 == c.call("DBSIZE").int() || {
                c.call("SCAN 0 COUNT 10000");
                false
            }
        });
        let mut keys: Vec<_> = c.call("KEYS *").items().iter().map(Reply::text).collect();
        keys.sort();
        for key in keys {
            let asks = ["TYPE", "DEBUG DIGEST-VALUE", "PEXPIRETIME"];
            let facts = c.pipeline(asks.map(|ask| format!("{ask} {key}")));
            lines.push(format!("{db} {key} {}", Reply::Array(facts)));
        }
    }
    lines.push(c.call("DEBUG DIGEST").text());
    lines
}

/// A copy by way of an RDB. A start from it would count as a crash, which changes rounds and filters.
fn reloaded(server: &Server) -> Server {
    server.client().eventually("SAVE", "OK");
    let copy = Server::start();
    fs::copy(server.dir().join("dump.rdb"), copy.dir().join("dump.rdb")).unwrap();
    let_pass(&mut copy.client(), 5);
    copy.client().expect("DEBUG RELOAD NOSAVE", "OK");
    copy
}

fn every_copy_agrees(seed: u64, preamble: &str) {
    let config = format!(
        "appendonly yes\nappendfsync no\naof-use-rdb-preamble {preamble}\n\
         cache.lock-ttl-ms 3600000\ncache.version-hold-ms 3600000"
    );
    let primary = Server::with(&config);
    let replica = Server::with(&format!("{config}\nreplicaof 127.0.0.1 {}", primary.port));
    primary.sync(&replica);
    replica.rewrite_aof();
    let rng = StdRng::seed_from_u64(seed);
    let mut workload = Workload { rng, round: 0, granted: Default::default() };
    let rdb_has_repeats = primary.version() >= (7, 2);

    // Each copy is a name, how to make it, and whether its format holds repeats and open changes.
    let compare = |copies: &[(&str, &dyn Fn() -> Server, bool)]| {
        let (expected, pending) =
            (contents(&primary), primary.client().stat("cache_repeats_pending"));
        let open = primary.client().stat("cache_changes_open");
        assert!(expected.len() > ROUNDS && pending > 0 && open > 0, "the workload left too little");
        for counter in [
            "cache_fills_accepted",
            "cache_repeats_fired",
            "cache_tag_swept",
            "cache_wb_cleaned",
            "cache_changes_timed_out",
        ] {
            assert!(primary.client().stat(counter) > 0, "{counter}");
        }
        let check = |name: &str, copy: &Server, has_repeats: bool| {
            let found = contents(copy);
            let difference = expected.iter().zip(&found).find(|(ours, theirs)| ours != theirs);
            assert_eq!(difference, None, "{name}, seed {seed}");
            if has_repeats {
                copy.client().wait_for_stat("cache_repeats_pending", pending);
                copy.client().wait_for_stat("cache_changes_open", open);
            }
        };
        primary.sync(&replica);
        check("the replica", &replica, true);
        copies.iter().for_each(|(name, make, has_repeats)| check(name, &make(), *has_repeats));
    };

    workload.run(&primary, ROUNDS);
    compare(&[
        ("the AOF", &|| from_aof(&primary), true),
        ("the replica's AOF", &|| from_aof(&replica), true),
        ("the RDB", &|| reloaded(&primary), rdb_has_repeats),
        ("a new replica", &|| primary.replica(), true),
    ]);
    primary.rewrite_aof();
    let base_has_repeats = rdb_has_repeats && preamble == "yes";
    compare(&[("the rewritten AOF", &|| from_aof(&primary), base_has_repeats)]);
    // The same keys again, so that effects are replayed on top of the rewritten ones.
    workload.round = 0;
    primary.client().expect("SWAPDB 0 1", "OK");
    workload.run(&primary, ROUNDS);
    compare(&[("the rewritten AOF and its tail", &|| from_aof(&primary), base_has_repeats)]);
}

#[test]
fn every_copy_agrees_with_an_aof_preamble() {
    (0..2).for_each(|seed| every_copy_agrees(seed, "yes"));
}

#[test]
fn every_copy_agrees_without_an_aof_preamble() {
    (2..4).for_each(|seed| every_copy_agrees(seed, "no"));
}
