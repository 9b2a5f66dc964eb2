//! The doctor names each trap, and nothing on a healthy server.

use crate::support::scenes::let_pass;
use crate::support::{Client, Server, wait_until};

fn page(c: &mut Client) -> String {
    String::from_utf8(c.call("CACHE.DOCTOR").bytes().into()).unwrap()
}

fn shipped() -> Server {
    Server::with(include_str!("../../redis.conf"))
}

/// `#` is the number of the repetition, and `$` the last token.
fn play(c: &mut Client, steps: &str, times: usize) {
    for n in 0..times {
        let mut token = String::new();
        for step in steps.split("; ") {
            let reply = c.call(&step.replace('#', &n.to_string()).replace('$', &token));
            if reply.matches("[* <token>]") {
                token = reply[2].text();
            }
        }
    }
}

#[test]
fn a_healthy_server_gets_its_families_and_no_advice() {
    let server = shipped();
    let mut c = server.client();
    assert!(page(&mut c).contains("No reads or loads."));
    c.configure("cache.gates", "product:* concurrency=5 trip=50%; health:*");
    let read = "CACHE.GETLOCK product:# 1h; CACHE.SETJITTER product:# v 1h TOKEN $";
    play(
        &mut c,
        &format!("{read}; CACHE.FRESH product:#; CACHE.FRESH product:#; GET product:#"),
        50,
    );
    let page = page(&mut c);
    let row = page.lines().find(|line| line.contains("'product'")).unwrap();
    assert!(row.split_whitespace().skip(1).take(4).eq(["150", "66%", "0", "50"]), "{page}");
    assert_eq!(page.matches("Nothing found.").count(), 2, "{page}");
}

#[test]
fn each_trouble_and_each_risky_setting_is_named() {
    let fail = "CACHE.GETLOCK row:# 1h; CACHE.UNLOCK row:# $ FAILED 1h";
    let write_behind = "CACHE.WBSET likes k# 1";
    for (setting, steps, times, expected) in [
        ("", fail, 4, "In the family 'row', 4 of 4 loads failed."),
        ("", &format!("{fail}; CACHE.GETLOCK row:#"), 4, "'row', 4 of 8 reads were shed."),
        ("cache.gates row:* trip=50% cooldown=1h", fail, 10, "breaker of the gate 'row:*' is open"),
        ("cache.gates row:* concurrency=1", "CACHE.GETLOCK row:# 1h", 1, "gate 'row:*' is full"),
        ("cache.gates row:* rate=9", "CACHE.GETLOCK {t}row:#", 1, "'row:*' has matched no key"),
        (
            "cache.gates * concurrency=1 enforce=no",
            "CACHE.GETLOCK # 1h",
            3,
            "would have refused 2 of 3",
        ),
        ("", "CACHE.GETLOCK row:1 1ms; DEBUG SLEEP 0.003", 4, "'row', 3 of 4 locks ran out."),
        ("", "CACHE.GETLOCK k 1ms; DEBUG SLEEP 0.003", 1, "run out without a word: 1."),
        ("", "CACHE.GETLOCK k 1h WAIT 1ms", 3, "Waits that ended without an answer: 2."),
        (
            "",
            "CACHE.GETLOCK k; DEL k; CACHE.SETJITTER k v 1h TOKEN $",
            5,
            "'k' in db 0 is invalidated",
        ),
        ("", "CACHE.GETLOCK k 1h; CACHE.SETJITTER k v 1h", 1, "forgotten TOKEN"),
        (
            "",
            "CACHE.GETLOCK u:#; CACHE.SETNULL u:# TOKEN $",
            100,
            "'u', 100 of 100 loads found no row",
        ),
        ("", "CACHE.BLOOMGET k users 1", 1, "filter 'users' does not guard (missing)"),
        ("", "CACHE.BFADD users 1; CACHE.BFCHECK users 2", 1, "does not guard (created-by-add)"),
        ("", write_behind, 2, "queue 'likes' has no worker: its backlog is 2"),
        ("", "CACHE.WBSET q k 1; RENAME q renamed", 1, "A queue has no worker"),
        ("", write_behind, 1, "without an AOF"),
        ("cache.maxmemory-queues 0", write_behind, 1, "backlog has no limit"),
        ("cache.maxmemory-queues 10kb", write_behind, 50, "of cache.maxmemory-queues is in use"),
        ("", "CACHE.GET odd#", 300, "too many families"),
        ("", "CONFIG SET maxmemory-policy noeviction maxmemory 1", 1, "misses get OOM"),
        ("", "CACHE.LOGICALSET k v 1h; CONFIG SET maxmemory 1", 1, "misses get OOM"),
        ("maxmemory 0", "PING", 1, "There is no maxmemory"),
        ("maxmemory-policy allkeys-lru", "CACHE.BFADD f 1", 1, "allkeys-lru can evict filters"),
        ("maxmemory-policy volatile-ttl", "PING", 1, "evicts live locks first"),
        ("maxmemory-clients 0", "PING", 1, "Without maxmemory-clients"),
        ("save 3600 1", "CONFIG SET cache.trust-snapshots yes", 1, "the last snapshot brings back"),
    ] {
        let server = shipped();
        let mut c = server.client();
        if let Some((name, value)) = setting.split_once(' ') {
            c.configure(name, value);
        }
        play(&mut c, steps, times);
        let page = page(&mut c);
        assert!(page.contains(expected), "{steps}: no {expected:?} in\n{page}");
    }
}

