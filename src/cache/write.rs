//! What a write does to a key's state: the rules of tokens, the fence and the floor.

use super::content::Content;
use super::floor::{Floor, Version};
use super::state::State;
use super::token::Token;
use crate::time::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Always,
    IfMissing,
    /// `None` is text that was never a token. It is refused like any dead one.
    Fill(Option<Token>),
}

#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub content: Content,
    pub version: Option<Version>,
    pub condition: Condition,
    /// What the fence says of a fill's tags: if one has been invalidated during the round, until when
    /// the fill may be kept as stale, or zero.
    pub fenced: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    /// `late` if the token's lock had ended by then.
    Accepted {
        late: bool,
    },
    /// The round was invalidated. The key takes this content instead.
    Outdated(Content),
    Refused,
}

impl State {
    /// Judges an attempt to store `content` with a token, by its round alone.
    pub fn fill(&self, token: Token, content: Content, now: Millis) -> Fill {
        let Some(round) = self.round.filter(|round| round.id == token.round) else {
            return Fill::Refused;
        };
        match round.outdated_until {
            Some(until) if until <= now => Fill::Outdated(Content::Nothing),
            Some(until) => Fill::Outdated(content.outdated(until)),
            None => {
                let on_time = round.is_held_by(token) && round.is_locked(now);
                Fill::Accepted { late: !on_time && !round.is_shared_with(token) }
            }
        }
    }

    /// Returns the verdict, and the key's next state if it changes. A good token always closes its
    /// round, even if the fence or the floor refuses its fill, so that the next caller loads.
    #[inline]
    pub fn write(&self, write: Write, now: Millis) -> (Fill, Option<Self>) {
        let fill = match write.condition {
            Condition::Fill(Some(token)) => {
                let fence = |limit| self.round.map(|round| round.outdated(limit));
                Self { round: write.fenced.map_or(self.round, fence), ..*self }.fill(
                    token,
                    write.content,
                    now,
                )
            }
            Condition::Fill(None) => Fill::Refused,
            Condition::IfMissing if !self.is_vacant() => Fill::Refused,
            Condition::IfMissing | Condition::Always => Fill::Accepted { late: false },
        };
        let content = match fill {
            Fill::Refused => return (fill, None),
            Fill::Accepted { .. } => write.content,
            Fill::Outdated(kept) => kept,
        };
        if write.fenced == Some(0) || Floor::refuses(self.floor_version(), write.version) {
            let is_fill = matches!(write.condition, Condition::Fill(_));
            return (Fill::Refused, is_fill.then_some(Self { round: None, ..*self }));
        }
        let held = self.floor.filter(|floor| floor.held_until > now);
        let (content, floor) = match (write.version, held) {
            (None, None) => return (fill, Some(content.into())),
            // It may be an old row, so it does not outlast the hold.
            (None, Some(floor)) => (content.gone_by(floor.held_until), floor),
            (Some(version), _) => {
                (content, Floor { version, held_until: held.map_or(0, |floor| floor.held_until) })
            }
        };
        (fill, Some(Self { floor: Some(floor), ..content.into() }.at(now)))
    }
}
