//! Many waiters and many abandoned locks. Memory and key lookups are asserted, because they repeat
//! exactly; times are only printed.

use std::time::{Duration, Instant};

use crate::support::{Client, Reply, Server, wait_until};

/// What the server's own tables may keep after they have emptied.
const SLACK: i64 = 64 << 10;

fn start(config: &str) -> Server {
    Server::with(&format!("latency-tracking no\nslowlog-max-len 0\n{config}"))
}

/// The cost of each of ten times as many is at most a fifth higher.
#[track_caller]
fn assert_linear(what: &str, tenth: i64, whole: i64) {
    assert!(0 < whole && whole <= 12 * tenth, "{what}: {tenth} for a tenth, {whole} for all");
}

/// Patient for as long as memory keeps falling.
fn wait_for_memory(server: &Server, at_rest: i64) {
    let mut used = server.memory();
    while used > at_rest + SLACK {
        let before = used;
        wait_until(&format!("{before} bytes fall toward {at_rest}"), || {
            std::thread::sleep(Duration::from_millis(20));
            used = server.memory();
            used < before
        });
    }
}

fn cpu_ms(client: &mut Client) -> f64 {
    let seconds = |field| client.info(field).unwrap().parse::<f64>().unwrap();
    ["used_cpu_user", "used_cpu_sys"].map(seconds).iter().sum::<f64>() * 1000.0
}

/// Each time that a waiter is looked at, its key is looked up once.
fn lookups(client: &mut Client) -> i64 {
    client.stat("keyspace_hits") + client.stat("keyspace_misses")
}

/// Parks these in order, lets `release` answer them all, and returns the bytes and lookups taken.
fn line(
    server: &Server,
    waiters: &mut [Client],
    what: &str,
    release: impl FnOnce(&mut Client, String, &mut [Client]),
) -> (i64, i64) {
    let mut client = server.client();
    let token = client.lock("CACHE.GETLOCK hot 1h");
    for waiter in &mut *waiters {
        // The server reads both at once, so the PONG means that the waiter is parked.
        waiter.connection.send_packed_command(b"PING\r\nCACHE.GETLOCK hot 1h WAIT 1h\r\n").unwrap();
        waiter.expect_reply("PONG");
    }
    assert_eq!(client.stat("cache_waiters"), waiters.len() as i64);
    let (bytes, looked, cpu) = (server.memory(), lookups(&mut client), cpu_ms(&mut client));

    release(&mut client, token, waiters);
    let (looked, cpu) = (lookups(&mut client) - looked, cpu_ms(&mut client) - cpu);
    println!("{} waiters {what}: {looked} lookups, {cpu:.0} ms of CPU", waiters.len());
    assert_eq!((client.stat("cache_waiters"), client.stat("blocked_clients")), (0, 0));
    client.call("DEL hot");
    (bytes, looked)
}

fn fill(client: &mut Client, token: String, waiters: &mut [Client]) {
    assert!(client.call(&format!("CACHE.SETJITTER hot v 1h TOKEN {token}")).int() > 0);
    waiters.iter_mut().for_each(|waiter| _ = waiter.expect_reply("[hit v nil]"));
}

fn hand_down(client: &mut Client, mut token: String, waiters: &mut [Client]) {
    for waiter in waiters {
        client.expect(&format!("CACHE.UNLOCK hot {token}"), "1");
        token = waiter.expect_reply("[miss nil <token>]")[2].text();
    }
}

