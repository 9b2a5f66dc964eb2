//! Moves a [`State`] in and out of its key, as nothing, a string or an entry.
//!
//! What is replicated is the result, with absolute times: `DEL`, `SET ... PXAT`, or an entry's effect.

pub use super::effect::KeyspaceEvent;
use super::effect::effect;
use crate::cache::{Content, Entry, Form, State, record};
use crate::engine::effects::APPLY;
use crate::engine::tags::index;
use crate::engine::{loads, waiters};
use crate::error::{Error, Result};
use crate::host::{
    self, Ctx, EventClass, Key, KeyMut, Kind, OwnedStr, Packed, Registered, Registration, Str, Word,
};
use crate::tag::TagSet;
use crate::time::{Millis, NEVER};
use crate::words::Record;

impl Registered for Entry {
    #[inline]
    fn registration() -> &'static Registration<Self> {
        static REGISTRATION: Registration<Entry> = Registration::new();
        &REGISTRATION
    }
}

pub struct Change<'a> {
    pub state: State,
    /// `None` keeps the key's present value, if the state has one.
    pub value: Option<&'a Str>,
    pub event: KeyspaceEvent,
}

impl Change<'_> {
    pub fn keeping_value(state: State, event: KeyspaceEvent) -> Self {
        Self { state, value: None, event }
    }
}

/// The whole of a hit. A string needs no clock, as the server has already checked its expiry.
#[inline(always)]
pub fn fresh_value<'k>(key: &'k Key) -> Option<&'k [u8]> {
    if key.kind() == Kind::String {
        return key.string();
    }
    key.native::<Entry>().filter(|entry| entry.is_fresh(host::now())).map(Packed::tail)
}

/// A fresh value, and for how long it stays so, or `NEVER`.
#[inline(always)]
pub fn fresh_value_and_time<'k>(key: &'k Key) -> Option<(&'k [u8], Millis)> {
    let (value, fresh_until) = match key.string() {
        Some(value) => (value, NEVER),
        None => key.native::<Entry>().map(|entry| (entry.tail(), entry.fresh_until()))?,
    };
    match fresh_until.min(key.expiry()) {
        NEVER => Some((value, NEVER)),
        until => Some((value, until - host::now())).filter(|(_, left)| *left > 0),
    }
}

/// The value, fresh or not.
pub fn value<'k>(key: &'k Key) -> Option<&'k [u8]> {
    key.string()
        .or_else(|| key.native::<Entry>().filter(|entry| entry.has_value()).map(Packed::tail))
}

/// `None` for a missing key or a string, and `WRONGTYPE` for a key that is not the cache's.
pub fn entry<'k>(key: &'k Key) -> Result<Option<&'k Packed<Entry>>> {
    if key.kind() == Kind::Other { key.expect() } else { Ok(None) }
}

pub fn state(key: &Key, now: Millis) -> Result<State> {
    let stored = match entry(key)? {
        Some(entry) => entry.state(),
        None if key.kind() == Kind::String => Content::plain(NEVER).into(),
        None => return Ok(State::default()),
    };
    // A user's EXPIRE becomes the content's own deadline, so that a later lock cannot undo it.
    Ok(State { content: stored.content.gone_by(key.expiry()), ..stored }.at(now))
}

pub fn check_size(value: &[u8]) -> Result {
    if value.len() > Packed::<Entry>::LONGEST_TAIL {
        return Err(Error::new("ERR value is too large: an entry holds less than 4 GiB"));
    }
    Ok(())
}

/// Opens the key and makes the change that `decide` asks for, if any. Returns whether it did.
#[inline]
pub fn update<'v>(
    ctx: &mut Ctx,
    name: &Str,
    decide: impl FnOnce(&Key) -> Result<Option<Change<'v>>>,
) -> Result<bool> {
    let key = ctx.write(name);
    let Some(change) = decide(&key)? else { return Ok(false) };
    put(key, change)?.publish(ctx, name);
    Ok(true)
}

/// A change that has been made to a key, and that nobody else knows of yet.
#[must_use]
pub enum Stored<'a> {
    Nothing,
    Deletion,
    String {
        value: &'a Str,
        expiry: Millis,
    },
    /// An entry has turned back into a string, so its value had to be copied.
    KeptString {
        value: OwnedStr,
        expiry: Millis,
    },
    Entry {
        record: Record,
        value: Option<&'a Str>,
        expiry: Millis,
        event: KeyspaceEvent,
    },
}

/// Makes the change and closes the key, as publishing it can run another module's code. Content that
/// is kept keeps its tags.
#[inline]
pub fn put<'v>(key: KeyMut, change: Change<'v>) -> Result<Stored<'v>> {
    let tags = kept_tags(&key, change.event);
    put_tagged(key, change, tags)
}

