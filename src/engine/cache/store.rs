//! Moves a [`State`] in and out of its key, as nothing, a string or an entry.
//!
//! What is replicated is the result, with absolute times: `DEL`, `SET ... PXAT`, or an entry's effect.

pub use super::effect::KeyspaceEvent;
use super::effect::effect;
use crate::cache::{Content, Entry, Form, State, record};
use crate::engine::effects::APPLY;
use crate::engine::recovery::distrust;
use crate::engine::tag::index;
use crate::engine::{Engine, commands_seen, load, wait};
use crate::error::{Error, Result};
use crate::host::redis::Constant;
use crate::host::{
    Argument, Context, EventClass, Key, KeyMut, KeyName, Kind, Packed, Registered, Registration,
    Str, Word,
};
use crate::tag::TagSet;
use crate::time::{Millis, NEVER};
use crate::words::Record;

impl Registered for Entry {
    #[inline]
    fn registration() -> &'static Registration<Self> {
        static REGISTRATION: Registration<Entry> = Registration::empty();
        &REGISTRATION
    }
}

pub struct Change<'a> {
    pub state: State,
    /// `None` keeps the key's present value, if the state has one.
    pub value: Option<Str<'a>>,
    pub event: KeyspaceEvent,
}

impl Change<'_> {
    pub fn keeping_value(state: State, event: KeyspaceEvent) -> Self {
        Self { state, value: None, event }
    }
}

#[inline(always)]
fn fresh_until(engine: &Engine, entry: &Entry) -> Millis {
    entry.fresh_until(|| engine.tags.with(|tags| tags.latest_invalidation()))
}

/// The whole of a hit. A string needs no clock, as the server has already checked its expiry.
#[inline(always)]
pub fn fresh_value<'k>(engine: &Engine, key: &'k impl Key) -> Option<&'k [u8]> {
    if key.kind() == Kind::String {
        return key.string();
    }
    key.native::<Entry>()
        .filter(|entry| fresh_until(engine, entry) > engine.host.now())
        .map(Packed::tail)
}

/// A fresh value, and for how long it stays so, or `NEVER`.
#[inline(always)]
pub fn fresh_value_and_time<'k>(engine: &Engine, key: &'k impl Key) -> Option<(&'k [u8], Millis)> {
    let (value, fresh_until) = match key.string() {
        Some(value) => (value, NEVER),
        None => key.native::<Entry>().map(|entry| (entry.tail(), fresh_until(engine, entry)))?,
    };
    match fresh_until.min(key.expiry()) {
        NEVER => Some((value, NEVER)),
        until => Some((value, until - engine.host.now())).filter(|(_, left)| *left > 0),
    }
}

/// The value, fresh or not.
pub fn value(key: &impl Key) -> Option<&[u8]> {
    key.string()
        .or_else(|| key.native::<Entry>().filter(|entry| entry.has_value()).map(Packed::tail))
}

/// `None` for a missing key or a string, and `WRONGTYPE` for a key that is not the cache's.
pub fn entry(key: &impl Key) -> Result<Option<&Packed<Entry>>> {
    if key.kind() == Kind::Other { key.expect() } else { Ok(None) }
}

pub fn state(key: &impl Key, now: Millis) -> Result<State> {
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
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    now: Millis,
    decide: impl FnOnce(State) -> Option<Change<'v>>,
) -> Result<bool> {
    let key = ctx.write(name);
    let Some(change) = decide(state(&key, now)?) else { return Ok(false) };
    put(engine, key, name, change)?.publish(engine, ctx, name);
    Ok(true)
}

/// A change that has been made to a key, and that nobody else knows of yet.
#[must_use]
pub enum Stored<'a> {
    Nothing,
    Deletion,
    String {
        value: Str<'a>,
        expiry: Millis,
    },
    /// An entry has turned back into a string, so its value had to be copied.
    KeptString {
        value: Box<dyn Argument>,
        expiry: Millis,
    },
    Entry {
        record: Record,
        value: Option<Str<'a>>,
        expiry: Millis,
        event: KeyspaceEvent,
    },
}

/// Makes the change and closes the key, as publishing it can run another module's code. Content that
/// is kept keeps its tags.
#[inline]
pub fn put<'v>(
    engine: &Engine,
    key: impl KeyMut,
    name: KeyName,
    change: Change<'v>,
) -> Result<Stored<'v>> {
    let tags = kept_tags(engine, &key, change.event);
    put_tagged(engine, key, name, change, tags)
}

pub(super) fn kept_tags(engine: &Engine, key: &impl Key, event: KeyspaceEvent) -> Option<TagSet> {
    let tags = key.native::<Entry>().filter(|_| event != KeyspaceEvent::Set)?.tags()?;
    Some(engine.tags.with(|all| all.restamp(tags)))
}

