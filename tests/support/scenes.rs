//! Set pieces that the tests of faults share.

use std::collections::BTreeSet;

use super::{Client, Reply, Server, wait_until};

/// A valid call of every command that clients may run, in an order in which none gives an error on
/// an empty server. Each word that starts with `@` is a key.
const EVERY_COMMAND: &str = "\
    CACHE.SETJITTER @key secret 1h
    CACHE.LOGICALSET @key secret 1h
    CACHE.GETLOCK @key
    CACHE.LOGICALGET @key
    CACHE.MGETLOCK @key @other
    CACHE.GET @key
    CACHE.MGET @key @other
    CACHE.VALUE @key
    CACHE.FRESH @key
    CACHE.MFRESH @key @other
    CACHE.INSPECT @key
    CACHE.RENEW @key 0
    CACHE.UNLOCK @key 0
    CACHE.SETNULL @other
    CACHE.INVALIDATE @other AGAIN 1h
    CACHE.INVALIDATETAG @tag
    CACHE.FENCE prefix
    CACHE.CONFIRM @key 1:1
    CACHE.GATES
    CACHE.STATS
    CACHE.LOADS
    CACHE.TOP
    CACHE.AUDIT
    CACHE.DOCTOR
    CACHE.WBSET @queue @dirty secret
    CACHE.WBDEL @queue @counter
    CACHE.WBINCRBY @queue @counter 1
    CACHE.WBCLAIM @queue 1 1ms
    CACHE.WBACK @queue 1h @dirty 1 @counter 1
    CACHE.BFRESERVE @filter 0.01 100
    CACHE.BFADD @filter a
    CACHE.BFMADD @filter b c
    CACHE.BFINSERT @filter ITEMS d
    CACHE.BFGUARD @filter
    CACHE.BFEXISTS @filter a
    CACHE.BFMEXISTS @filter a b
    CACHE.BFCHECK @filter a
    CACHE.BFCARD @filter
    CACHE.BFINFO @filter
    CACHE.BFSCANDUMP @filter 0
    CACHE.BFREBUILD @filter BEGIN 0.01 100
    CACHE.BLOOMGET @key @filter a";

/// The commands that only replication and the AOF may run.
pub const INTERNAL: [&str; 4] =
    ["cache.apply", "cache.bf.add", "cache.bf.madd", "cache.bf.loadchunk"];

/// [`EVERY_COMMAND`], checked against the server's list so that a new command cannot be left out.
/// The last line is the exception: its chunk is no dump, so it gets as far as being refused.
pub fn every_command(c: &mut Client) -> Vec<&'static str> {
    let mut lines: Vec<_> = EVERY_COMMAND.lines().map(str::trim).collect();
    lines.push("CACHE.BFLOADCHUNK @copy 1 chunk");
    let names = lines.iter().map(|line| line.split(' ').next().unwrap().to_lowercase());
    let listed = c.call("COMMAND LIST FILTERBY MODULE cache");
    assert_eq!(
        BTreeSet::from_iter(names.chain(INTERNAL.map(String::from))),
        listed.items().iter().map(Reply::text).collect()
    );
    lines
}

/// Runs the lines in one `MULTI`, so that no timer comes between them.
#[track_caller]
pub fn atomically<L: AsRef<str>>(c: &mut Client, lines: impl IntoIterator<Item = L>) -> Reply {
    c.expect("MULTI", "OK");
    lines.into_iter().for_each(|line| _ = c.expect(line.as_ref(), "QUEUED"));
    let replies = c.call("EXEC");
    assert!(!replies.items().iter().any(|reply| matches!(reply, Reply::Error(_))), "{replies}");
    replies
}

/// Appends each mistake to `command`, and checks that the error names it and that nothing changes.
#[track_caller]
pub fn assert_mistakes(c: &mut Client, command: &str, mistakes: &[(&str, &str)]) {
    let before = (c.call("DEBUG DIGEST"), c.stat("cache_repeats_pending"));
    for (arguments, message) in mistakes {
        c.expect(&format!("{command} {arguments}"), &format!("-ERR *{message}*"));
    }
    assert_eq!((c.call("DEBUG DIGEST"), c.stat("cache_repeats_pending")), before);
}

/// Returns once the server's clock has moved on by `millis`, and its timers have seen that.
pub fn let_pass(c: &mut Client, millis: i64) {
    let mut now = || {
        let time = c.call("TIME");
        time[0].int() * 1000 + time[1].int() / 1000
    };
    let until = now() + millis;
    wait_until("the time has passed", || now() > until);
    c.expect("PING", "PONG");
}

/// False in a build that uses the system's jemalloc, such as Debian's. Leaves it switched off.
#[track_caller]
pub fn has_active_defrag(c: &mut Client) -> bool {
    let switch = c.call("CONFIG SET activedefrag yes");
    let has = switch.matches("OK");
    assert!(has || switch.matches("-ERR *requires a *server compiled with *"), "{switch}");
    c.configure("activedefrag", "no");
    has
}