pub(super) fn kept_tags(key: &Key, event: KeyspaceEvent) -> Option<TagSet> {
    let tags = key.native::<Entry>().filter(|_| event != KeyspaceEvent::Set)?.tags()?;
    Some(index::with(|all| all.restamp(tags)))
}

#[inline]
pub fn put_tagged<'v>(
    mut key: KeyMut,
    change: Change<'v>,
    tags: Option<TagSet>,
) -> Result<Stored<'v>> {
    let Change { state, value, event } = change;
    let (expiry, tags) = (state.ends_at(), tags.filter(|_| state.content != Content::Nothing));
    Ok(match (if tags.is_some() { Form::Entry } else { state.form() }, value) {
        (Form::NoKey, _) if key.kind() == Kind::Missing => Stored::Nothing,
        (Form::NoKey, _) => {
            key.delete();
            Stored::Deletion
        }
        (Form::String, Some(value)) => {
            key.set_string(value, expiry);
            Stored::String { value, expiry }
        }
        (Form::String, None) => {
            let value = OwnedStr::new(self::value(&key).unwrap_or_default());
            key.set_string(&value, expiry);
            Stored::KeptString { value, expiry }
        }
        (Form::Entry, _) => {
            let tagged = tags.as_ref().map(|tags| index::tagged(tags, event == KeyspaceEvent::Set));
            let record = record::encode(&state, tagged.as_ref());
            put_entry(&mut key, Entry::new(&state, tags), value, expiry)?;
            Stored::Entry { record, value, expiry, event }
        }
    })
}

impl Stored<'_> {
    /// Tells replicas, the AOF, waiters and subscribers. Waiters learn of a deleted or replaced
    /// entry from its `unlinked`.
    #[inline]
    pub fn publish(self, ctx: &mut Ctx, name: &Str) {
        match self {
            Self::Nothing => {}
            Self::Deletion => {
                ctx.replicate(c"DEL", &[Word::Str(name)]);
                ctx.changed(name, EventClass::Generic, c"del");
            }
            Self::String { value, expiry } => {
                // A line that queues at a gate waits on a missing key, with no entry to unlink.
                waiters::wake(ctx.db(), name);
                publish_string(ctx, name, value, expiry);
            }
            Self::KeptString { value, expiry } => publish_string(ctx, name, &value, expiry),
            Self::Entry { record, value, expiry, event } => {
                waiters::wake(ctx.db(), name);
                ctx.replicate(APPLY, &effect(name, event, &record, expiry, value.map(Word::Str)));
                ctx.changed(name, EventClass::Module, event.name());
            }
        }
    }
}

fn publish_string(ctx: &mut Ctx, name: &Str, string: &Str, expiry: Millis) {
    ctx.replicate_set(name, string, expiry);
    ctx.changed(name, EventClass::String, c"set");
    if expiry != NEVER {
        ctx.notify(name, EventClass::Generic, c"expire");
    }
}

pub(super) fn put_entry(
    key: &mut KeyMut,
    mut entry: Entry,
    given: Option<&Str>,
    expiry: Millis,
) -> Result {
    let bytes = given.map(Str::bytes).or_else(|| value(key)).filter(|_| entry.has_value());
    if entry.has_value() && bytes.is_none() {
        // There is no value to keep: a writable replica has lost it, or it expired this instant.
        entry = Entry::from(&State { content: Content::Nothing, ..entry.state() });
    }
    let bytes = bytes.unwrap_or_default();
    check_size(bytes)?;
    let old = key.native::<Entry>();
    let (old_tags, tags) = (old.and_then(|old| old.tags()), entry.tags());
    if old_tags.or(tags).is_some()
        && old_tags.zip(tags).is_none_or(|(old, new)| !old.has_same_tags(new))
    {
        let (db, name) = key.location();
        old_tags.into_iter().for_each(|tags| index::remove_key(tags, db, name.bytes()));
        tags.into_iter().for_each(|tags| index::add_key(tags, db, name.bytes()));
    }
    if let Some(old) = old {
        let lock = |entry: &Entry| entry.round().map(|round| (round.holder, round.lock_until));
        if lock(old) != lock(&entry) {
            loads::lock_removed(key.location().1, old.round());
        }
        if std::ptr::eq(old.tail(), bytes) || old.tail().len() + bytes.len() == 0 {
            **key.native_mut().expect("an entry") = entry;
        } else {
            let packed = Packed::with_tail(entry, bytes);
            key.swap_native(packed);
        }
    } else {
        let packed = Packed::with_tail(entry, bytes);
        key.set_native(packed);
    }
    key.set_expiry(expiry);
    Ok(())
}
