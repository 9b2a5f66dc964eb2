//! The filter's commands.

use std::ffi::CStr;

use super::query::Field;
use super::rebuild::Step;
use super::spec::InsertKeyword;
use super::{add, dump, query, rebuild};
use crate::commands::apply::check_replaying;
use crate::engine::Engine;
use crate::host::redis::{Access, Arg, Command, Handler, KeySpec};

const KEY: Arg = Arg::key(c"key");
const ITEM: Arg = Arg::text(c"item");
const RATE: Arg = Arg::text(c"error-rate");
const CAPACITY: Arg = Arg::integer(c"capacity");
const EXPANSION: Arg =
    Arg::integer(c"expansion").after(InsertKeyword::Expansion.spelling()).optional();
const NONSCALING: Arg = Arg::flag(InsertKeyword::NonScaling.spelling()).optional();
const CURSOR: Arg = Arg::integer(c"cursor");
const TOKEN: Arg = Arg::text(c"token");

/// RedisBloom's commands, which `cache.bf-aliases` also offers under their own names.
///
/// Adds run when memory is full. One that the server refused would never reach the module, and the
/// filter would go on guarding without its item.
pub static COMPATIBLE: &[Command<Engine>] = &[
    Command {
        name: c"cache.bfreserve",
        since: c"0.1.0",
        summary: c"Creates an empty Bloom filter, which does not guard yet.",
        complexity: c"O(1)",
        access: Access::Grow,
        fast: true,
        varies: false,
        keys: &[KeySpec::write(1)],
        args: &[KEY, RATE, CAPACITY, EXPANSION, NONSCALING],
        handler: handler!(add::reserve),
    },
    Command {
        name: c"cache.bfadd",
        since: c"0.1.0",
        summary: c"Adds an item to a filter, creating the filter if need be.",
        complexity: c"O(L) where L is the number of layers",
        access: Access::Write,
        fast: true,
        varies: false,
        keys: &[KeySpec::read_write(1)],
        args: &[KEY, ITEM],
        handler: handler!(add::add),
    },
    Command {
        name: c"cache.bfmadd",
        since: c"0.1.0",
        summary: c"Adds items to a filter, creating the filter if need be.",
        complexity: c"O(N * L) where N is the number of items and L the number of layers",
        access: Access::Write,
        fast: true,
        varies: false,
        keys: &[KeySpec::read_write(1)],
        args: &[KEY, ITEM.repeated()],
        handler: handler!(add::madd),
    },
    Command {
        name: c"cache.bfinsert",
        since: c"0.1.0",
        summary: c"Adds items to a filter, with options for creating it.",
        complexity: c"O(N * L) where N is the number of items and L the number of layers",
        access: Access::Write,
        fast: true,
        varies: false,
        keys: &[KeySpec::read_write(1)],
        args: &[
            KEY,
            CAPACITY.after(InsertKeyword::Capacity.spelling()).optional(),
            RATE.after(InsertKeyword::Error.spelling()).optional(),
            EXPANSION,
            Arg::flag(InsertKeyword::NoCreate.spelling()).optional(),
            NONSCALING,
            ITEM.after(InsertKeyword::Items.spelling()).repeated(),
        ],
        handler: handler!(add::insert),
    },
    Command {
        name: c"cache.bfexists",
        since: c"0.1.0",
        summary: c"Tells whether an item may have been added to a filter.",
        complexity: c"O(L) where L is the number of layers",
        access: Access::Read,
        fast: true,
        varies: false,
        keys: &[KeySpec::read(1)],
        args: &[KEY, ITEM],
        handler: handler!(query::exists),
    },
    Command {
        name: c"cache.bfmexists",
        since: c"0.1.0",
        summary: c"Tells whether each item may have been added to a filter.",
        complexity: c"O(N * L) where N is the number of items and L the number of layers",
        access: Access::Read,
        fast: true,
        varies: false,
        keys: &[KeySpec::read(1)],
        args: &[KEY, ITEM.repeated()],
        handler: handler!(query::mexists),
    },
    Command {
        name: c"cache.bfcard",
        since: c"0.1.0",
        summary: c"Returns how many adds to a filter were new.",
        complexity: c"O(L) where L is the number of layers",
        access: Access::Read,
        fast: true,
        varies: false,
        keys: &[KeySpec::read(1)],
        args: &[KEY],
        handler: handler!(query::card),
    },
    Command {
        name: c"cache.bfinfo",
        since: c"0.1.0",
        summary: c"Returns a filter's capacity, size, layers, items and expansion.",
        complexity: c"O(L) where L is the number of layers",
        access: Access::Read,
        fast: true,
        varies: false,
        keys: &[KeySpec::read(1)],
        args: &[
            KEY,
            Arg::one_of(
                c"field",
                &[
                    Arg::flag(Field::Capacity.spelling()),
                    Arg::flag(Field::Size.spelling()),
                    Arg::flag(Field::Filters.spelling()),
                    Arg::flag(Field::Items.spelling()),
                    Arg::flag(Field::Expansion.spelling()),
                ],
            )
            .optional(),
        ],
        handler: handler!(query::info),
    },
    Command {
        name: c"cache.bfscandump",
        since: c"0.1.0",
        summary: c"Returns the next chunk of a filter's dump.",
        complexity: c"O(N) where N is the size of the chunk",
        access: Access::Read,
        fast: false,
        varies: false,
        keys: &[KeySpec::read(1)],
        args: &[KEY, CURSOR],
        handler: handler!(dump::scandump),
    },
    Command {
        name: c"cache.bfloadchunk",
        since: c"0.1.0",
        summary: c"Loads the next chunk of a filter's dump.",
        complexity: c"O(N) where N is the size of the chunk",
        access: Access::Write,
        fast: false,
        varies: false,
        keys: &[KeySpec::write(1)],
        args: &[KEY, CURSOR, Arg::text(c"data")],
        handler: handler!(dump::loadchunk),
    },
];

