//! Failovers by a real Sentinel.

use crate::support::Server;
use crate::support::scenes::{InFlight, assert_in_step, race_a_held_repeat};
use crate::support::sentinel::Sentinel;

#[test]
fn a_killed_primarys_work_goes_on_where_sentinel_points() {
    let mut primary = Server::start();
    let replica = primary.replica();
    let sentinel = Sentinel::watch(&primary);
    let mut c = sentinel.follow_to(&primary);
    let work = InFlight::begin(&mut c, "");
    let waiters = work.park(&primary);
    race_a_held_repeat(&mut c, "raced");
    primary.sync(&replica);

    primary.kill();
    sentinel.hurry();
    for mut waiter in waiters {
        assert!(waiter.try_receive().is_err_and(|error| !error.is_timeout()));
    }
    let mut c = sentinel.follow_to(&replica);
    let mut waiter = replica.park("CACHE.GETLOCK locked WAIT 1h");
    work.finish_after_failover(|line| c.call(line));
    waiter.expect_reply("[hit row nil]");
    c.eventually("EXISTS raced", "0");
    assert_eq!((c.stat("cache_repeats_fired"), c.stat("cache_repeats_pending")), (1, 1));
}

#[test]
fn a_primary_that_sentinel_demotes_lets_its_waiters_go_and_follows_the_new_one() {
    let old = Server::start();
    let new = old.replica();
    let sentinel = Sentinel::watch(&old);
    let work = InFlight::begin(&mut old.client(), "");
    let waiters = work.park(&old);
    old.sync(&new);

    sentinel.client().eventually("SENTINEL FAILOVER cache", "OK");
    for mut waiter in waiters {
        // Sentinel also closes the connections of a server whose role it changes.
        match waiter.try_receive() {
            Ok(reply) => assert!(reply.matches("-UNBLOCKED *"), "{reply}"),
            Err(error) => assert!(!error.is_timeout()),
        }
    }
    let mut c = sentinel.follow_to(&new);
    work.finish_after_failover(|line| c.call(line));
    assert_in_step(&new, &old);
    assert_eq!(old.client().stat("cache_waiters"), 0);
}
