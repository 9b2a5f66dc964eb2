//! Every command, described once. Arity follows from the arguments.

use super::cache::{invalidate, lock, read, write};
use super::{apply, gate, inspect, mark, observe, queue};
use crate::engine::Engine;
use crate::engine::effects::APPLY;
use crate::host::redis::Access::*;
use crate::host::redis::{Arg, Command, KeySpec};
use crate::syntax::{InvalidateKeyword, ReadKeyword, StatsKeyword, UnlockKeyword, WriteKeyword};

const KEY: Arg = Arg::key(c"key");
const QUEUE: Arg = Arg::key(c"queue");
const VALUE: Arg = Arg::text(c"value");
const TOKEN: Arg = Arg::text(c"token");
const TTL: Arg = Arg::text(c"ttl");
const JITTER: Arg = Arg::text(c"jitter").optional();
const LOCK_TTL: Arg = Arg::text(c"lock-ttl").optional();
const WAIT: Arg = Arg::text(c"timeout").after(ReadKeyword::Wait.spelling()).optional();
const EARLY: Arg = Arg::text(c"window").after(ReadKeyword::Early.spelling()).optional();
const STALE: Arg = Arg::text(c"window").after(WriteKeyword::Stale.spelling()).optional();
const WITHTTL: Arg = Arg::flag(ReadKeyword::WithTtl.spelling()).optional();
const BATCH: Arg = Arg::text(c"id").after(ReadKeyword::Batch.spelling()).optional();
const WITHVERSION: Arg = Arg::flag(ReadKeyword::WithVersion.spelling()).optional();
const VERSION: Arg = Arg::integer(c"n").after(WriteKeyword::Version.spelling()).optional();
const TAGS: Arg = Arg::block(c"tags", &[Arg::integer(c"count"), Arg::text(c"tag").repeated()])
    .after(WriteKeyword::Tags.spelling())
    .optional();
const AGAIN: Arg = Arg::text(c"delay").after(InvalidateKeyword::Again.spelling()).optional();
const HOLD: Arg = Arg::text(c"time").after(InvalidateKeyword::Hold.spelling()).optional();
const LAG: Arg = Arg::text(c"time").after(ReadKeyword::Lag.spelling()).optional();
const WITHMARK: Arg = Arg::flag(WriteKeyword::WithMark.spelling()).optional();
const CLOSE: Arg = Arg::text(c"id").after(WriteKeyword::Close.spelling());
const STEP: Arg = Arg::one_of(
    c"step",
    &[
        Arg::block(c"open", &[Arg::text(c"id"), Arg::text(c"time")])
            .after(InvalidateKeyword::Open.spelling()),
        CLOSE,
    ],
)
.optional();
const KEEP: Arg = Arg::flag(InvalidateKeyword::Keep.spelling()).optional();
const FAILED: Arg = Arg::block(
    c"failure",
    &[Arg::flag(UnlockKeyword::Failed.spelling()), Arg::text(c"backoff").optional()],
)
.optional();
const PASS: Arg = Arg::block(
    c"pass",
    &[
        Arg::flag(UnlockKeyword::Pass.spelling()),
        Arg::text(c"window").optional(),
        Arg::flag(UnlockKeyword::Drop.spelling()).optional(),
    ],
)
.optional();
const COUNT: Arg = Arg::integer(c"count").optional();
const CONDITION: Arg = Arg::one_of(
    c"condition",
    &[TOKEN.after(WriteKeyword::Token.spelling()), Arg::flag(WriteKeyword::Nx.spelling()), CLOSE],
)
.optional();

