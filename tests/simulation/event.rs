//! What happens in an episode, as its clients and its operator see it.

use cacheguard::cache::{Status, Token, Version};
use cacheguard::mark::{Mark, Safety};
use cacheguard::time::Millis;

use crate::checks::Guarantee;
use crate::database::Row;
use crate::keys::{Key, RowTags, Value};
use crate::redis::Item;
use crate::scenario::Memory;

pub type Client = usize;

/// A locking read.
#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub client: Client,
    pub key: Key,
    pub logical: bool,
    pub lock_ttl: Millis,
    pub wait: Millis,
    /// The age of its view, or zero if that begins after its token.
    pub lag: Millis,
    pub batch: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Reply {
    pub status: Status,
    pub value: Option<Value>,
    pub token: Option<Token>,
    pub is_handed_over: bool,
    pub floor: Option<Version>,
}

impl Reply {
    /// With `WITHTTL` and `WITHVERSION`.
    pub fn parse(items: &[Item]) -> Option<Self> {
        let [status, value, token, ttl, floor] = items else { return None };
        let status = Status::ALL.into_iter().find(|it| Some(it.name()) == status.text())?;
        Some(Self {
            status,
            value: value.text().map(Value::parse),
            token: token.text().and_then(|text| Token::parse(text.as_bytes())),
            is_handed_over: matches!(status, Status::Hit | Status::Absent) && ttl.int() == Some(0),
            floor: floor.text().map(|text| text.parse().unwrap()),
        })
    }
}

/// A write of a value, or of the null marker.
#[derive(Clone, Copy, Debug)]
pub struct Set {
    pub key: Key,
    pub value: Option<Value>,
    pub token: Option<Token>,
    pub lag: Millis,
    pub version: Option<Version>,
    pub tags: RowTags,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restart {
    /// The replica is promoted once it has caught up.
    Switchover,
    Failover,
    Shutdown,
    ShutdownNoSave,
    Crash,
}

#[derive(Debug)]
pub enum Event {
    Committed {
        row: usize,
        state: Row,
        id: Option<u32>,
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
    /// It has disconnected, or been refused for lack of memory.
    Left(Client),
    /// With the ttl that was replied: none if it was refused, and zero if it was outdated.
    Wrote(Set, Option<Millis>),
    Renewed {
        key: Key,
        token: Token,
        lock_ttl: Millis,
        held: bool,
    },
    Unlocked {
        key: Key,
        token: Token,
        pass: Millis,
        held: bool,
    },
    /// Acknowledged to the writer of `commit`. With a `hold`, that was sent as the version.
    Invalidated {
        key: Key,
        commit: Version,
        stale: Millis,
        hold: Option<Millis>,
        keeps: bool,
    },
    TagInvalidated {
        row: usize,
        commit: Version,
        stale: Millis,
    },
    /// A page's key stands for its row's tag.
    Opened {
        key: Key,
        id: u32,
        time: Millis,
        stale: Millis,
    },
    Closed {
        key: Key,
        id: u32,
    },
    Marked(Option<Mark>),
    Confirmed(Mark, Safety),
    GuardRejected,
    /// A client has seen for itself that this does not hold.
    Broken(Guarantee),
    /// The timer may have invalidated it, for a repeat or for a change whose time is up.
    Repeated(Key),
    /// By `DEL`, a flush or eviction.
    Removed {
        key: Key,
        is_evicted: bool,
    },
    GatesSet(String),
    Memory(Memory),
    /// The server has run nothing for this long.
    Stalled(Millis),
    /// It takes no writes for this long.
    Paused(Millis),
    Restarted(Restart),
    /// The restart has lost the writes after this offset.
    Lost {
        after: u64,
        is_snapshot: bool,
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
            | Self::Repeated(key)
            | Self::Removed { key, .. } => Some(key),
            _ => None,
        }
    }
}
