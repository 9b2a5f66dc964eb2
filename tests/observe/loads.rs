//! The loads in flight.

use crate::support::gates::gated;
use crate::support::scenes::let_pass;
use crate::support::{Server, wait_until};

#[test]
fn it_names_the_oldest_loads_with_their_holders_waiters_and_gates_and_no_token() {
    let (server, mut c) = gated("report:* concurrency=5");
    let mut holder = server.client();
    holder.all(["CLIENT SETNAME shop-3", "SELECT 2"]);
    let (id, token) = (holder.call("CLIENT ID"), holder.lock("CACHE.GETLOCK report:1 1h"));
    let_pass(&mut c, 5);
    let first = c.lock("CACHE.GETLOCK k 1h");
    let [mut next, _last] = [(); 2].map(|()| server.park("CACHE.GETLOCK k 1h WAIT 1h"));
    let report =
        format!("[key report:1 db 2 age-ms * client *id={id} name=shop-3 addr=127.0.0.1:*");
    let loads = c.expect(
        "CACHE.LOADS",
        &format!("[{report} waiters 0 gate report:*] [key k db 0 * waiters 2 gate nil]]"),
    );
    assert!(loads[0].field("age-ms").int() >= 5);
    for command in ["CACHE.LOADS", "CACHE.TOP", "CACHE.STATS", "CACHE.DOCTOR"] {
        assert!(!c.call(command).to_string().contains(&token[16..]), "{command}");
    }
    assert_eq!(c.call("CACHE.LOADS 1").items().len(), 1);

    // The query runs on when its key is deleted, and its token may come back from anywhere.
    holder.expect("DEL report:1", "1");
    drop(holder);
    c.eventually("CACHE.LOADS 1", "[[key report:1 * addr=gone* waiters 0 *]]");
    c.all([&format!("CACHE.UNLOCK report:1 {token}"), &format!("CACHE.UNLOCK k {first}")]);
    next.receive_lock();
    let id = next.call("CLIENT ID");
    c.expect("CACHE.LOADS", &format!("[[key k * client *id={id} name= * waiters 1 gate nil]]"));
}

#[test]
fn a_silent_load_is_listed_for_as_long_as_its_lock_or_its_gates_timeout() {
    let (_server, mut c) = gated("patient* timeout=1h");
    c.lock("CACHE.GETLOCK dead 1ms");
    c.lock("CACHE.GETLOCK patient 1ms");
    let_pass(&mut c, 5);
    let token = c.lock("CACHE.GETLOCK renewed 1ms");
    c.call(&format!("CACHE.RENEW renewed {token} 1h"));
    let_pass(&mut c, 5);
    let loads = c.expect("CACHE.LOADS", "[[key patient *] [key renewed *]]");
    assert_eq!(loads.items().len(), 2);
}

#[test]
fn a_flood_of_locks_with_long_names_takes_bounded_memory_and_gives_it_back() {
    let server = Server::with("cache.late-fill-ms 0");
    let (before, mut c) = (server.memory_at_rest(), server.client());
    c.lock("CACHE.GETLOCK oldest 1h");
    let_pass(&mut c, 2);
    let name = |n| format!("{}:{n}", "k".repeat(1000));
    let locks = c.pipeline((0..20_000).map(|n| format!("CACHE.GETLOCK {} 1h", name(n))));
    c.expect("FLUSHALL SYNC", "OK");
    c.expect("CACHE.LOADS 1", "[[key oldest *]]");
    wait_until("under 6 MB are in use", || server.memory() < before + 6_000_000);
    c.pipeline((0..20_000).map(|n| format!("CACHE.RENEW {} {} 1ms", name(n), locks[n][2])));
    drop(c);
    wait_until("only the busiest keys are kept", || server.memory() < before + 400_000);
}

#[test]
fn they_are_for_administrators_and_change_nothing() {
    let server = Server::with("user app on >pw ~* +@read +@write +@connection -@dangerous");
    let (replica, mut c, mut app) = (server.replica(), server.client(), server.client());
    app.expect("AUTH app pw", "OK");
    c.configure("maxmemory", "1");
    for command in ["CACHE.LOADS", "CACHE.TOP", "CACHE.STATS", "CACHE.DOCTOR"] {
        app.expect(command, "-NOPERM *");
        c.expect(&format!("COMMAND INFO {command}"), "*admin*");
        for server in [&server, &replica] {
            assert!(!server.client().call(command).matches("-*"), "{command}");
        }
    }
    assert_eq!(c.stat("rdb_changes_since_last_save"), 0);
}

#[test]
fn a_load_that_a_script_holds_is_listed_from_within_that_script() {
    let server = Server::start();
    let script = "redis.call('CACHE.GETLOCK', 'k', '1h') return redis.call('CACHE.LOADS')";
    let loads = server.client().call_args(["EVAL", script, "0"]);
    assert!(loads.matches("[[key k db 0 *"), "{loads}");
}