pub static TABLE: &[Command<Engine>] = &[
    Command::new(c"cache.fresh", c"0.2.0", Read, handler!(read::fresh))
.summary(c"Returns a value that stays fresh for longer than a margin, or nil.")
.fast(c"O(1)")
.varies()
.takes(&[KeySpec::read(1)], &[KEY, Arg::text(c"margin").optional()]),
    Command::new(c"cache.mfresh", c"0.2.0", Read, handler!(read::mfresh))
.summary(c"Returns the fresh value of each key, or nil.")
.fast(c"O(N) where N is the number of keys")
.varies()
.takes(&[KeySpec::read(1).every(1)], &[KEY.repeated()]),
    Command::new(c"cache.getlock", c"0.1.0", Write, handler!(read::getlock))
.summary(c"Returns a fresh value, or makes one caller the key's loader.")
.fast(c"O(1)")
.varies()
.takes(&[KeySpec::read_write(1)], &[KEY, LOCK_TTL, WAIT, EARLY, WITHTTL, WITHVERSION, BATCH, LAG]),
    Command::new(c"cache.logicalget", c"0.1.0", Write, handler!(read::logicalget))
.summary(c"Returns a value even if it is stale, and has one caller refresh it.")
.fast(c"O(1)")
.varies()
.takes(&[KeySpec::read_write(1)], &[KEY, LOCK_TTL, WAIT, EARLY, WITHTTL, WITHVERSION, BATCH, LAG]),
    Command::new(c"cache.bloomget", c"0.1.0", Write, handler!(read::bloomget))
.summary(c"Runs CACHE.GETLOCK, asking a Bloom filter first when there is nothing to serve.")
.fast(c"O(L) where L is the number of the filter's layers")
.varies()
.takes(&[KeySpec::read_write(1), KeySpec::read(2)], &[
            KEY,
            Arg::key(c"filter"),
            Arg::text(c"item"),
            LOCK_TTL,
            WAIT,
            EARLY,
            WITHTTL,
            WITHVERSION,
            BATCH,
            LAG,
            Arg::flag(ReadKeyword::Logical.spelling()).optional(),
        ]),
    Command::new(c"cache.mgetlock", c"0.1.0", Write, handler!(read::mgetlock))
.summary(c"Runs CACHE.GETLOCK on each key, without waiting.")
.fast(c"O(N) where N is the number of keys")
.varies()
.takes(&[KeySpec::read_write(1).every(1)], &[KEY.repeated()]),
    Command::new(c"cache.get", c"0.1.0", Read, handler!(read::get))
.summary(c"Returns a key's status and value, and takes no lock.")
.fast(c"O(1)")
.varies()
.takes(&[KeySpec::read(1)], &[KEY, WITHTTL, WITHVERSION]),
    Command::new(c"cache.mget", c"0.1.0", Read, handler!(read::mget))
.summary(c"Runs CACHE.GET on each key.")
.fast(c"O(N) where N is the number of keys")
.varies()
.takes(&[KeySpec::read(1).every(1)], &[KEY.repeated()]),
    Command::new(c"cache.value", c"0.1.0", Read, handler!(read::value))
.summary(c"Returns a fresh value or nil, as GET does for a string.")
.fast(c"O(1)")
.varies()
.takes(&[KeySpec::read(1)], &[KEY]),
    Command::new(c"cache.setjitter", c"0.1.0", Grow, handler!(write::setjitter))
.summary(c"Stores a string with a ttl plus a random jitter.")
.fast(c"O(1)")
.varies()
.takes(&[KeySpec::write(1)], &[KEY, VALUE, TTL, JITTER, CONDITION, LAG, VERSION, TAGS, WITHMARK]),
    Command::new(c"cache.logicalset", c"0.1.0", Grow, handler!(write::logicalset))
.summary(c"Stores a value that turns stale after its ttl instead of going.")
.fast(c"O(1)")
.varies()
.takes(&[KeySpec::write(1)], &[KEY, VALUE, TTL, JITTER, STALE, CONDITION, LAG, VERSION, TAGS, WITHMARK]),
    Command::new(c"cache.setnull", c"0.1.0", Grow, handler!(write::setnull))
.summary(c"Records that a row does not exist.")
.fast(c"O(1)")
.varies()
.takes(&[KeySpec::write(1)], &[KEY, Arg::block(c"expiry", &[TTL, JITTER]).optional(), CONDITION, LAG, VERSION, TAGS, WITHMARK]),
    Command::new(c"cache.renew", c"0.1.0", Write, handler!(lock::renew))
.summary(c"Restarts the time of a lock.")
.fast(c"O(1)")
.varies()
.takes(&[KeySpec::write(1)], &[KEY, TOKEN, LOCK_TTL]),
    Command::new(c"cache.unlock", c"0.1.0", Write, handler!(lock::unlock))
.summary(c"Gives a lock up without filling, optionally backing off or letting others load side by side.")
.fast(c"O(1)")
.varies()
.takes(&[KeySpec::write(1)], &[KEY, TOKEN, FAILED, PASS]),
    Command::new(c"cache.invalidate", c"0.1.0", Write, handler!(invalidate::invalidate))
.summary(c"Deletes a key or turns it stale, and may open or close a change.")
.fast(c"O(1), or O(log N) with AGAIN, OPEN or CLOSE where N is the number of those pending")
.varies()
.takes(&[KeySpec::write(1)], &[KEY, STALE, AGAIN, VERSION, HOLD, STEP, KEEP, WITHMARK]),
    Command::new(c"cache.invalidatetag", c"0.2.0", Write, handler!(invalidate::invalidatetag))
.summary(c"Invalidates every key that carries a tag, on every primary.")
.fast(c"O(log N) where N is the number of tags, however many keys carry this one")
.varies()
.takes(&[KeySpec::write(1)], &[Arg::key(c"tag"), STALE, AGAIN, STEP, WITHMARK]),
    Command::new(c"cache.fence", c"0.3.0", Write, handler!(invalidate::fence))
.summary(c"Keeps older views from filling any key or tag with a prefix, on this node.")
.slow(c"O(N) where N is the number of prefixes remembered, at most 1,024")
.takes(&[], &[Arg::text(c"prefix")]),
    Command::new(c"cache.confirm", c"0.3.0", Read, handler!(mark::confirm))
.summary(c"Tells whether a failover or a crash can still lose the writes up to a mark.")
.fast(c"O(N) where N is the number of replicas")
.varies()
.takes(&[KeySpec::read(1)], &[KEY, Arg::text(c"mark")]),
    Command::new(c"cache.gates", c"0.1.0", Read, handler!(gate::gates))
.summary(c"Shows each gate's limits, breaker and counters.")
.slow(c"O(N) where N is the number of gates")
.varies(),
    Command::new(c"cache.stats", c"0.2.0", Admin, handler!(observe::stats))
.summary(c"Shows the answers, loads and waits of each family of keys.")
.slow(c"O(N) where N is the number of families, at most 257")
.varies()
.takes(&[], &[Arg::flag(StatsKeyword::Reset.spelling()).optional()]),
    Command::new(c"cache.loads", c"0.2.0", Admin, handler!(observe::loads))
.summary(c"Shows the oldest loads in flight, and who holds them.")
.slow(c"O(N) where N is the number of loads followed, at most 10,000")
.varies()
.takes(&[], &[COUNT]),
    Command::new(c"cache.top", c"0.2.0", Admin, handler!(observe::top))
.summary(c"Shows the keys with the most loads and waits in about the last minute.")
.slow(c"O(1)")
.varies()
.takes(&[], &[COUNT]),
    Command::new(c"cache.audit", c"0.3.0", Admin, handler!(observe::audit))
.summary(c"Shows the latest keys whose cached row differed from the database.")
.slow(c"O(1)")
.varies()
.takes(&[], &[COUNT]),
    Command::new(c"cache.doctor", c"0.2.0", Admin, handler!(observe::doctor))
.summary(c"Says what is wrong with the cache, and what to do about it.")
.slow(c"O(N) where N is the number of loads followed, at most 10,000")
.varies(),
    Command::new(c"cache.wbset", c"0.1.0", Grow, handler!(queue::set))
.summary(c"Stores a value and queues it for the database.")
.fast(c"O(log N) where N is the queue's backlog")
.takes(&[KeySpec::write(1), KeySpec::write(2)], &[QUEUE, KEY, VALUE]),
    Command::new(c"cache.wbincrby", c"0.1.0", Grow, handler!(queue::incrby))
.summary(c"Adds to a counter and queues the result for the database.")
.fast(c"O(log N) where N is the queue's backlog")
.varies()
.takes(&[KeySpec::read_write(1), KeySpec::read_write(2)], &[QUEUE, KEY, Arg::integer(c"increment")]),
    Command::new(c"cache.wbdel", c"0.2.0", Grow, handler!(queue::del))
.summary(c"Marks a row as absent and queues its deletion for the database.")
.fast(c"O(log N) where N is the queue's backlog")
.takes(&[KeySpec::write(1), KeySpec::write(2)], &[QUEUE, KEY]),
    Command::new(c"cache.wbclaim", c"0.1.0", Write, handler!(queue::claim))
.summary(c"Hands a worker the oldest dirty keys for a limited time.")
.slow(c"O(M log N) where M is the number of keys claimed and N the backlog")
.varies()
.takes(&[KeySpec::read_write(1)], &[QUEUE, Arg::integer(c"count"), LOCK_TTL, WAIT]),
    Command::new(c"cache.wback", c"0.1.0", Write, handler!(queue::ack))
        .summary(c"Reports claimed writes as stored in the database.")
        .slow(c"O(M log N) where M is the number of keys given and N the backlog")
        // The ttl stands where a sequence would, so one range covers the queue and every key.
        .takes(&[KeySpec::write(1).every(2)], &[QUEUE, TTL, Arg::block(c"write", &[KEY, Arg::integer(c"sequence")]).repeated()]),
    Command::new(c"cache.inspect", c"0.1.0", Read, handler!(inspect::inspect))
        .summary(c"Describes a string, entry, filter or queue.")
        .fast(c"O(1)")
        .varies()
        .takes(&[KeySpec::read(1)], &[KEY]),
    Command::new(APPLY, c"0.1.0", Internal, handler!(apply::apply))
.summary(c"Internal: carries an effect to a replica or the AOF.")
.slow(c"O(N) where N is the size of the effect")
.takes(&[KeySpec::write(1)], &[KEY, Arg::text(c"kind"), Arg::text(c"data").optional().repeated()]),
];