pub static OWN: &[Command<Engine>] = &[
    Command {
        name: c"cache.bfrebuild",
        since: c"0.1.0",
        summary: c"Begins, commits or aborts the replacement of a filter that stays in service.",
        complexity: c"O(1)",
        access: Access::Write,
        fast: false,
        varies: true,
        keys: &[KeySpec::write(1)],
        args: &[
            KEY,
            Arg::one_of(
                c"step",
                &[
                    Arg::block(c"begin", &[RATE, CAPACITY]).after(Step::Begin.spelling()),
                    TOKEN.after(Step::Commit.spelling()),
                    TOKEN.after(Step::Abort.spelling()),
                ],
            ),
        ],
        handler: handler!(rebuild::rebuild),
    },
    Command {
        name: c"cache.bfguard",
        since: c"0.3.0",
        summary: c"Says that a filter holds every row, so that it guards.",
        complexity: c"O(L) where L is the number of layers",
        access: Access::Write,
        fast: true,
        varies: false,
        keys: &[KeySpec::write(1)],
        args: &[KEY],
        handler: handler!(rebuild::guard),
    },
    Command {
        name: c"cache.bfcheck",
        since: c"0.1.0",
        summary: c"Gives the guard's verdict on each item: 0 certainly absent, 1 let through.",
        complexity: c"O(N * L) where N is the number of items and L the number of layers",
        access: Access::Read,
        fast: true,
        varies: false,
        keys: &[KeySpec::read(1)],
        args: &[KEY, ITEM.repeated()],
        handler: handler!(query::check),
    },
];

macro_rules! replay {
    ($function:path) => {
        Handler::of(|engine, call, argv| {
            check_replaying(call, argv)?;
            $function(engine, call, argv)
        })
    };
}

/// The names under which adds and chunks stand in the AOFs and replication streams of 0.1.0 and 0.2.0.
pub static REPLAYED: &[Command<Engine>] = &[
    replayed(c"cache.bf.add", &[KEY, ITEM], replay!(add::add)),
    replayed(c"cache.bf.madd", &[KEY, ITEM.repeated()], replay!(add::madd)),
    replayed(c"cache.bf.loadchunk", &[KEY, CURSOR, Arg::text(c"data")], replay!(dump::loadchunk)),
];

const fn replayed(
    name: &'static CStr,
    args: &'static [Arg],
    handler: Handler<Engine>,
) -> Command<Engine> {
    Command {
        name,
        since: c"0.1.0",
        summary: c"Internal: replays what an earlier release has stored.",
        complexity: c"O(N) where N is the size of the arguments",
        access: Access::Internal,
        fast: false,
        varies: false,
        keys: &const { [KeySpec::write(1)] },
        args,
        handler,
    }
}
