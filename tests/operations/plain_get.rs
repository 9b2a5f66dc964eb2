//! `cache.plain-get` names the users whose `GET` it is about to break.

use std::fs;

use crate::support::scenes::let_pass;
use crate::support::{Client, Server, wait_until};

const USERS: &str = "\
    user a-narrow on nopass ~product:* +get
    user b-all-but on nopass ~* +@all -cache.value
    user c-selector%s%n on nopass (~product:* +get)
    user ready on nopass ~product:* +get +cache.value
    user writer on nopass ~* +set
    user z-last on nopass ~* +get";
/// Those who may run `GET` but not `CACHE.VALUE`, in the order in which the server lists them.
const NAMED: [&str; 4] = ["a-narrow", "b-all-but", "c-selector%s%n", "z-last"];

fn named(server: &Server) -> Vec<String> {
    let log = server.log();
    let warnings = log.lines().filter(|line| line.ends_with("add the rule +cache.value"));
    warnings.map(|line| line.split('\'').nth(1).unwrap().into()).collect()
}

#[track_caller]
fn assert_named(server: &Server, c: &mut Client, users: &[&str]) {
    wait_until("the users are named", || named(server).len() >= users.len());
    let_pass(c, 1);
    assert_eq!(named(server), users);
}

#[test]
fn at_start_up_whether_the_users_are_in_the_configuration_or_in_an_acl_file() {
    let server = Server::with(&format!("cache.plain-get yes\n{USERS}"));
    assert_named(&server, &mut server.client(), &NAMED);

    let mut server = Server::prepare("cache.plain-get yes\naclfile users.acl");
    fs::write(server.dir().join("users.acl"), USERS).unwrap();
    server.launch();
    assert_named(&server, &mut server.client(), &NAMED);
}

#[test]
fn when_it_is_turned_on_until_the_rule_is_added() {
    let server = Server::with(USERS);
    let (mut c, is_valkey) = (server.client(), server.is_valkey());
    assert_named(&server, &mut c, &[]);
    c.expect("CONFIG RESETSTAT", "OK");
    c.configure("cache.plain-get", "yes");
    assert_named(&server, &mut c, &NAMED);

    c.configure("cache.plain-get", "no");
    c.pipeline(NAMED[1..].iter().map(|user| format!("ACL SETUSER {user} ~* +cache.value")));
    if is_valkey {
        // From 9.1 the user can be kept out of the first database.
        c.call("ACL SETUSER a-narrow resetdbs db=3");
    }
    c.configure("cache.plain-get", "yes");
    assert_named(&server, &mut c, &[&NAMED[..], &NAMED[..1]].concat());
    c.expect("ACL LOG", "[]");
    assert_eq!(c.stat("total_error_replies"), 0);
}

#[test]
fn a_crowd_of_users_is_counted_after_the_first_hundred() {
    let users: String = (0..130).map(|n| format!("user u{n} on nopass ~* +get\n")).collect();
    let server = Server::with(&format!("cache.plain-get yes\n{users}"));
    wait_until("the rest are counted", || server.log().contains("30 more users"));
    assert_eq!(named(&server).len(), 100);
}

#[test]
fn without_the_acl_command_the_setting_works_and_says_nothing() {
    let server = Server::with(&format!("rename-command ACL \"\"\n{USERS}"));
    let mut c = server.client();
    c.expect("CONFIG RESETSTAT", "OK");
    c.configure("cache.plain-get", "yes");
    c.call("CACHE.LOGICALSET k v 1h");
    c.expect("GET k", "v");
    assert_named(&server, &mut c, &[]);
    assert_eq!(c.stat("total_error_replies"), 0);
}
