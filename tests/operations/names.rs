//! The commands' names, their tips, and the ACL categories that hold them.

use std::collections::BTreeSet;

use crate::support::scenes::INTERNAL;
use crate::support::{Client, Server};

fn names(c: &mut Client, line: &str) -> BTreeSet<String> {
    c.call(line).items().iter().map(|name| name.text().to_lowercase()).collect()
}

fn commands(c: &mut Client) -> BTreeSet<String> {
    names(c, "COMMAND LIST FILTERBY MODULE cache")
}

#[test]
fn only_replay_may_use_a_name_with_two_dots() {
    let server = Server::start();
    let mut c = server.client();
    for line in ["CACHE.BF.ADD f a", "CACHE.BF.MADD f a b", "CACHE.BF.LOADCHUNK f 1 chunk"] {
        c.expect(line, "-ERR CACHE.BF.* is internal*");
    }
    c.expect("CACHE.WB.SET q k v", "-ERR unknown command*");
    c.expect("DBSIZE", "0");
}

#[test]
fn the_cache_and_bloom_categories_exist_where_a_module_can_add_one() {
    let plain = Server::start();
    if plain.version() < (7, 4) && !plain.is_valkey() {
        plain.client().expect("ACL SETUSER u +@cache", "-ERR *");
        return;
    }
    // RedisBloom has a category of this name, and must be able to load beside us.
    plain.client().expect("ACL CAT bloom", "-ERR *");

    let server = Server::with(
        "cache.bf-aliases yes\nuser app on >pw ~* +@cache\nuser filters on >pw ~* +@bloom",
    );
    let mut c = server.client();
    let mut all = commands(&mut c);
    all.retain(|name| !INTERNAL.contains(&name.as_str()));
    for name in ["stats", "loads", "top", "audit", "doctor"] {
        all.remove(&format!("cache.{name}"));
    }
    // Before Redis 8, `ACL CAT` leaves out every module's commands.
    assert_eq!(names(&mut c, "COMMAND LIST FILTERBY ACLCAT cache"), all);
    all.retain(|name| name.starts_with("bf.") || name.starts_with("cache.bf"));
    assert_eq!(names(&mut c, "COMMAND LIST FILTERBY ACLCAT bloom"), all);

    c.all(["AUTH filters pw", "BF.ADD f a", "CACHE.BFEXISTS f a"]);
    c.expect("CACHE.GETLOCK k", "-NOPERM *");
    c.all(["AUTH app pw", "CACHE.GETLOCK k", "CACHE.WBSET q d v"]);
    c.expect("GET d", "-NOPERM *");
}

#[test]
fn a_read_whose_answer_depends_on_the_time_has_the_tip_that_says_so() {
    let server = Server::start();
    let mut c = server.client();
    let mut has_tip = |name: &str| {
        let info = c.call(&format!("COMMAND INFO cache.{name}"));
        info[0][7].matches("*nondeterministic_output*")
    };
    let timed = "fresh mfresh get mget value getlock mgetlock logicalget bloomget inspect wbclaim \
                 gates stats loads top doctor";
    for name in timed.split(' ') {
        assert!(has_tip(name), "{name}");
    }
    for name in ["bfexists", "bfmexists", "bfcard", "bfcheck"] {
        assert!(!has_tip(name), "{name}");
    }
}
