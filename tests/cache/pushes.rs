//! A RESP3 push never lands inside a batch's reply. Redis 7.0 holds back only the pushes of the
//! caller's own tracking until its command ends.

use crate::support::scenes::{atomically, let_pass};
use crate::support::{Client, Server};

/// Runs a batch of three keys, of which the middle one causes a push.
#[track_caller]
fn assert_whole(c: &mut Client, command: &str, push: &str) {
    c.send(&format!("{command} a b c"));
    c.send("ECHO end");
    let replies = std::iter::repeat_with(|| c.receive()).take_while(|reply| !reply.matches("end"));
    let miss = if command == "CACHE.MFRESH" { "nil" } else { "[miss nil *]" };
    let (answers, pushes): (Vec<_>, Vec<_>) =
        replies.partition(|reply| reply.matches(&format!("[{miss} *")));
    let [answers] = &answers[..] else { panic!("{command}: {answers:?}") };
    assert!(answers.items().iter().all(|answer| answer.matches(miss)), "{answers}");
    assert!(pushes.iter().any(|reply| reply.matches(push)), "{command}: {pushes:?}");
}

#[test]
fn from_tracking_whether_the_callers_own_or_redirected_to_it() {
    let server = Server::start();
    let mut admin = server.client();
    admin.expect("DEBUG SET-ACTIVE-EXPIRE 0", "OK");
    for command in ["CACHE.MGETLOCK", "CACHE.MGET", "CACHE.MFRESH"] {
        for redirected in [false, true] {
            let (mut c, mut other) = (server.resp3_client(), server.client());
            let redirect = format!("CLIENT TRACKING on REDIRECT {}", c.call("CLIENT ID"));
            let (tracker, track) =
                if redirected { (&mut other, &*redirect) } else { (&mut c, "CLIENT TRACKING on") };
            admin.expect("FLUSHALL", "OK");
            tracker.expect(track, "OK");
            // The key has expired by the time of the batch, which is the first to notice.
            atomically(tracker, ["SET b v PX 1", "CACHE.GET b"]);
            let_pass(&mut admin, 2);
            assert_whole(&mut c, command, "[[b]]");
        }
    }
}

#[test]
fn from_keyspace_events_to_which_the_caller_subscribes() {
    let server = Server::with("notify-keyspace-events Kdm");
    for (command, push) in [
        ("CACHE.MGET", "*keymiss]"),
        ("CACHE.MFRESH", "*keymiss]"),
        ("CACHE.MGETLOCK", "*cache.lock]"),
    ] {
        let mut c = server.resp3_client();
        c.call("SUBSCRIBE __keyspace@0__:b");
        assert_whole(&mut c, command, push);
    }
}