#[test]
fn ten_thousand_waiters_cost_ten_times_a_thousand_and_leave_nothing() {
    let files = rlimit::increase_nofile_limit(12_000).unwrap();
    assert!(files >= 12_000, "this test needs 12,000 open files, and `ulimit -Hn` is {files}");
    // The server frees 50 spare clients at most every 100 ms, which it rounds down to whole ticks.
    // A socket file spares the machine 10,000 ports.
    let server = start("maxclients 11000\nhz 19\ndynamic-hz no\nunixsocket redis.sock");
    let url = format!("redis+unix://{}/redis.sock", server.dir().display());
    // Redis 8 grows its table of connections as needed, and for good.
    drop(Vec::from_iter((0..10_000).map(|_| Client::connect(&url).unwrap())));
    let at_rest = server.memory_at_rest();

    let mut waiters = vec![];
    let [tenth, whole] = [1_000, 10_000].map(|count| {
        waiters.resize_with(count, || Client::connect(&url).unwrap());
        let (bytes, filled) = line(&server, &mut waiters, "served by a fill", fill);
        let (_, handed) = line(&server, &mut waiters, "handed the lock in turn", hand_down);
        println!("{count} waiters: {} bytes each", (bytes - at_rest) / count as i64);
        (bytes - at_rest, filled, handed)
    });
    assert_linear("bytes", tenth.0, whole.0);
    assert_linear("lookups for a fill", tenth.1, whole.1);
    assert_linear("lookups for handing down", tenth.2, whole.2);
    drop(waiters);
    wait_for_memory(&server, at_rest);
}

/// Locks the keys of these thousands, and never reads the tokens.
fn abandon(client: &mut Client, thousands: std::ops::Range<i64>) {
    let granted = client.stat("cache_locks_granted") + (thousands.end - thousands.start) * 1000;
    for thousand in thousands {
        let keys: String = (0..1000).map(|n| format!(" row:{thousand:03}{n:03}")).collect();
        client.send("CLIENT REPLY SKIP");
        client.send(&format!("CACHE.MGETLOCK{keys}"));
    }
    assert_eq!(client.stat("cache_locks_granted"), granted);
}

fn abandoned_locks(gates: &str) {
    let config = format!("cache.gates {gates:?}\ncache.late-fill-ms 0\nactive-expire-effort 10");

    // These last an hour, so that all are there when memory is measured.
    let server = start(&format!("{config}\ncache.lock-ttl-ms 3600000"));
    let (at_rest, mut client) = (server.memory(), server.client());
    let cpu = cpu_ms(&mut client);
    let [tenth, whole] = [0..100, 100..1000].map(|thousands| {
        let count = thousands.end * 1000;
        abandon(&mut client, thousands);
        let (bytes, cpu) = (server.memory() - at_rest, cpu_ms(&mut client) - cpu);
        println!(
            "{count} locks, gates {gates:?}: {} bytes each, {cpu:.0} ms of CPU",
            bytes / count
        );
        bytes
    });
    assert_linear("bytes", tenth, whole);
    drop(server);

    // These run out, but their keys are kept until there are a million.
    let server = start(&format!("{config}\ncache.lock-ttl-ms 500"));
    let (at_rest, mut client) = (server.memory_at_rest(), server.client());
    client.expect("DEBUG SET-ACTIVE-EXPIRE 0", "OK");
    abandon(&mut client, 0..1000);
    client.expect("DBSIZE", "1000000");
    client.expect("DEBUG SET-ACTIVE-EXPIRE 1", "OK");
    let start = Instant::now();
    drop(client);
    wait_for_memory(&server, at_rest);
    println!("gates {gates:?}: reclaimed in {:.1?}", start.elapsed());

    let mut client = server.client();
    client.eventually("DBSIZE", "0");
    assert_eq!(client.stat("cache_locks_run_out"), 1_000_000);
    for gate in client.call("CACHE.GATES").items() {
        assert_eq!(
            [gate.field("in-flight"), gate.field("failed")],
            [0, 1_000_000].map(Reply::Int).each_ref()
        );
    }
}

#[test]
fn a_million_abandoned_locks_cost_ten_times_a_tenth_and_leave_nothing() {
    abandoned_locks("");
}

#[test]
fn a_million_abandoned_locks_behind_a_gate_do_likewise() {
    abandoned_locks("row:* concurrency=2000000");
}
