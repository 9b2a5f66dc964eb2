//! Patterns with `{*}`, and how `queue`, `timeout` and `enforce` are written and shown.

use crate::support::Client;
use crate::support::gates::{assert_gate, gated};

/// The pattern of the gate, among new ones with these patterns, that admits a load of `key`.
fn gate_of(c: &mut Client, patterns: &[&str], key: &str) -> Option<String> {
    c.configure("cache.gates", "");
    c.configure("cache.gates", &patterns.join(";"));
    c.expect("FLUSHALL", "OK");
    c.lock(&format!("CACHE.GETLOCK {key}"));
    let gates = c.call("CACHE.GATES");
    let gate = gates.items().iter().find(|gate| gate.field("granted").int() == 1)?;
    Some(gate.field("pattern").text())
}

#[test]
fn one_gate_covers_a_prefix_under_every_hash_tag() {
    let (_server, mut c) = gated("{*}user:* concurrency=1");
    c.lock("CACHE.GETLOCK {u17}user:42 1h");
    c.expect("CACHE.GETLOCK {u18}user:43", "[shed nil nil]");

    // A gate without the tag is another gate, and the first keeps its state beside it.
    c.configure("cache.gates", "user:* concurrency=1; {*}user:* concurrency=1");
    c.expect("CACHE.GETLOCK {u18}user:43", "[shed nil nil]");
    c.lock("CACHE.GETLOCK user:43");
}

#[test]
fn the_wildcard_stands_for_a_leading_hash_tag_as_redis_reads_it() {
    let (_server, mut c) = gated("");
    for (key, covered) in [
        ("{u17}user:42", true),
        ("{u}user:", true),
        ("{*}user:42", true),
        ("{{u}user:42", true),
        ("user:42", false),
        ("{}user:42", false),
        ("{}{u}user:42", false),
        ("x{u17}user:42", false),
        ("{u17}:user:42", false),
        ("{a}b}user:42", false),
        ("{user:42", false),
        ("{u17}user", false),
    ] {
        assert_eq!(gate_of(&mut c, &["{*}user:*"], key).is_some(), covered, "{key}");
    }
    assert_eq!(gate_of(&mut c, &["user:*"], "{u17}user:42"), None);
}

#[test]
fn the_longest_match_on_the_key_wins_and_a_literal_wins_a_tie() {
    let (_server, mut c) = gated("");
    for (winner, loser) in [
        ("{tenant-17}user:*", "{*}user:*"),
        ("{tenant-17}*", "{*}*"),
        ("{tenant-17}user:4*", "{*}user:*"),
        ("{*}user:*", "{tenant-17}user*"),
        ("{*}u*", "{tenant-17}*"),
        ("{*}*", "{tenant-*"),
        ("{*}user:*", "{*}u*"),
        ("{*}*", "*"),
    ] {
        for patterns in [[winner, loser], [loser, winner]] {
            let gate = gate_of(&mut c, &patterns, "{tenant-17}user:42");
            assert_eq!(gate.as_deref(), Some(winner), "{patterns:?}");
        }
    }
}

#[test]
fn queue_timeout_and_enforce_are_off_unless_given_and_survive_config_rewrite() {
    let (mut server, mut c) = gated("* concurrency=1");
    c.expect("CACHE.GATES", "[[* failed 0 *]]");
    c.configure("cache.gates", "* timeout=1s");
    assert_gate(&mut c, "queue nil, timeout 1000, enforce yes, queued 0, would-shed 0");
    c.configure("cache.gates", "{*}user:* concurrency=1 Queue=100 timeout=10s ENFORCE=No");
    c.expect("CONFIG REWRITE", "OK");
    server.restart();
    server.resp3_client().expect(
        "CACHE.GATES",
        "[{pattern {*}user:*, *, failed 0, queue 100, timeout 10000, enforce no, queued 0, \
         would-shed 0}]",
    );
}

#[test]
fn a_mistake_is_refused_with_the_word_at_fault_and_the_old_gates_stay() {
    let (_server, mut c) = gated("{*}user:* concurrency=1 queue=5");
    let before = c.call("CACHE.GATES");
    for (setting, word) in [
        ("a{*}b*", "a{*}b*"),
        ("{*}{*}*", "{*}{*}*"),
        ("{u*}user:*", "{u*}user:*"),
        ("{*}user:", "{*}user:"),
        ("{*}a*; {*}a*", "{*}a*"),
        ("* concurrency=1 queue=many", "many"),
        ("* concurrency=1 queue=-1", "-1"),
        ("* concurrency=1 queue=1 queue=2", "queue"),
        ("* timeout=5000", "5000"),
        ("* timeout=2h", "2h"),
        ("* enforce=maybe", "maybe"),
        ("* enforce", "enforce"),
    ] {
        let reply = c.call_args(["CONFIG", "SET", "cache.gates", setting]).to_string();
        assert!(reply.starts_with("-ERR") && reply.contains(&format!("'{word}'")), "{reply}");
    }
    assert_eq!(c.call("CACHE.GATES"), before);
}

#[test]
fn the_loads_of_a_removed_gate_leave_their_memory_to_a_new_one() {
    let (_server, mut c) = gated("a:* concurrency=1000000");
    c.configure("cache.maxmemory-gates", "10mb");
    let replies = c.pipeline((0..120_000).map(|n| format!("CACHE.GETLOCK a:{n} 1h")));
    assert!(replies[0].matches("[miss *") && replies[119_999].matches("[shed *"));
    c.configure("cache.gates", "b:* concurrency=10");
    c.all(["CONFIG SET cache.maxmemory-gates 2mb", "FLUSHALL SYNC"]);
    c.eventually("CACHE.GETLOCK b:1", "[miss nil <token>]");
}