#[test]
fn a_slow_load_is_named_with_its_client() {
    let server = shipped();
    let mut c = server.client();
    c.expect("CLIENT SETNAME reports", "OK");
    c.lock("CACHE.GETLOCK report:1 1h");
    let _waiter = server.park("CACHE.GETLOCK report:1 WAIT 1h");
    wait_until("it counts as slow", || {
        page(&mut c).contains("'report:1' in db 0 has been loading")
    });
    assert!(page(&mut c).contains("with 1 waiting: id="));
    assert!(page(&mut c).contains("name=reports addr=127.0.0.1:"));
}

#[test]
fn the_waiters_of_a_key_with_a_long_name_are_counted() {
    let server = shipped();
    let mut c = server.client();
    // The names differ only beyond the part that a load's record keeps.
    let mut waiters = Vec::new();
    for count in [1, 2] {
        let read = format!("CACHE.GETLOCK {count:k>300} 1h");
        c.lock(&read);
        waiters.extend((0..count).map(|_| server.park(&format!("{read} WAIT 1h"))));
    }
    let_pass(&mut c, 1100);
    let page = page(&mut c);
    assert!(page.contains("with 1 waiting") && page.contains("with 2 waiting"), "{page}");
}

#[test]
fn a_history_of_tags_is_named_when_it_overflows_and_not_when_it_ages() {
    for (setting, overflows) in
        [("cache.maxmemory-tag-history 10kb", true), ("cache.tag-history-ms 1", false)]
    {
        let server = shipped();
        let mut c = server.client();
        c.expect(&format!("CONFIG SET {setting}"), "OK");
        play(&mut c, "CACHE.INVALIDATETAG t#", 500);
        wait_until("the history forgets", || c.stat("cache_tag_history") < 500);
        let_pass(&mut c, 2);
        let page = page(&mut c);
        assert_eq!(page.contains("history of tags has overflowed"), overflows, "{page}");
    }
}

#[test]
fn a_server_that_refuses_writes_is_named_for_as_long_as_it_does() {
    let server = shipped();
    let mut c = server.client();
    let check = |c: &mut Client, code: Option<&str>| {
        let reply = code.map_or("[miss *".into(), |code| format!("-{code} *"));
        c.call("DEL k");
        c.expect("CACHE.GETLOCK k", &reply);
        let page = page(c);
        let named = page.split_once("refuses writes with ").and_then(|it| it.1.split(',').next());
        assert_eq!(named, code, "{page}");
    };
    // No snapshot can take the place of a folder.
    std::fs::create_dir(server.dir().join("dump.rdb")).unwrap();
    c.call("BGSAVE");
    c.eventually("INFO persistence", "*rdb_last_bgsave_status:err*");
    check(&mut c, None);
    c.configure("save", "3600 1");
    check(&mut c, Some("MISCONF"));
    c.configure("stop-writes-on-bgsave-error", "no");
    check(&mut c, None);

    c.configure("min-replicas-to-write", "1");
    check(&mut c, Some("NOREPLICAS"));
    c.configure("min-replicas-to-write", "0");
    check(&mut c, None);
}

#[test]
fn what_has_been_mended_is_no_longer_named() {
    let server = shipped();
    let mut c = server.client();
    c.all(["SELECT 3", "CACHE.BLOOMGET k users 1", "CACHE.WBSET likes post 1", "SELECT 0"]);
    assert!(["does not guard", "no worker"].iter().all(|text| page(&mut c).contains(text)));
    c.expect("EXISTS likes", "0");
    c.all(["SELECT 3", "CACHE.BFRESERVE users 0.01 100"]);
    assert!(page(&mut c).contains("does not guard (reserved)"));
    c.all(["CACHE.BFGUARD users", "CACHE.WBCLAIM likes 1 1h"]);
    assert!(!["does not guard", "no worker"].iter().any(|text| page(&mut c).contains(text)));
}

#[test]
fn no_name_can_break_the_page_and_a_renamed_config_only_shortens_it() {
    let server = Server::with("rename-command CONFIG \"\"\nmaxmemory 1gb");
    let mut c = server.resp3_client();
    let odd = [&b"\x1b[2J\r\nRisky settings\n\xff\0"[..], &[b'x'; 5000]].concat();
    let filter = [b"f", &odd[..30]].concat();
    for _ in 0..3 {
        let lock = c.call_args([b"CACHE.BLOOMGET", &odd[..], &filter, b"1"]);
        c.call_args([b"DEL", &odd[..]]);
        c.call_args([b"CACHE.SETNULL", &odd[..], b"TOKEN", lock[2].bytes()]);
    }
    let_pass(&mut c, 1);
    let page = page(&mut c);
    assert!(page.contains("faster than it loads") && page.contains("does not guard"), "{page}");
    assert!(page.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
    assert_eq!(page.lines().filter(|line| *line == "Risky settings").count(), 1);
    assert!(page.len() < 3000 && !page.contains("maxmemory-clients"), "{page}");
}
