//! The filter's commands.

use std::ffi::CStr;

use super::query::Field;
use super::rebuild::{GuardKeyword, Step};
use super::spec::InsertKeyword;
use super::{add, dump, query, rebuild};
use crate::commands::apply::check_replaying;
use crate::engine::Engine;
use crate::host::redis::Access::*;
use crate::host::redis::{Arg, Command, Handler, KeySpec};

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
    Command::new(c"cache.bfreserve", c"0.1.0", Grow, handler!(add::reserve))
        .summary(c"Creates an empty Bloom filter, which does not guard yet.")
        .fast(c"O(1)")
        .takes(&[KeySpec::write(1)], &[KEY, RATE, CAPACITY, EXPANSION, NONSCALING]),
    Command::new(c"cache.bfadd", c"0.1.0", Write, handler!(add::add))
        .summary(c"Adds an item to a filter, creating the filter if need be.")
        .fast(c"O(L) where L is the number of layers")
        .takes(&[KeySpec::read_write(1)], &[KEY, ITEM]),
    Command::new(c"cache.bfmadd", c"0.1.0", Write, handler!(add::madd))
        .summary(c"Adds items to a filter, creating the filter if need be.")
        .fast(c"O(N * L) where N is the number of items and L the number of layers")
        .takes(&[KeySpec::read_write(1)], &[KEY, ITEM.repeated()]),
    Command::new(c"cache.bfinsert", c"0.1.0", Write, handler!(add::insert))
        .summary(c"Adds items to a filter, with options for creating it.")
        .fast(c"O(N * L) where N is the number of items and L the number of layers")
        .takes(
            &[KeySpec::read_write(1)],
            &[
                KEY,
                CAPACITY.after(InsertKeyword::Capacity.spelling()).optional(),
                RATE.after(InsertKeyword::Error.spelling()).optional(),
                EXPANSION,
                Arg::flag(InsertKeyword::NoCreate.spelling()).optional(),
                NONSCALING,
                ITEM.after(InsertKeyword::Items.spelling()).repeated(),
            ],
        ),
    Command::new(c"cache.bfexists", c"0.1.0", Read, handler!(query::exists))
        .summary(c"Tells whether an item may have been added to a filter.")
        .fast(c"O(L) where L is the number of layers")
        .takes(&[KeySpec::read(1)], &[KEY, ITEM]),
    Command::new(c"cache.bfmexists", c"0.1.0", Read, handler!(query::mexists))
        .summary(c"Tells whether each item may have been added to a filter.")
        .fast(c"O(N * L) where N is the number of items and L the number of layers")
        .takes(&[KeySpec::read(1)], &[KEY, ITEM.repeated()]),
    Command::new(c"cache.bfcard", c"0.1.0", Read, handler!(query::card))
        .summary(c"Returns how many adds to a filter were new.")
        .fast(c"O(L) where L is the number of layers")
        .takes(&[KeySpec::read(1)], &[KEY]),
    Command::new(c"cache.bfinfo", c"0.1.0", Read, handler!(query::info))
        .summary(c"Returns a filter's capacity, size, layers, items and expansion.")
        .fast(c"O(L) where L is the number of layers")
        .takes(
            &[KeySpec::read(1)],
            &[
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
        ),
    Command::new(c"cache.bfscandump", c"0.1.0", Read, handler!(dump::scandump))
        .summary(c"Returns the next chunk of a filter's dump.")
        .slow(c"O(N) where N is the size of the chunk")
        .takes(&[KeySpec::read(1)], &[KEY, CURSOR]),
    Command::new(c"cache.bfloadchunk", c"0.1.0", Write, handler!(dump::loadchunk))
        .summary(c"Loads the next chunk of a filter's dump.")
        .slow(c"O(N) where N is the size of the chunk")
        .takes(&[KeySpec::write(1)], &[KEY, CURSOR, Arg::text(c"data")]),
];

pub static OWN: &[Command<Engine>] = &[
    Command::new(c"cache.bfrebuild", c"0.1.0", Write, handler!(rebuild::rebuild))
        .summary(c"Begins, commits or aborts the replacement of a filter that stays in service.")
        .slow(c"O(1)")
        .varies()
        .takes(
            &[KeySpec::write(1)],
            &[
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
        ),
    Command::new(c"cache.bfguard", c"0.3.0", Write, handler!(rebuild::guard))
        .summary(c"Says that a filter holds every row, so that it guards, or limits for how long.")
        .fast(c"O(L) where L is the number of layers")
        .takes(
            &[KeySpec::write(1)],
            &[KEY, Arg::text(c"time").after(GuardKeyword::For.spelling()).optional()],
        ),
    Command::new(c"cache.bfcheck", c"0.1.0", Read, handler!(query::check))
        .summary(c"Gives the guard's verdict on each item: 0 certainly absent, 1 let through.")
        .fast(c"O(N * L) where N is the number of items and L the number of layers")
        .takes(&[KeySpec::read(1)], &[KEY, ITEM.repeated()]),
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
    Command::new(name, c"0.1.0", Internal, handler)
        .summary(c"Internal: replays what an earlier release has stored.")
        .slow(c"O(N) where N is the size of the arguments")
        .takes(&const { [KeySpec::write(1)] }, args)
}
