//! Every command, described once. Arity follows from the arguments.

use super::{apply, gates, inspect, invalidate, lock, read, write, write_behind};
use crate::engine::effects::APPLY;
use crate::host::{Access, Arg, Command, Handler, KeySpec};
use crate::syntax::{InvalidateKeyword, ReadKeyword, UnlockKeyword, WriteKeyword};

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
const CONDITION: Arg = Arg::one_of(
    c"condition",
    &[TOKEN.after(WriteKeyword::Token.spelling()), Arg::flag(WriteKeyword::Nx.spelling())],
)
.optional();

pub static TABLE: &[Command] = &[
    Command {
        name: c"cache.getlock",
        summary: c"Returns a fresh value, or makes one caller the key's loader.",
        complexity: c"O(1)",
        access: Access::Write,
        fast: true,
        keys: &[KeySpec::read_write(1)],
        args: &[KEY, LOCK_TTL, WAIT, EARLY, WITHTTL],
        handler: Handler::of(read::getlock),
    },
    Command {
        name: c"cache.logicalget",
        summary: c"Returns a value even if it is stale, and has one caller refresh it.",
        complexity: c"O(1)",
        access: Access::Write,
        fast: true,
        keys: &[KeySpec::read_write(1)],
        args: &[KEY, LOCK_TTL, WAIT, EARLY, WITHTTL],
        handler: Handler::of(read::logicalget),
    },
    Command {
        name: c"cache.bloomget",
        summary: c"Runs CACHE.GETLOCK, asking a Bloom filter first when there is nothing to serve.",
        complexity: c"O(L) where L is the number of the filter's layers",
        access: Access::Write,
        fast: true,
        keys: &[KeySpec::read_write(1), KeySpec::read(2)],
        args: &[
            KEY,
            Arg::key(c"filter"),
            Arg::text(c"item"),
            LOCK_TTL,
            WAIT,
            EARLY,
            WITHTTL,
            Arg::flag(ReadKeyword::Logical.spelling()).optional(),
        ],
        handler: Handler::of(read::bloomget),
    },
    Command {
        name: c"cache.mgetlock",
        summary: c"Runs CACHE.GETLOCK on each key, without waiting.",
        complexity: c"O(N) where N is the number of keys",
        access: Access::Write,
        fast: true,
        keys: &[KeySpec::read_write(1).every(1)],
        args: &[KEY.repeated()],
        handler: Handler::of(read::mgetlock),
    },
    Command {
        name: c"cache.get",
        summary: c"Returns a key's status and value, and takes no lock.",
        complexity: c"O(1)",
        access: Access::Read,
        fast: true,
        keys: &[KeySpec::read(1)],
        args: &[KEY, WITHTTL],
        handler: Handler::of(read::get),
    },
    Command {
        name: c"cache.mget",
        summary: c"Runs CACHE.GET on each key.",
        complexity: c"O(N) where N is the number of keys",
        access: Access::Read,
        fast: true,
        keys: &[KeySpec::read(1).every(1)],
        args: &[KEY.repeated()],
        handler: Handler::of(read::mget),
    },
    Command {
        name: c"cache.value",
        summary: c"Returns a fresh value or nil, as GET does for a string.",
        complexity: c"O(1)",
        access: Access::Read,
        fast: true,
        keys: &[KeySpec::read(1)],
        args: &[KEY],
        handler: Handler::of(read::value),
    },
    Command {
        name: c"cache.setjitter",
        summary: c"Stores a string with a ttl plus a random jitter.",
        complexity: c"O(1)",
        access: Access::Grow,
        fast: true,
        keys: &[KeySpec::write(1)],
        args: &[KEY, VALUE, TTL, JITTER, CONDITION],
        handler: Handler::of(write::setjitter),
    },
    Command {
        name: c"cache.logicalset",
        summary: c"Stores a value that turns stale after its ttl instead of going.",
        complexity: c"O(1)",
        access: Access::Grow,
        fast: true,
        keys: &[KeySpec::write(1)],
        args: &[KEY, VALUE, TTL, JITTER, STALE, CONDITION],
        handler: Handler::of(write::logicalset),
    },
    Command {
        name: c"cache.setnull",
        summary: c"Records that a row does not exist.",
        complexity: c"O(1)",
        access: Access::Grow,
        fast: true,
        keys: &[KeySpec::write(1)],
        args: &[KEY, Arg::block(c"expiry", &[TTL, JITTER]).optional(), CONDITION],
        handler: Handler::of(write::setnull),
    },
    Command {
        name: c"cache.renew",
        summary: c"Restarts the time of a lock.",
        complexity: c"O(1)",
        access: Access::Write,
        fast: true,
        keys: &[KeySpec::write(1)],
        args: &[KEY, TOKEN, LOCK_TTL],
        handler: Handler::of(lock::renew),
    },
    Command {
        name: c"cache.unlock",
        summary: c"Gives a lock up without filling, optionally backing off.",
        complexity: c"O(1)",
        access: Access::Write,
        fast: true,
        keys: &[KeySpec::write(1)],
        args: &[
            KEY,
            TOKEN,
            Arg::block(
                c"failure",
                &[Arg::flag(UnlockKeyword::Failed.spelling()), Arg::text(c"backoff").optional()],
            )
            .optional(),
        ],
        handler: Handler::of(lock::unlock),
    },
    Command {
        name: c"cache.invalidate",
        summary: c"Deletes a key or turns it stale, optionally once more after a delay.",
        complexity: c"O(1), or O(log N) with AGAIN where N is the number of pending repeats",
        access: Access::Write,
        fast: true,
        keys: &[KeySpec::write(1)],
        args: &[
            KEY,
            STALE,
            Arg::text(c"delay").after(InvalidateKeyword::Again.spelling()).optional(),
        ],
        handler: Handler::of(invalidate::invalidate),
    },
    Command {
        name: c"cache.gates",
        summary: c"Shows each gate's limits, breaker and counters.",
        complexity: c"O(N) where N is the number of gates",
        access: Access::Read,
        fast: false,
        keys: &[],
        args: &[],
        handler: Handler::of(gates::gates),
    },
    Command {
        name: c"cache.wb.set",
        summary: c"Stores a value and queues it for the database.",
        complexity: c"O(log N) where N is the queue's backlog",
        access: Access::Grow,
        fast: true,
        keys: &[KeySpec::write(1), KeySpec::write(2)],
        args: &[QUEUE, KEY, VALUE],
        handler: Handler::of(write_behind::set),
    },
    Command {
        name: c"cache.wb.incrby",
        summary: c"Adds to a counter and queues the result for the database.",
        complexity: c"O(log N) where N is the queue's backlog",
        access: Access::Grow,
        fast: true,
        keys: &[KeySpec::read_write(1), KeySpec::read_write(2)],
        args: &[QUEUE, KEY, Arg::integer(c"increment")],
        handler: Handler::of(write_behind::incrby),
    },
    Command {
        name: c"cache.wb.claim",
        summary: c"Hands a worker the oldest dirty keys for a limited time.",
        complexity: c"O(M log N) where M is the number of keys claimed and N the backlog",
        access: Access::Write,
        fast: false,
        keys: &[KeySpec::read_write(1)],
        args: &[QUEUE, Arg::integer(c"count"), LOCK_TTL, WAIT],
        handler: Handler::of(write_behind::claim),
    },
    Command {
        name: c"cache.wb.ack",
        summary: c"Reports claimed writes as stored in the database.",
        complexity: c"O(M log N) where M is the number of keys given and N the backlog",
        access: Access::Write,
        fast: false,
        // The ttl stands where a sequence would, so one range covers the queue and every key.
        keys: &[KeySpec::write(1).every(2)],
        args: &[QUEUE, TTL, Arg::block(c"write", &[KEY, Arg::integer(c"sequence")]).repeated()],
        handler: Handler::of(write_behind::ack),
    },
    Command {
        name: c"cache.inspect",
        summary: c"Describes a string, entry, filter or queue.",
        complexity: c"O(1)",
        access: Access::Read,
        fast: true,
        keys: &[KeySpec::read(1)],
        args: &[KEY],
        handler: Handler::of(inspect::inspect),
    },
    Command {
        name: APPLY,
        summary: c"Internal: carries an effect to a replica or the AOF.",
        complexity: c"O(N) where N is the size of the effect",
        access: Access::Internal,
        fast: false,
        keys: &[KeySpec::write(1)],
        args: &[KEY, Arg::text(c"kind"), Arg::text(c"data").optional().repeated()],
        handler: Handler::of(apply::apply),
    },
];
