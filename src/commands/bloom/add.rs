//! Creating a filter, and adding to one.

use std::ffi::CStr;

use super::errors::not_found;
use super::spec;
use crate::bloom::{Filter, Refusal, Spec};
use crate::engine::bloom::limits::{self, Limits};
use crate::engine::bloom::{StoredFilter, discard, store};
use crate::engine::{Engine, memory};
use crate::error::{Error, Result};
use crate::host::{Argument, Call, Key, KeyMut, KeyName, Reply, Word};

const ADD: &CStr = c"cache.bfadd";
const MADD: &CStr = c"cache.bfmadd";

/// Whether an item was new.
type Outcome = std::result::Result<bool, Refusal>;

pub fn reserve(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let spec = spec::reserve(&argv[2..])?;
    if call.write(call.key(&argv[1])).expect::<StoredFilter>()?.is_some() {
        return Err(Error::new("ERR item exists"));
    }
    store::create(
        engine,
        call,
        call.key(&argv[1]),
        Filter::reserved(limits::new_chain(engine, spec)?),
    );
    call.reply().simple(c"OK");
    Ok(())
}

pub fn add(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let out = call.reply();
    Adding::plain(ADD, call.key(&argv[1]), argv)
        .run(engine, call, |outcome| send(engine, out, outcome))
}

pub fn madd(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    batch(engine, call, &Adding::plain(MADD, call.key(&argv[1]), argv))
}

pub fn insert(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let (create, items) = spec::insert(argv)?;
    batch(
        engine,
        call,
        &Adding { name: call.key(&argv[1]), items, create, record: MADD, verbatim: false },
    )
}

/// The reply's length is only known at the end, as a full filter cuts it short.
fn batch(engine: &Engine, call: &mut impl Call, adding: &Adding<impl Argument>) -> Result {
    let mut outcomes = Vec::with_capacity(adding.items.len());
    adding.run(engine, call, |outcome| outcomes.push(outcome))?;
    let out = call.reply();
    out.array(outcomes.len());
    outcomes.into_iter().for_each(|outcome| send(engine, out, outcome));
    Ok(())
}

#[inline]
fn send(engine: &Engine, out: impl Reply, outcome: Outcome) {
    match outcome {
        Ok(new) => out.bool(new),
        Err(refusal) => out.error(&limits::cannot_add(engine, refusal)),
    }
}

struct Adding<'a, A> {
    name: KeyName<'a>,
    items: &'a [A],
    /// What to make of a missing key.
    create: Option<Spec>,
    /// The command that replicates accepted items.
    record: &'static CStr,
    /// The client's command can be replicated as it is.
    verbatim: bool,
}

impl<'a, A: Argument> Adding<'a, A> {
    #[inline]
    fn plain(record: &'static CStr, name: KeyName<'a>, argv: &'a [A]) -> Self {
        // A replica need not have `cache.bf-aliases` on, so `BF.ADD` will not do.
        let verbatim =
            argv[0].bytes().first().is_some_and(|first| first.eq_ignore_ascii_case(&b'c'));
        Self { name, items: &argv[2..], create: Some(spec::DEFAULT), record, verbatim }
    }

    /// Takes the items in runs. Nearly always there is one; between two, the shape changes, and
    /// replicas learn of that at the same point.
    #[inline]
    fn run(&self, engine: &Engine, call: &mut impl Call, mut tell: impl FnMut(Outcome)) -> Result {
        let mut rest = self.items;
        let mut refused = None;
        loop {
            let added = (call.write(self.name).expect_mut::<StoredFilter>()?)
                .map(|filter| filter.add(rest, |new| tell(Ok(new))));
            let (taken, changed) = added.unwrap_or_default();
            if taken < rest.len() && call.flags().replaying() {
                self.replay(call, &rest[taken..], &mut tell);
                return Ok(());
            }
            if changed {
                self.replicate(call, &rest[..taken]);
            }
            rest = &rest[taken..];
            let Some((stuck, after)) = rest.split_first() else { return Ok(()) };
            if refused.is_none() {
                refused = self.make_room(engine, call, stuck)?;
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
    fn replicate(&self, call: &mut impl Call, items: &[impl Argument]) {
        if self.verbatim && items.len() == self.items.len() {
            call.replicate_verbatim();
        } else {
            let words: Vec<_> = items.iter().map(|item| Word::Str(item.text())).collect();
            call.replicate(self.record, self.name, &words);
        }
        call.modified(self.name);
    }

    #[cold]
    fn make_room(
        &self,
        engine: &Engine,
        call: &mut impl Call,
        item: &A,
    ) -> Result<Option<Refusal>> {
        let grow =
            |filter: &mut Filter| filter.make_room(item.bytes(), &Limits(engine), discard).err();
        if let Some(refused) = store::reshape(engine, call, self.name, grow)? {
            return Ok(refused);
        }
        let spec = self.create.ok_or_else(not_found)?;
        if memory::is_full(call) {
            return Err(Error::out_of_memory());
        }
        store::create(engine, call, self.name, Filter::implicit(limits::new_chain(engine, spec)?));
        Ok(None)
    }

    /// Takes what the primary took, and leaves the shape to it.
    #[cold]
    fn replay(&self, call: &mut impl Call, items: &[impl Argument], tell: &mut dyn FnMut(Outcome)) {
        let mut key = call.write(self.name);
        let mut filter = key.native_mut::<StoredFilter>();
        for item in items {
            tell(Ok(filter.as_mut().is_some_and(|filter| filter.replay(item.bytes()))));
        }
        drop(key);
        self.replicate(call, self.items);
    }
}
