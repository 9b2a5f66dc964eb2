//! What happens in an episode, as the checks read it and as a trace shows it.

use std::fmt;

use cacheguard::cache::{Answer, Condition, Content, Fill, Status, Token, Version};
use cacheguard::syntax::Release;
use cacheguard::time::{Millis, NEVER};

use crate::database::Row;
use crate::keys::{Key, RowTags, Value};

pub type Client = usize;

/// A locking read.
#[derive(Clone, Copy)]
pub struct Read {
    pub client: Client,
    pub key: Key,
    pub logical: bool,
    pub lock_ttl: Millis,
    pub early: Millis,
    pub wait: Millis,
    pub batch: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Reply {
    pub answer: Answer,
    pub value: Option<Value>,
    pub floor: Option<Version>,
}

impl Reply {
    /// A client tells it by its `WITHTTL` of 0.
    pub fn is_handed_over(&self) -> bool {
        matches!(self.answer.status, Status::Hit | Status::Absent) && self.answer.ttl == 0
    }
}

/// A write of a value, or of the null marker.
#[derive(Clone, Copy)]
pub struct Set {
    pub key: Key,
    pub value: Option<Value>,
    pub content: Content,
    pub condition: Condition,
    pub version: Option<Version>,
    pub tags: RowTags,
}

impl Set {
    pub fn token(&self) -> Option<Token> {
        if let Condition::Fill(token) = self.condition { token } else { None }
    }
}

pub enum Event {
    Committed {
        row: usize,
        state: Row,
    },
    Granted {
        read: Read,
        token: Token,
        floor: Option<Version>,
    },
    Parked(Read),
    Answered {
        client: Client,
        key: Key,
        reply: Reply,
        waited: bool,
    },
    Disconnected(Client),
    Wrote(Set, Fill),
    Renewed {
        key: Key,
        token: Token,
        lock_ttl: Millis,
        held: bool,
    },
    Unlocked {
        key: Key,
        token: Token,
        how: Release,
        held: bool,
    },
    /// Acknowledged to the writer of `commit`. With a `hold`, that was sent as the version.
    Invalidated {
        key: Key,
        commit: Version,
        stale: Millis,
        hold: Option<Millis>,
    },
    TagInvalidated {
        row: usize,
        commit: Version,
        stale: Millis,
    },
    Repeated {
        key: Key,
        stale: Millis,
    },
    /// By `DEL` or eviction.
    Removed(Key),
    GatesSet(String),
    /// The server runs nothing for this long.
    Stalled(Millis),
    /// It takes no writes for this long.
    Paused(Millis),
    Restarted {
        failover: bool,
    },
}

impl Event {
    pub fn key(&self) -> Option<Key> {
        match *self {
            Self::Granted { read: Read { key, .. }, .. }
            | Self::Parked(Read { key, .. })
            | Self::Answered { key, .. }
            | Self::Wrote(Set { key, .. }, _)
            | Self::Renewed { key, .. }
            | Self::Unlocked { key, .. }
            | Self::Invalidated { key, .. }
            | Self::Repeated { key, .. }
            | Self::Removed(key) => Some(key),
            _ => None,
        }
    }
}

/// The start of its round's id, and of its holder's.
pub fn short(token: Token) -> String {
    format!("{:04x}.{:04x}", token.round >> 48, token.holder.get() >> 48)
}

fn option(name: &str, value: Option<impl fmt::Display>) -> String {
    value.map(|value| format!(" {name}{value}")).unwrap_or_default()
}

fn span(name: &str, span: Millis) -> String {
    option(name, (span != 0).then(|| format!("{span}ms")))
}

impl fmt::Display for Set {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { key, value, content, version, .. } = *self;
        write!(f, "{key} is sent {}", value.map_or("no row".into(), |value| value.to_string()))?;
        if let Content::Value { fresh_until, .. } = content {
            write!(f, ", fresh until {fresh_until}")?;
        }
        let gone_at = Some(content.gone_at()).filter(|&time| time != NEVER);
        let token = option("TOKEN ", self.token().map(short));
        write!(f, ",{}{token}{}", option("gone at ", gone_at), option("VERSION ", version))?;
        self.tags.rows().try_for_each(|row| write!(f, " t{row}"))
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&match *self {
            Self::Committed { row, state: Row { version, deleted } } => {
                format!("commit {version} {} row {row}", if deleted { "deletes" } else { "sets" })
            }
            Self::Granted { read: Read { client, key, lock_ttl, batch, .. }, token, floor } => {
                let (token, pass) = (short(token), if token.is_shared() { " shared" } else { "" });
                let rest = option("BATCH ", batch) + &option("over floor ", floor);
                format!("{key} grants client {client}{pass} token {token} for {lock_ttl}ms{rest}")
            }
            Self::Parked(Read { client, key, logical, wait, .. }) => {
                let wanted = if logical { "any" } else { "a fresh" };
                format!("{key} parks client {client} for {wait}ms, until it has {wanted} value")
            }
            Self::Answered { client, key, reply, waited } => {
                let who = if waited { "waiter" } else { "client" };
                let (status, value) = (reply.answer.status.name(), option("", reply.value));
                let handed = if reply.is_handed_over() { ", handed over" } else { "" };
                format!("{key} answers {who} {client}: {status}{value}{handed}")
            }
            Self::Disconnected(client) => format!("waiter {client} disconnects"),
            Self::Wrote(set, fill) => format!("{set}: {fill:?}"),
            Self::Renewed { key, token, lock_ttl, held } => {
                format!("{key} RENEW {} {lock_ttl}ms: {}", short(token), u8::from(held))
            }
            Self::Unlocked { key, token, how, held } => {
                format!("{key} UNLOCK {} {how:?}: {}", short(token), u8::from(held))
            }
            Self::Invalidated { key, commit, stale, hold } => {
                let hold = option("VERSION, HOLD ", hold.map(|hold| format!("{hold}ms")));
                format!("{key} is invalidated for commit {commit}{}{hold}", span("STALE ", stale))
            }
            Self::TagInvalidated { row, commit, stale } => {
                format!("tag t{row} is invalidated for commit {commit}{}", span("STALE ", stale))
            }
            Self::Repeated { key, stale } => {
                format!("{key} is invalidated AGAIN{}", span("STALE ", stale))
            }
            Self::Removed(key) => format!("{key} is deleted or evicted"),
            Self::GatesSet(ref setting) => format!("cache.gates is {setting:?}"),
            Self::Stalled(span) => format!("the server has stalled for {span}ms"),
            Self::Paused(span) => format!("writes are paused for {span}ms"),
            Self::Restarted { failover: true } => "the replica takes over".into(),
            Self::Restarted { failover: false } => "the server restarts from its RDB".into(),
        })
    }
}
