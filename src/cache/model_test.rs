//! Seeded property tests of [`State`] against a model that keeps lists instead of deadlines.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::time::{Millis, NEVER};

const LATE_FILL: Millis = 40;

/// The rules as the manual words them, counting every timer down by hand.
#[derive(Default)]
struct Model {
    /// Freshness left and life left.
    value: Option<(Millis, Millis)>,
    null: Millis,
    backoff: Millis,
    /// Every token of the open round.
    round: Vec<Token>,
    holder: Option<Token>,
    /// Time left on the last lock: negative once it has ended.
    lock: Millis,
    /// What is left of the window of each soft invalidation in this round.
    windows: Vec<Millis>,
}

impl Model {
    fn tick(&mut self) {
        self.value =
            self.value.map(|(fresh, life)| (fresh - 1, life - 1)).filter(|(_, life)| *life > 0);
        for left in
            [&mut self.null, &mut self.backoff, &mut self.lock].into_iter().chain(&mut self.windows)
        {
            *left -= 1;
        }
        if self.lock <= -LATE_FILL {
            self.close_round();
        }
    }

    fn close_round(&mut self) {
        (self.round, self.windows, self.holder) = (vec![], vec![], None);
    }

    /// The status, and whether a token comes with it.
    fn read(&self, logical: bool, early: Millis) -> (Status, bool) {
        let free = self.backoff <= 0 && (self.holder.is_none() || self.lock <= 0);
        match self.value {
            Some((fresh, _)) if fresh > 0 => (Status::Hit, free && fresh < early),
            Some(_) if logical => (Status::Stale, free),
            _ if self.null > 0 => (Status::Absent, false),
            _ if free => (Status::Miss, true),
            _ if self.backoff > 0 => (Status::Shed, false),
            _ => (Status::Busy, false),
        }
    }

    /// A value with its freshness and life, or a null marker with its life.
    fn write(&mut self, fresh: Option<Millis>, life: Millis) {
        *self = Self::default();
        match fresh {
            Some(fresh) => self.value = Some((fresh, life)).filter(|_| life > 0),
            None => self.null = life,
        }
    }

    fn is_empty(&self) -> bool {
        self.value.is_none() && self.null <= 0 && self.backoff <= 0 && self.round.is_empty()
    }
}

struct Run {
    rng: StdRng,
    now: Millis,
    state: State,
    model: Model,
    /// The database's version of the row, and the version that the key holds.
    row: u32,
    cached: u32,
    /// Recent tokens, each with the version of the row when it was granted.
    loads: Vec<(Token, u32)>,
    fills: [u32; 3],
}

impl Run {
    fn step(&mut self) {
        let load = self.loads.choose(&mut self.rng).copied();
        let lease = Lease { ttl: self.rng.random_range(1..20), late_fill: LATE_FILL };
        match (self.rng.random_range(0..12), load) {
            (0..=3, _) => self.read(lease),
            (4..=5, Some((token, row))) => self.fill(token, row),
            (6, Some((token, _))) => self.renew(token, lease),
            (7, Some((token, _))) => self.unlock(token),
            (8, _) => self.invalidate(),
            _ => self.wait(),
        }
        assert_eq!(self.state.form() == Form::NoKey, self.model.is_empty());
        let stored =
            Entry::from(&record::decode(&record::encode(&self.state, None)).unwrap().state);
        assert_eq!(stored.state(), self.state);
        if stored.fresh_until(Default::default) > self.now
            || matches!(self.state.content, Content::Null { .. })
        {
            assert_eq!(self.cached, self.row, "an old row is served as fresh");
        }
    }

    fn wait(&mut self) {
        let span = *[1, 1, 2, 5, 15, 45].choose(&mut self.rng).unwrap();
        self.now += span;
        (0..span).for_each(|_| self.model.tick());
        let ended = self.state.ends_at() <= self.now;
        self.state = self.state.at(self.now);
        assert_eq!(ended, self.state.form() == Form::NoKey, "the key expires when nothing is left");
    }

