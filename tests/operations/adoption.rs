//! Old clients see no error while the module comes and goes, on a primary or a replica.

use std::fs;

use crate::support::instance::Instance;
use crate::support::{Client, Reply, Server, module_path, wait_until};

fn old_reader(c: &mut Client, round: u64) {
    let reply = c.call(&format!("GET k{}", round % 7));
    assert!(reply == Reply::Nil || reply.matches("row"), "{reply}");
}

fn old_application(c: &mut Client, round: u64) {
    old_reader(c, round);
    match round % 10 {
        0 => _ = c.expect(&format!("SETEX k{} 600 row", round % 7), "OK"),
        1..=3 => _ = c.call(&format!("DEL k{}", round % 7)).int(),
        _ => {}
    }
}

fn new_application(c: &mut Client, round: u64) {
    let key = round % 7;
    let answer = c.call(&format!("CACHE.LOGICALGET k{key} WAIT 1s"));
    assert!(answer[1] == Reply::Nil || answer[1].matches("row"), "{answer}");
    if answer[2] != Reply::Nil {
        c.all([&format!("CACHE.LOGICALSET k{key} row 600 TOKEN {}", answer[2])]);
    }
}

#[test]
fn old_clients_see_no_error_through_adoption_rollback_and_removal() {
    let mut primary = Server::without_module("appendonly yes");
    let mut replica = Server::without_module(&format!("replicaof 127.0.0.1 {}", primary.port));
    primary.sync(&replica);
    let old = [Instance::start(&primary, old_application), Instance::start(&replica, old_reader)];
    let step = |args: &[&str]| {
        for server in [&replica, &primary] {
            assert!(server.client().call_args(args).matches("OK"), "{args:?}");
            old.iter().for_each(Instance::keeps_working);
        }
    };
    step(&["MODULE", "LOAD", module_path().to_str().unwrap()]);
    step(&["CONFIG", "SET", "cache.plain-get", "yes"]);
    let new = Instance::start(&primary, new_application);
    let mut c = primary.client();
    wait_until("entries come and go", || c.stat("cache_fills_accepted") > 100);
    old.iter().chain([&new]).for_each(Instance::keeps_working);
    c.all([
        "CACHE.BFADD filter x",
        "CACHE.WBSET queue dirty 1",
        "CACHE.LOGICALSET cold row 1h",
        "CACHE.INVALIDATE k0 AGAIN 50ms",
    ]);

    new.stop();
    let sequence = c.call("CACHE.WBCLAIM queue 1 1m")[0][2].int();
    c.expect(&format!("CACHE.WBACK queue 1h dirty {sequence}"), "1");
    old.iter().for_each(Instance::keeps_working);

    for kind in ["cache-ent", "cache-blm", "cache-wbq"] {
        assert!(include_str!("../../docs/operations.md").contains(kind));
        let found = c.expect(&format!("SCAN 0 TYPE {kind} COUNT 1000"), "[0 *]");
        assert!(!found[1].items().is_empty(), "{kind}");
        c.pipeline(found[1].items().iter().map(|key| format!("UNLINK {key}")));
    }
    c.wait_for_stat("cache_repeats_pending", 0);
    primary.sync(&replica);
    step(&["CONFIG", "SET", "cache.plain-get", "no"]);
    old.into_iter().for_each(Instance::stop);
    primary.rewrite_aof();
    for server in [&mut primary, &mut replica] {
        assert!(
            !fs::read_to_string(server.dir().join("redis.conf")).unwrap().contains("loadmodule")
        );
        server.restart();
        server.client().expect("GET dirty", "1");
    }
}