/// Waits for `replica`, and checks that it holds what `primary` holds.
#[track_caller]
pub fn assert_in_step(primary: &Server, replica: &Server) {
    primary.sync(replica);
    assert_eq!(replica.client().call("DEBUG DIGEST"), primary.client().call("DEBUG DIGEST"));
}

/// One of each kind of unfinished work, on keys that start with `tag`.
pub struct InFlight {
    pub tag: String,
    pub token: String,
    rebuild: Reply,
    sequence: i64,
}

impl InFlight {
    pub fn begin(c: &mut Client, tag: &str) -> Self {
        let token = c.lock(&format!("CACHE.GETLOCK {tag}locked 1h"));
        c.expect(&format!("CACHE.LOGICALSET {tag}stale old 1h 0"), "3600000");
        c.expect(&format!("CACHE.INVALIDATE {tag}stale STALE 1h AGAIN 1h"), "1");
        c.expect(&format!("CACHE.SETNULL {tag}null 1h 0"), "3600000");
        c.expect(&format!("CACHE.BFRESERVE {tag}filter 0.000001 100"), "OK");
        c.expect(&format!("CACHE.BFADD {tag}filter before"), "1");
        c.expect(&format!("CACHE.BFGUARD {tag}filter"), "OK");
        let rebuild = c.expect(&format!("CACHE.BFREBUILD {tag}filter BEGIN 0.01 100"), "<token>");
        c.expect(&format!("CACHE.BFADD {tag}filter during"), "1");
        c.expect(&format!("CACHE.WBSET {tag}queue {tag}dirty 7"), "OK");
        let sequence = c.call(&format!("CACHE.WBCLAIM {tag}queue 9 1h"))[0][2].int();
        Self { tag: tag.into(), token, rebuild, sequence }
    }

    /// Parks a reader behind the lock, a worker behind the claim, and one on a missing queue.
    pub fn park(&self, server: &Server) -> [Client; 3] {
        ["CACHE.GETLOCK @locked 1h", "CACHE.WBCLAIM @queue 1", "CACHE.WBCLAIM @missing 1"]
            .map(|line| server.park(&format!("{} WAIT 1h", line.replace('@', &self.tag))))
    }

    /// As [`Self::finish`] on a promoted node, whose filter guards only once its owner says so.
    #[track_caller]
    pub fn finish_after_failover(&self, mut call: impl FnMut(&str) -> Reply) {
        let filter = call(&format!("CACHE.INSPECT {}filter", self.tag));
        assert_eq!(filter.field("reason").text(), "failover-or-crash");
        assert_eq!(call(&format!("CACHE.BFGUARD {}filter", self.tag)).text(), "OK");
        self.finish(call);
    }

    /// Takes the work up on the node that has inherited it.
    #[track_caller]
    pub fn finish(&self, mut call: impl FnMut(&str) -> Reply) {
        let Self { tag, token, rebuild, sequence } = self;
        for (line, pattern) in [
            ("CACHE.GETLOCK @locked", "[busy nil nil]"),
            (&format!("CACHE.RENEW @locked {token} 1h"), "1"),
            (&format!("CACHE.SETJITTER @locked row 1h 0 TOKEN {token}"), "3600000"),
            ("CACHE.MGET @locked @stale @null", "[[hit row nil] [stale old nil] [absent nil nil]]"),
            // Adds may have been lost on the way, so the rebuild has to begin again.
            (&format!("CACHE.BFREBUILD @filter COMMIT {rebuild}"), "-ERR *BEGIN again"),
            ("CACHE.BFCHECK @filter before during never", "[1 1 0]"),
            ("CACHE.WBCLAIM @queue 9", "[]"),
            ("CACHE.WBINCRBY @queue @dirty 1", "8"),
            (&format!("CACHE.WBACK @queue 1h @dirty {sequence}"), "0"),
            ("CACHE.WBCLAIM @queue 9 1h", "[[*dirty 8 *]]"),
        ] {
            let reply = call(&line.replace('@', tag));
            assert!(reply.matches(pattern), "{line}\n  expected {pattern}\n  got      {reply}");
        }
    }
}

/// Stores an old row between an invalidation and its repeat, as a reader without a token may.
pub fn race_a_repeat(c: &mut Client, key: &str, delay: &str) {
    atomically(c, [format!("CACHE.INVALIDATE {key} AGAIN {delay}"), format!("SET {key} old")]);
}

/// As [`race_a_repeat`], with the repeat due at once and held back by a write pause.
pub fn race_a_held_repeat(c: &mut Client, key: &str) {
    let invalidate = format!("CACHE.INVALIDATE {key} AGAIN 1ms");
    atomically(c, [invalidate, format!("SET {key} old"), "CLIENT PAUSE 600000 WRITE".into()]);
}

/// Breaks the link to `replica`, which cannot make it again while it has this password.
pub fn cut_off(primary: &Server, replica: &Server) {
    replica.client().configure("masterauth", "wrong");
    primary.client().call("CLIENT KILL TYPE replica");
    replica.client().eventually("INFO replication", "*master_link_status:down*");
}
