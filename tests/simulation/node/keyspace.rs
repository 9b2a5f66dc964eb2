//! One server's keys and tags. Whatever leaves it for a replica or a file goes as a stored record.

use cacheguard::cache::record::{self, Decoded, Tagged};
use cacheguard::cache::{Content, DbKey, Entry, Form, State};
use cacheguard::tag::{TagSet, Tags};
use cacheguard::time::Millis;

use crate::keys::{KEYS, Key, RowTags, Value};

#[derive(Clone, Copy)]
pub enum Change {
    KeepValue,
    Set(Option<Value>, RowTags),
}

pub struct Effect {
    record: Vec<u8>,
    /// `None` if the key keeps its value and its tags.
    set: Option<Option<Value>>,
}

struct Stored {
    entry: Entry,
    value: Option<Value>,
    expiry: Millis,
}

pub struct Keyspace {
    keys: [Option<Stored>; KEYS],
    pub tags: Tags,
}

impl Keyspace {
    pub fn new(secret: u64) -> Self {
        Self { keys: Default::default(), tags: Tags::new(secret) }
    }

    /// Even if its key has expired.
    pub fn entry(&self, key: Key) -> Option<&Entry> {
        self.keys[key.index()].as_ref().map(|stored| &stored.entry)
    }

    pub fn unexpired(&self, key: Key, now: Millis) -> Option<&Entry> {
        let stored = self.keys[key.index()].as_ref();
        stored.filter(|stored| stored.expiry >= now).map(|stored| &stored.entry)
    }

    pub fn state(&self, key: Key, now: Millis) -> State {
        self.unexpired(key, now).map_or_else(State::default, |entry| entry.state().at(now))
    }

    pub fn value(&self, key: Key) -> Option<Value> {
        self.keys[key.index()].as_ref()?.value
    }

    pub fn put(
        &mut self,
        key: Key,
        name: &DbKey,
        state: State,
        change: Change,
        now: Millis,
    ) -> Effect {
        let (set, tags) = match change {
            Change::KeepValue => (None, self.kept_tags(key)),
            Change::Set(value, tags) => (Some(value), Some(self.tags.attach(tags.names()))),
        };
        self.store(key, name, state, set, tags);
        Effect { record: self.record(key, set.is_some(), now), set }
    }

    pub fn apply(&mut self, key: Key, name: &DbKey, Effect { record, set }: Effect) {
        let Decoded { state, tagged } = record::decode(&record).expect("a record that we made");
        let kept = set.is_none().then(|| self.kept_tags(key)).flatten();
        let tags = tagged.map(|tagged| kept.unwrap_or_else(|| self.tags.attach(tagged.names)));
        self.store(key, name, state, set, tags);
    }

    /// What another process makes of this one's RDB.
    pub fn reloaded(&self, secret: u64, now: Millis) -> Self {
        let mut copy = Self::new(secret);
        for key in Key::all().filter(|&key| self.unexpired(key, now).is_some()) {
            let effect = Effect { record: self.record(key, true, now), set: Some(self.value(key)) };
            copy.apply(key, &key.db_key(), effect);
        }
        copy
    }

    fn record(&self, key: Key, with_names: bool, now: Millis) -> Vec<u8> {
        let entry = self.entry(key);
        let tagged = entry.and_then(Entry::tags).map(|tags| Tagged {
            as_of: self.tags.as_of(now),
            names: tags.names().filter(|_| with_names).collect(),
        });
        record::encode(&entry.map(Entry::state).unwrap_or_default(), tagged.as_ref()).to_vec()
    }

    fn kept_tags(&self, key: Key) -> Option<TagSet> {
        self.entry(key)?.tags().map(|tags| self.tags.restamp(tags))
    }

    fn store(
        &mut self,
        key: Key,
        name: &DbKey,
        state: State,
        set: Option<Option<Value>>,
        tags: Option<TagSet>,
    ) {
        let value = set.unwrap_or(self.value(key));
        let value = value.filter(|_| matches!(state.content, Content::Value { .. }));
        let entry = Entry::new(&state, tags);
        let (old, new) = (self.entry(key).and_then(Entry::tags), entry.tags());
        if old.zip(new).is_none_or(|(old, new)| !old.has_same_tags(new)) {
            old.inspect(|tags| tags.remove_key(name.db, &name.name));
            new.inspect(|tags| _ = tags.add_key(name.db, &name.name));
        }
        self.keys[key.index()] =
            (state.form() != Form::NoKey).then(|| Stored { entry, value, expiry: state.ends_at() });
    }
}
