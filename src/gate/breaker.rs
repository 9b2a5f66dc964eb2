//! The circuit breaker.
//!
//! The window is kept as ten counters rather than a list of loads, so it moves in steps of a tenth.

use super::spec::Limits;
use crate::time::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    Failed,
    /// The token reached nobody, so the database was never asked.
    Cancelled,
}

/// Changes with the breaker's state. A load is judged only in the epoch that admitted it, so a
/// result from before a trip says nothing about the database after it.
pub type Epoch = u64;

const STEPS: usize = 10;

#[derive(Clone, Copy, Default)]
enum Position {
    #[default]
    Closed,
    Open {
        until: Millis,
    },
    Probing {
        until: Millis,
    },
}

#[derive(Clone, Copy, Default)]
struct Step {
    number: i64,
    ended: i64,
    failed: i64,
}

#[derive(Clone, Default)]
pub struct Breaker {
    position: Position,
    epoch: Epoch,
    window: [Step; STEPS],
}

impl Breaker {
    pub fn is_closed(&self) -> bool {
        matches!(self.position, Position::Closed)
    }

    pub fn state(&self, now: Millis) -> &'static str {
        match self.position {
            Position::Closed => "closed",
            Position::Open { until } if until > now => "open",
            _ => "half-open",
        }
    }

    /// When it lets a load through, if a probe in flight stays silent.
    pub fn admits_at(&self, limits: &Limits) -> Millis {
        match self.position {
            Position::Closed => 0,
            Position::Open { until } => until,
            Position::Probing { until } => until + limits.cooldown,
        }
    }

    /// Notes a load that is let through. Unless the breaker is closed, it is the probe.
    pub fn admit(&mut self, ends_at: Millis) -> Epoch {
        if !self.is_closed() {
            self.move_to(Position::Probing { until: ends_at });
        }
        self.epoch
    }

    pub fn renew(&mut self, epoch: Option<Epoch>, ends_at: Millis) {
        if let Position::Probing { until } = &mut self.position
            && epoch == Some(self.epoch)
        {
            *until = ends_at;
        }
    }

    pub fn record(&mut self, epoch: Option<Epoch>, outcome: Outcome, limits: &Limits, now: Millis) {
        let Some(trip) = limits.trip.filter(|_| epoch == Some(self.epoch)) else { return };
        let open = Position::Open { until: now + limits.cooldown };
        match (self.position, outcome) {
            (Position::Probing { .. }, Outcome::Succeeded) => self.move_to(Position::Closed),
            (Position::Probing { .. }, Outcome::Failed) => self.move_to(open),
            (Position::Probing { .. }, Outcome::Cancelled) => {
                self.move_to(Position::Open { until: now })
            }
            (Position::Closed, Outcome::Succeeded | Outcome::Failed) => {
                let (ended, failed) = self.count(outcome == Outcome::Failed, limits.window, now);
                if ended >= limits.min_loads && failed * 1_000_000 >= ended * trip {
                    self.move_to(open);
                }
            }
            _ => {}
        }
    }

    pub fn reconfigure(&mut self, old: &Limits, new: &Limits) {
        if new.trip.is_none() {
            self.move_to(Position::Closed);
        } else if let Position::Open { until } = &mut self.position {
            *until += new.cooldown - old.cooldown;
        } else if new.window != old.window {
            self.window = Default::default();
        }
    }

    /// Adds a load to the window, and returns how many in it ended and how many failed.
    fn count(&mut self, failed: bool, window: Millis, now: Millis) -> (i64, i64) {
        let number = now * STEPS as i64 / window;
        let step = &mut self.window[number as usize % STEPS];
        if step.number != number {
            *step = Step { number, ..Step::default() };
        }
        step.ended += 1;
        step.failed += i64::from(failed);
        let recent = self.window.iter().filter(|step| number - step.number < STEPS as i64);
        recent.fold((0, 0), |(ended, failed), step| (ended + step.ended, failed + step.failed))
    }

    fn move_to(&mut self, position: Position) {
        *self = Self { position, epoch: self.epoch + 1, window: Default::default() };
    }
}
