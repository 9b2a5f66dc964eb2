//! What a key has to serve.

use crate::time::Millis;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Content {
    #[default]
    Nothing,
    /// The null marker: the row is known not to exist.
    Null { gone_at: Millis },
    /// `fresh_until` is at most `gone_at`. It is zero after an invalidation, so that no clock,
    /// however far behind, sees the value as fresh again.
    Value { fresh_until: Millis, gone_at: Millis },
}

impl Content {
    /// Stands for the null marker in place of `fresh_until`.
    pub(super) const NULL_MARKER: Millis = -1;

    /// `fresh_until` and `gone_at`, as an entry keeps them.
    pub(super) fn to_times(self) -> [Millis; 2] {
        match self {
            Self::Nothing => [0, 0],
            Self::Null { gone_at } => [Self::NULL_MARKER, gone_at],
            Self::Value { fresh_until, gone_at } => [fresh_until, gone_at],
        }
    }

    pub(super) fn from_times(times: [Millis; 2]) -> Self {
        match times {
            [_, 0] => Self::Nothing,
            [Self::NULL_MARKER, gone_at] => Self::Null { gone_at },
            [fresh_until, gone_at] => Self::Value { fresh_until, gone_at },
        }
    }

    /// A value with only a ttl.
    pub fn plain(gone_at: Millis) -> Self {
        Self::Value { fresh_until: gone_at, gone_at }
    }

    pub fn gone_at(self) -> Millis {
        match self {
            Self::Nothing => 0,
            Self::Null { gone_at } | Self::Value { gone_at, .. } => gone_at,
        }
    }

    /// A null marker is fresh for as long as it lasts.
    pub fn is_fresh(self, now: Millis) -> bool {
        match self {
            Self::Value { fresh_until, .. } => fresh_until > now,
            _ => self.gone_at() > now,
        }
    }

    /// The same content, gone by `deadline` at the latest.
    pub fn gone_by(self, deadline: Millis) -> Self {
        match self {
            Self::Nothing => self,
            Self::Null { gone_at } => Self::Null { gone_at: gone_at.min(deadline) },
            Self::Value { fresh_until, gone_at } => Self::Value {
                fresh_until: fresh_until.min(deadline),
                gone_at: gone_at.min(deadline),
            },
        }
    }

    /// What is left after a soft invalidation: a value turns stale and a null marker goes.
    pub(super) fn outdated(self, gone_at: Millis) -> Self {
        match self {
            Self::Value { .. } => Self::Value { fresh_until: 0, gone_at },
            _ => Self::Nothing,
        }
    }
}
