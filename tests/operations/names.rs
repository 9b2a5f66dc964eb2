//! The two names of each filter and queue command, and the ACL categories that hold them.

use std::collections::BTreeSet;

use crate::support::scenes::{assert_in_step, every_command, with_one_dot};
use crate::support::{Client, Reply, Server};

fn names(c: &mut Client, line: &str) -> BTreeSet<String> {
    c.call(line).items().iter().map(|name| name.text().to_lowercase()).collect()
}

fn commands(c: &mut Client) -> BTreeSet<String> {
    names(c, "COMMAND LIST FILTERBY MODULE cache")
}

#[test]
fn each_name_with_two_dots_has_a_twin_that_the_server_describes_alike() {
    let server = Server::start();
    let mut c = server.client();
    let mut released = commands(&mut c);
    released.retain(|name| name.matches('.').count() > 1);
    assert!(released.len() >= 16);
    for name in released {
        let twin = with_one_dot(&name);
        assert_eq!(twin.matches('.').count(), 1);
        let info = c.expect(&format!("COMMAND INFO {name} {twin}"), "[[*] [*]]");
        assert_eq!(info[0].items()[1..], info[1].items()[1..], "{name}");
        let docs = c.call(&format!("COMMAND DOCS {name} {twin}"));
        for field in ["summary", "arguments"] {
            assert_eq!(docs[1].field(field), docs[3].field(field), "{name}");
        }
    }
}

#[test]
fn either_name_gives_the_same_replies_and_replicates() {
    // Tokens, sequences and jitter differ from one server to the next.
    let without_numbers = |reply: Reply| {
        let text = reply.to_string();
        let words = text.split([' ', '[', ']']).map(String::from);
        let is_number =
            |word: &String| word.len() > 6 && word.bytes().all(|b| b.is_ascii_hexdigit());
        words.filter(|word| !is_number(word)).collect::<Vec<_>>()
    };
    let (released, server) = (Server::start(), Server::start());
    let replica = server.replica();
    let (mut old, mut new) = (released.client(), server.client());
    for line in every_command(&mut old).into_iter().map(str::to_lowercase) {
        let (expected, reply) = (old.call(&line), new.call(&with_one_dot(&line)));
        if line != with_one_dot(&line) && !line.contains("scandump") {
            assert_eq!(without_numbers(reply), without_numbers(expected), "{line}");
        }
    }
    assert_in_step(&server, &replica);
}

#[test]
fn a_rule_for_one_name_does_not_cover_its_twin_as_the_upgrade_notes_warn() {
    let server = Server::with("user u on >pw ~* +@all -cache.wb.claim");
    let mut c = server.client();
    c.expect("AUTH u pw", "OK");
    c.expect("CACHE.WB.CLAIM q 1", "-NOPERM *");
    c.expect("CACHE.WBCLAIM q 1", "[]");
    server.client().expect("ACL SETUSER u -cache.wbclaim", "OK");
    c.expect("CACHE.WBCLAIM q 1", "-NOPERM *");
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
    for name in ["apply", "stats", "loads", "top", "doctor"] {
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
