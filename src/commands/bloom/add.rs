//! Creating a filter, and adding to one.

use std::ffi::CStr;

use super::limits::{self, Limits};
use super::{not_found, spec, store};
use crate::bloom::{Filter, Refusal, Spec};
use crate::error::{Error, Result};
use crate::host::{Argv, Ctx, Reply, Str};

pub const ADD: &CStr = c"cache.bf.add";
pub const MADD: &CStr = c"cache.bf.madd";

/// Whether an item was new.
type Outcome = std::result::Result<bool, Refusal>;

pub fn reserve(ctx: &mut Ctx, argv: Argv) -> Result {
    let spec = spec::reserve(&argv[2..])?;
    if ctx.write(argv[1]).expect::<Filter>()?.is_some() {
        return Err(Error::new("ERR item exists"));
    }
    store::create(ctx, argv[1], Filter::reserved(limits::new_chain(spec)?));
    ctx.reply().simple(c"OK");
    Ok(())
}

pub fn add(ctx: &mut Ctx, argv: Argv) -> Result {
    let out = ctx.reply();
    Adding::plain(ADD, argv).run(ctx, |outcome| send(out, outcome))
}

pub fn madd(ctx: &mut Ctx, argv: Argv) -> Result {
    batch(ctx, &Adding::plain(MADD, argv))
}

pub fn insert(ctx: &mut Ctx, argv: Argv) -> Result {
    let (create, items) = spec::insert(argv)?;
    batch(ctx, &Adding { name: argv[1], items, create, record: MADD, verbatim: false })
}

/// The reply's length is only known at the end, as a full filter cuts it short.
fn batch(ctx: &mut Ctx, adding: &Adding) -> Result {
    let mut outcomes = Vec::with_capacity(adding.items.len());
    adding.run(ctx, |outcome| outcomes.push(outcome))?;
    let out = ctx.reply();
    out.array(outcomes.len());
    outcomes.into_iter().for_each(|outcome| send(out, outcome));
    Ok(())
}

#[inline]
fn send(out: Reply, outcome: Outcome) {
    match outcome {
        Ok(new) => out.bool(new),
        Err(refusal) => out.error(&limits::cannot_add(refusal)),
    }
}

struct Adding<'a> {
    name: &'a Str,
    items: Argv<'a>,
    /// What to make of a missing key.
    create: Option<Spec>,
    /// The command that replicates accepted items.
    record: &'static CStr,
    /// The client's command is that very one, and no alias of it.
    verbatim: bool,
}

impl<'a> Adding<'a> {
    #[inline]
    fn plain(record: &'static CStr, argv: Argv<'a>) -> Self {
        let verbatim = argv[0].bytes().eq_ignore_ascii_case(record.to_bytes());
        Self { name: argv[1], items: &argv[2..], create: Some(spec::DEFAULT), record, verbatim }
    }

    /// Takes the items in runs. Nearly always there is one; between two, the shape changes, and
    /// replicas learn of that at the same point.
    #[inline]
    fn run(&self, ctx: &mut Ctx, mut tell: impl FnMut(Outcome)) -> Result {
        let mut rest = self.items;
        let mut refused = None;
        loop {
            let added = (ctx.write(self.name).expect_mut::<Filter>()?)
                .map(|filter| filter.add(rest, |new| tell(Ok(new))));
            let (taken, changed) = added.unwrap_or_default();
            if taken < rest.len() && ctx.flags().replaying() {
                self.replay(ctx, &rest[taken..], &mut tell);
                return Ok(());
            }
            if changed {
                self.replicate(ctx, &rest[..taken]);
            }
            rest = &rest[taken..];
            let Some((stuck, after)) = rest.split_first() else { return Ok(()) };
            if refused.is_none() {
                refused = self.make_room(ctx, stuck)?;
            }
            if let Some(refusal) = refused {
                tell(Err(refusal));
                if refusal == Refusal::Full {
                    return Ok(());
                }
                rest = after;
            }
        }
    }

    #[inline]
    fn replicate(&self, ctx: &mut Ctx, items: Argv) {
        if self.verbatim && items.len() == self.items.len() {
            ctx.replicate_verbatim();
        } else {
            ctx.replicate_on_key(self.record, self.name, items);
        }
        ctx.modified(self.name);
    }

    #[cold]
    fn make_room(&self, ctx: &mut Ctx, item: &Str) -> Result<Option<Refusal>> {
        let grow = |filter: &mut Filter| filter.make_room(item.bytes(), &Limits).err();
        if let Some(refused) = store::reshape(ctx, self.name, grow)? {
            return Ok(refused);
        }
        let spec = self.create.ok_or_else(not_found)?;
        if ctx.out_of_memory() {
            return Err(Error::out_of_memory());
        }
        store::create(ctx, self.name, Filter::implicit(limits::new_chain(spec)?));
        Ok(None)
    }

    /// Takes what the primary took, and leaves the shape to it.
    #[cold]
    fn replay(&self, ctx: &mut Ctx, items: Argv, tell: &mut dyn FnMut(Outcome)) {
        let mut key = ctx.write(self.name);
        let mut filter = key.native_mut::<Filter>();
        for item in items {
            tell(Ok(filter.as_mut().is_some_and(|filter| filter.replay(item.bytes()))));
        }
        drop(key);
        self.replicate(ctx, self.items);
    }
}
