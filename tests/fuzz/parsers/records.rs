//! The record in an effect or an RDB is refused, or can be used and stored again.

use std::num::NonZeroU64;

use cacheguard::cache::{Content, DbKey, Entry, Lease, Pending, Repeat, Schedule, State, Token};
use cacheguard::time::{Millis, NEVER};

use super::{Bytes, Parser};

pub const PARSER: Parser = Parser { valid, check };

const NOW: Millis = 1_800_000_000_000;
const LEASE: Lease = Lease { ttl: 3000, late_fill: 30_000 };
const TOKEN: Token = Token { round: 7, holder: NonZeroU64::MAX };
const VALUE: Content = Content::Value { fresh_until: NOW + 1000, gone_at: NOW + 60_000 };

fn valid() -> Vec<Vec<Bytes>> {
    let locked = State::from(VALUE).lock(TOKEN, LEASE, NOW).0;
    let states = [
        Content::Null { gone_at: NOW + 1000 }.into(),
        locked.invalidate(5000, NOW),
        locked.unlock(TOKEN, 1000, LEASE.late_fill, NOW).unwrap(),
    ];
    let mut schedule = Schedule::new();
    let repeats = [1000, 2000]
        .map(|delay| schedule.add(DbKey::new(0, b"k"), Repeat { due: NOW + delay, stale: delay }));
    let entries = states.iter().map(|state| Entry::from(state).encode());
    entries.chain(repeats.iter().map(Pending::encode)).map(|it| vec![it.to_vec()]).collect()
}

fn check(parts: &[Bytes]) -> bool {
    let record = parts.concat();
    let by_kind = [Entry::decode(&record).map(entry), Pending::decode(&record).map(repeats)];
    by_kind.iter().any(Option::is_some)
}

fn entry(entry: Entry) {
    let reloads = |state: State| {
        let record = Entry::from(&state).encode();
        assert_eq!(Entry::decode(&record).map(|entry| entry.state()), Some(state));
    };
    reloads(entry.state());
    let state = entry.state().at(NOW);
    state.read(true, 500, NOW);
    let (locked, token) = state.lock(TOKEN, LEASE, NOW);
    locked.fill(token, VALUE, NOW);
    reloads(state.invalidate(5000, NOW));
    reloads(locked.renew(token, LEASE, NOW).unwrap());
    reloads(locked.unlock(token, 1000, LEASE.late_fill, NOW).unwrap());
}

fn repeats(pending: Pending) {
    let (mut schedule, key) = (Schedule::new(), DbKey::new(0, b"k"));
    schedule.set(key.clone(), Some(pending));
    for pending in [pending, schedule.add(key, Repeat { due: NOW, stale: 1000 })] {
        assert_eq!(Pending::decode(&pending.encode()), Some(pending));
    }
    while schedule.take_due(NEVER).is_some() {}
    assert_eq!((schedule.repeats(), schedule.memory()), (0, 0));
}
