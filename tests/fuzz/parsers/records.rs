//! The record in an effect or an RDB is refused, or can be used and stored again.

use std::num::NonZeroU64;

use cacheguard::cache::record::{self, Decoded, Tagged};
use cacheguard::cache::*;
use cacheguard::change::{Change, ChangeId};
use cacheguard::key::DbKey;
use cacheguard::stamp::Stamp;
use cacheguard::tag::{TagInvalidation, Tags};
use cacheguard::time::{HOUR, Millis, NEVER};

use super::{Bytes, Parser};

pub const PARSER: Parser = Parser { valid, check };

const NOW: Millis = 1_800_000_000_000;
const LEASE: Lease = Lease { ttl: 3000, late_fill: 30_000 };
const TOKEN: Token = Token { round: 7, holder: NonZeroU64::new(8).unwrap() };
const VALUE: Content = Content::Value { fresh_until: NOW + 1000, gone_at: NOW + 60_000 };

fn valid() -> Vec<Vec<Bytes>> {
    let (locked, token) = State::from(VALUE).lock(TOKEN, true, LEASE, NOW);
    let states = [
        Content::Null { gone_at: NOW + 1000 }.into(),
        locked.invalidate(5000, NOW),
        locked.unlock(token, 1000, LEASE.late_fill, NOW).unwrap(),
        locked.pass(token, 1000, LEASE.late_fill, NOW).unwrap(),
        locked.hold(Some(42), NOW + 10_000),
    ];
    let tagged = Tagged { as_of: Stamp::before(NOW), names: vec![b"product:1", b"list"] };
    let mut records: Vec<_> = states.iter().map(|state| record::encode(state, None)).collect();
    records.push(record::encode(&locked, Some(&tagged)));
    records.push(TagInvalidation::new(5000, 10_000, NOW).encode());
    let (id, opened) = (ChangeId(7), Default::default());
    records.push(Change { id, closes_at: NOW, stale: 5000, keeps: true, opened }.encode());
    let mut schedule = Schedule::new();
    for delay in [1000, 2000] {
        let repeat = Repeat { due: NOW + delay, stale: delay };
        records.push(schedule.add(DbKey::new(0, b"k"), repeat).encode());
    }
    records.iter().map(|record| vec![record.to_vec()]).collect()
}

fn check(parts: &[Bytes]) -> bool {
    let record = parts.concat();
    let by_kind = [
        record::decode(&record).map(entry),
        Pending::decode(&record).map(repeats),
        TagInvalidation::decode(&record).map(tag_invalidation),
        Change::decode(&record).map(|change| assert_eq!(*change.encode(), record)),
    ];
    by_kind.iter().any(Option::is_some)
}

/// A state is the same after being kept in an entry, and after being stored.
fn reloads(state: State) {
    assert_eq!(Entry::from(&state).state(), state);
    assert_eq!(record::decode(&record::encode(&state, None)).map(|it| it.state), Some(state));
}

fn entry(decoded: Decoded) {
    let again = record::encode(&decoded.state, decoded.tagged.as_ref());
    assert_eq!(record::decode(&again).as_ref(), Some(&decoded));
    if let Some(Tagged { as_of, names }) = &decoded.tagged {
        let mut tags = Tags::new(1);
        let entry = Entry::new(&decoded.state, Some(tags.attach(names.iter().copied())));
        for name in names.iter().take(2) {
            tags.invalidate(name, TagInvalidation::new(5000, 10_000, NOW), u64::MAX);
            assert!(entry.fresh_until(|| tags.latest_invalidation()) <= NOW);
        }
        tags.since(*as_of, names.iter().copied());
        reloads(entry.state());
    }

    let state = decoded.state.at(NOW);
    state.read(true, 500, NOW);
    reloads(state.hold(Some(42), NOW + 10_000).invalidate(5000, NOW));
    let (locked, token) = state.lock(TOKEN, false, LEASE, NOW);
    reloads(locked.renew(token, LEASE, NOW).unwrap());
    reloads(locked.unlock(token, 1000, LEASE.late_fill, NOW).unwrap());
    reloads(locked.pass(token, 1000, LEASE.late_fill, NOW).unwrap());
    for version in [None, Some(42)] {
        let condition = Condition::Fill(Some(token));
        let write = Write { content: VALUE, version, condition, fenced: None };
        reloads(locked.write(write, NOW).1.expect("a fill closes its round"));
    }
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

/// Whatever its times, it reaches the entries stored before it and no later one, and so does the next.
fn tag_invalidation(stored: TagInvalidation) {
    assert_eq!(TagInvalidation::decode(&stored.encode()), Some(stored));
    let mut tags = Tags::new(1);
    for invalidation in [stored, TagInvalidation::new(5000, 10_000, NOW), stored] {
        let entry = Entry::new(&VALUE.into(), Some(tags.attach([&b"tag"[..]])));
        let round = tags.open_round(NOW);
        assert!(entry.fresh_until(|| tags.latest_invalidation()) > NOW);
        tags.invalidate(b"tag", invalidation, u64::MAX);
        assert!(
            entry.fresh_until(|| tags.latest_invalidation()) <= NOW
                && tags.fence(round, [&b"tag"[..]]).is_some()
        );
        reloads(entry.state());
    }
    tags.trim_history(HOUR, u64::MAX, NOW);
}
