//! A waiter is judged as its command was, however the operator has restricted the server.

use crate::support::Server;
use crate::support::cluster::Cluster;
use crate::support::scenes::let_pass;

#[test]
fn a_waiter_is_checked_against_the_database_that_it_waits_in() {
    let server = Server::start();
    let mut admin = server.client();
    // Only Valkey, from 9.1, has rules for databases. Elsewhere the user loses its keys instead.
    let has_rule = admin.call("ACL SETUSER probe db=0").matches("OK");
    assert_eq!(has_rule, admin.call("ACL GETUSER probe").matches("* databases *"));
    for db in [0, 3] {
        let (rule, revocation) =
            if has_rule { (format!("db={db}"), "resetdbs db=7") } else { ("".into(), "resetkeys") };
        for (wait, event, answer) in [
            ("CACHE.GETLOCK k 1h WAIT 1h", "SET k v", "[hit v nil]"),
            ("CACHE.GETLOCK k 1h WAIT 1h", "DEL k", "[miss nil <token>]"),
            ("CACHE.WBCLAIM q 1 WAIT 1h", "CACHE.WBSET q d v", "[[d v *]]"),
        ] {
            for revoked in [false, true] {
                let (select, user) =
                    (format!("SELECT {db}"), format!("ACL SETUSER u reset on >pw +@all ~* {rule}"));
                admin.all(["FLUSHALL", &select, &user, "CACHE.GETLOCK k 1h"]);
                let mut waiter = server.client();
                waiter.all([&select, "AUTH u pw"]);
                waiter.send(wait);
                admin.wait_for_stat("cache_waiters", 1);
                if revoked {
                    admin.expect(&format!("ACL SETUSER u {revocation}"), "OK");
                }
                admin.call(event);
                waiter.expect_reply(if revoked { "-NOPERM *" } else { answer });
            }
        }
    }
}

#[test]
fn renamed_commands_neither_fake_nor_hide_the_move_of_a_waiters_slot() {
    let renames =
        ["EXISTS", "TYPE", "TTL", "GET"].map(|name| format!("rename-command {name} \"\""));
    let cluster = Cluster::start(2, &renames.join("\n"));
    let (node, [tag]) = (cluster.primary(0), cluster.tags(0));
    let mut c = node.client();
    c.lock(&format!("CACHE.GETLOCK {tag}k 1h"));
    let read = format!("CACHE.GETLOCK {tag}k 1h WAIT 1h");
    let [mut first, mut second] = [(); 2].map(|()| node.park(&read));
    let mut worker = node.park(&format!("CACHE.WBCLAIM {tag}q 1 WAIT 1h"));
    c.all([&format!("DEL {tag}k"), &format!("CACHE.WBSET {tag}q {tag}d v")]);
    first.expect_reply("[miss nil <token>]");
    worker.expect_reply("[[*d v *]]");

    let slot = cluster.slot(&tag);
    cluster.begin_migration(slot, 0, 1);
    cluster.migrate_keys(slot, 0, 1);
    cluster.finish_migration(slot, 0, 1);
    second.expect_reply("-TRYAGAIN *");
}

#[test]
fn a_waiter_stays_while_its_key_is_still_in_its_database_of_a_migrating_slot() {
    // Only Valkey, from 9.0, has more than one database in a cluster.
    let has_more = !Server::start().client().call("CONFIG GET cluster-databases").matches("[]");
    let (config, select) =
        if has_more { ("cluster-databases 16", "SELECT 1") } else { ("", "SELECT 0") };
    let cluster = Cluster::start(2, config);
    let (node, [key]) = (cluster.primary(0), cluster.tags(0));
    let [mut c, mut waiter] = [(); 2].map(|()| node.client());
    c.expect(select, "OK");
    let token = c.lock(&format!("CACHE.GETLOCK {key} 1h"));
    waiter.expect(select, "OK");
    waiter.send(&format!("CACHE.GETLOCK {key} 1h WAIT 1h"));
    c.wait_for_stat("cache_waiters", 1);
    cluster.begin_migration(cluster.slot(&key), 0, 1);
    // The server looks at each waiter's slot once a second.
    let_pass(&mut c, 1500);
    c.expect(&format!("CACHE.SETJITTER {key} v 1h 0 TOKEN {token}"), "3600000");
    waiter.expect_reply("[hit v nil]");
}