    fn read(&mut self, lease: Lease) {
        let (logical, early) = (self.rng.random(), self.rng.random_range(0..2) * 10);
        let expected = self.model.read(logical, early);
        match self.state.read(logical, early, self.now) {
            Reading::Settled(answer) => assert_eq!((answer.status, false), expected),
            Reading::Lockable { served } => {
                assert_eq!((served.map_or(Status::Miss, |answer| answer.status), true), expected);
                let token;
                (self.state, token) = self.state.lock(
                    Token::new(self.rng.random(), self.rng.random()),
                    served.is_some(),
                    lease,
                    self.now,
                );
                assert_eq!(Token::parse(&token.text()), Some(token));
                self.model.round.push(token);
                (self.model.holder, self.model.lock) = (Some(token), lease.ttl);
                self.loads.insert(0, (token, self.row));
                self.loads.truncate(3);
            }
        }
    }

    fn fill(&mut self, token: Token, row: u32) {
        let (ttl, now) = (self.rng.random_range(1..40), self.now);
        let (content, fresh, life) = match self.rng.random_range(0..4) {
            0 => (Content::Null { gone_at: now + ttl }, None, ttl),
            1 => (Content::plain(now + ttl), Some(ttl), ttl),
            2 => (Content::Value { fresh_until: now + ttl, gone_at: NEVER }, Some(ttl), NEVER),
            _ => (
                Content::Value { fresh_until: now + ttl, gone_at: now + ttl + 30 },
                Some(ttl),
                ttl + 30,
            ),
        };
        let window = self.model.windows.iter().min().copied();
        match (self.state.fill(token, content, now), self.model.round.contains(&token), window) {
            (Fill::Refused, false, _) => return self.fills[0] += 1,
            (Fill::Accepted { late }, true, None) => {
                assert_eq!(late, self.model.holder != Some(token) || self.model.lock <= 0);
                self.state = content.into();
                self.model.write(fresh, life);
                self.fills[1] += 1;
            }
            (Fill::Outdated(kept), true, Some(window)) => {
                self.state = kept.into();
                self.model.write(Some(0), if fresh.is_some() { window } else { 0 });
                self.fills[2] += 1;
            }
            disagreement => panic!("{disagreement:?}"),
        }
        self.cached = row;
    }

    fn renew(&mut self, token: Token, lease: Lease) {
        let renewed = self.state.renew(token, lease, self.now);
        assert_eq!(renewed.is_some(), self.model.holder == Some(token));
        if let Some(state) = renewed {
            (self.state, self.model.lock) = (state, lease.ttl);
        }
    }

    fn unlock(&mut self, token: Token) {
        let backoff = self.rng.random_range(0..2) * 8;
        let unlocked = self.state.unlock(token, backoff, LATE_FILL, self.now);
        assert_eq!(unlocked.is_some(), self.model.holder == Some(token));
        let Some(state) = unlocked else { return };
        self.state = state;
        (self.model.holder, self.model.lock, self.model.backoff) =
            (None, self.model.lock.min(0), backoff);
        if backoff == 0 && self.model.value.is_none_or(|(fresh, life)| fresh == life) {
            self.model.close_round();
        }
    }

    fn invalidate(&mut self) {
        let window = *[0, 10, 50].choose(&mut self.rng).unwrap();
        self.row += 1;
        self.state = self.state.invalidate(window, self.now);
        if window == 0 {
            return self.model = Model::default();
        }
        self.model.null = 0;
        self.model.value = self.model.value.map(|(_, life)| (0, life.min(window)));
        if !self.model.round.is_empty() {
            self.model.windows.push(window);
        }
    }
}

#[test]
fn the_state_machine_agrees_with_the_model_and_never_serves_an_old_row_as_fresh() {
    for seed in 0..200 {
        println!("seed {seed}");
        let mut run = Run {
            rng: StdRng::seed_from_u64(seed),
            now: 1_000_000,
            state: State::default(),
            model: Model::default(),
            row: 0,
            cached: 0,
            loads: vec![],
            fills: [0; 3],
        };
        (0..5000).for_each(|_| run.step());
        assert!(run.fills.iter().all(|&count| count > 0), "every outcome occurs: {:?}", run.fills);
    }
}