#[inline]
pub fn put_tagged<'v>(
    engine: &Engine,
    mut key: impl KeyMut,
    name: KeyName,
    change: Change<'v>,
    tags: Option<TagSet>,
) -> Result<Stored<'v>> {
    let Change { state, value, event } = change;
    let (expiry, tags) = (state.ends_at(), tags.filter(|_| state.content != Content::Nothing));
    // Turning back into a string would count as a write, and so make it trusted.
    let stays_entry =
        || state.form() == Form::String && value.is_none() && distrust::applies_to(engine, name);
    Ok(match (if tags.is_some() || stays_entry() { Form::Entry } else { state.form() }, value) {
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
            let value = engine.host.string(self::value(&key).unwrap_or_default());
            key.set_string(value.text(), expiry);
            Stored::KeptString { value, expiry }
        }
        (Form::Entry, _) => {
            let tagged =
                tags.as_ref().map(|tags| index::tagged(engine, tags, event == KeyspaceEvent::Set));
            let record = record::encode(&state, tagged.as_ref());
            put_entry(
                engine,
                &mut key,
                name,
                Entry::new(&state, tags),
                value.map(Str::bytes),
                expiry,
            )?;
            Stored::Entry { record, value, expiry, event }
        }
    })
}

/// Sends a key's entry to the replicas whole, and changes nothing.
pub fn replicate_entry(engine: &Engine, ctx: &mut impl Context, name: KeyName) {
    let key = ctx.write_untouched(name);
    let Some(entry) = key.native::<Entry>() else { return };
    let tagged = entry.tags().map(|tags| index::tagged(engine, tags, true));
    let record = record::encode(&entry.state(), tagged.as_ref());
    let (value, expiry) = (engine.host.string(entry.tail()), key.expiry());
    drop(key);
    let value = Some(Word::Str(value.text()));
    ctx.replicate(APPLY, name, &effect(KeyspaceEvent::Set, &record, expiry, value));
    distrust::restate(engine, ctx, name);
}

impl Stored<'_> {
    /// Tells replicas, the AOF, waiters and subscribers. Waiters learn of a deleted or replaced
    /// entry from its `unlinked`.
    #[inline]
    pub fn publish(self, engine: &Engine, ctx: &mut impl Context, name: KeyName) {
        match self {
            Self::Nothing => {}
            Self::Deletion => {
                ctx.replicate(c"DEL", name, &[]);
                ctx.changed(name, EventClass::Generic, c"del");
            }
            Self::String { value, expiry } => {
                // A line that queues at a gate waits on a missing key, with no entry to unlink.
                wait::wake(engine, name);
                publish_string(ctx, name, value, expiry);
            }
            Self::KeptString { value, expiry } => publish_string(ctx, name, value.text(), expiry),
            Self::Entry { record, value, expiry, event } => {
                wait::wake(engine, name);
                ctx.replicate(APPLY, name, &effect(event, &record, expiry, value.map(Word::Str)));
                ctx.changed(name, EventClass::Module, event.name());
            }
        }
    }
}

fn publish_string(ctx: &mut impl Context, name: KeyName, string: Str, expiry: Millis) {
    static PXAT: Constant = Constant::new(b"PXAT");
    let words = [Word::Str(string), Word::Constant(&PXAT), Word::Int(expiry)];
    ctx.replicate(c"SET", name, &words[..if expiry == NEVER { 1 } else { 3 }]);
    ctx.changed(name, EventClass::String, c"set");
    if expiry != NEVER {
        ctx.notify(name, EventClass::Generic, c"expire");
    }
}

pub(super) fn put_entry(
    engine: &Engine,
    key: &mut impl KeyMut,
    name: KeyName,
    mut entry: Entry,
    given: Option<&[u8]>,
    expiry: Millis,
) -> Result {
    let bytes = given.or_else(|| value(key)).filter(|_| entry.has_value());
    if entry.has_value() && bytes.is_none() {
        // There is no value to keep: a writable replica has lost it, or it expired this instant.
        entry = Entry::from(&State { content: Content::Nothing, ..entry.state() });
    }
    let bytes = bytes.unwrap_or_default();
    check_size(bytes)?;
    let old = key.native::<Entry>();
    let (old_tags, tags) = (old.and_then(|old| old.tags()), entry.tags());
    tags.inspect(|tags| tags.note_entry(expiry));
    if old_tags.or(tags).is_some()
        && old_tags.zip(tags).is_none_or(|(old, new)| !old.has_same_tags(new))
    {
        old_tags.into_iter().for_each(|tags| index::remove_key(engine, tags, name));
        tags.into_iter().for_each(|tags| index::add_key(engine, tags, name));
    }
    if let Some(old) = old {
        let lock = |entry: &Entry| entry.round().map(|round| (round.holder, round.lock_until));
        if lock(old) != lock(&entry) {
            load::lock_removed(engine, name, old.round());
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
        commands_seen::entry_added(engine, name);
    }
    key.set_expiry(expiry);
    Ok(())
}
