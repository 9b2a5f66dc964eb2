//! The parsers that need no server. Whatever one accepts must also be safe to use.

use cacheguard::bloom::{Chain, Chunk, Filter, Spec, Unlimited};
use cacheguard::error::Result;
use cacheguard::gate::{self, Gates, Outcome, QueueView, Request};
use cacheguard::queue::Queue;
use cacheguard::syntax::{
    ClaimOptions, Invalidation, ReadKeyword, ReadOptions, Release, WriteKeyword, WriteOptions,
};
use cacheguard::time::{HOUR, NEVER, TEN_YEARS};
use xxhash_rust::xxh3::xxh3_64;

use super::mutate::{Bytes, cases, show, split};
use super::{Case, LARGEST_FILTER};

/// An error is one short line, whatever was typed.
fn accepted<T>(parsed: Result<T>, check: impl FnOnce(T)) -> bool {
    let Err(error) = parsed.map(check) else { return true };
    let error = error.to_string();
    assert!(error.starts_with("ERR ") && error.len() < 1000, "{error}");
    assert!(!error.contains(['\r', '\n', '\0']), "{error:?}");
    false
}

#[test]
fn arguments_are_refused_or_within_their_limits() {
    fn short(span: Option<i64>) -> bool {
        span.is_none_or(|span| (1..=HOUR).contains(&span))
    }
    type Parser = fn(&[Bytes]) -> bool;
    let parsers: [(&str, Parser); 5] = [
        ("3 WAIT 250ms EARLY 0.5 WITHTTL LOGICAL", |args| {
            accepted(ReadOptions::parse(args, ReadKeyword::ALL), |it| {
                assert!(short(it.lock_ttl) && (0..=HOUR).contains(&it.wait));
                assert!((0..=TEN_YEARS).contains(&it.early));
            })
        }),
        ("5m 12.5% STALE 7d TOKEN 0123456789abcdef0123456789abcdef", |args| {
            accepted(WriteOptions::parse(args, None, WriteKeyword::ALL), |it| {
                assert!((1..=TEN_YEARS).contains(&it.ttl));
                assert!(it.jitter.is_none_or(|jitter| (0..=TEN_YEARS).contains(&jitter.0)));
                assert!(it.stale.is_none_or(|stale| (0..=TEN_YEARS).contains(&stale)));
            })
        }),
        ("FAILED 2s", |args| {
            accepted(Release::parse(args), |it| {
                if let Release::Failed { backoff: Some(backoff) } = it {
                    assert!((0..=HOUR).contains(&backoff));
                }
            })
        }),
        ("STALE 30 AGAIN 500ms", |args| {
            accepted(Invalidation::parse(args), |it| {
                assert!(short(it.again) && (0..=TEN_YEARS).contains(&it.stale));
            })
        }),
        ("100 30s WAIT 5", |args| {
            accepted(ClaimOptions::parse(args), |it| {
                assert!(it.count > 0 && short(it.lock_ttl) && (0..=HOUR).contains(&it.wait));
            })
        }),
    ];
    cases("arguments", 50_000, |mutator| {
        let (valid, parser) = mutator.pick(&parsers);
        let args = mutator.parts(&split(valid));
        let _case = Case(&args);
        parser(&args)
    });
}

#[test]
fn gates_are_refused_or_work() {
    let valid = split(
        "a:* rate = 1000 concurrency = 2 trip = 50% min-loads = 2 window = 10s cooldown = 5s ; * rate=5",
    );
    let (mut gates, mut now) = (Gates::new(), 0);
    cases("gates", 20_000, |mutator| {
        let text = [mutator.parts(&valid).join(&b' ')];
        let _case = Case(&text);
        accepted(gate::parse(&text[0]), |specs| {
            gates.configure(specs);
            for outcome in [Outcome::Failed, Outcome::Succeeded, Outcome::Failed] {
                now += mutator.pick(&[1, 100, 5000]);
                let Some(gate) = gates.for_key(b"a:1") else { return };
                match gate.admit(Request::new(now as u64, 300), QueueView::default(), now) {
                    Ok(()) => gates.give_back(now as u64, outcome, now),
                    Err(refusal) => assert!(refusal.retry_in > 0),
                }
            }
        })
    });
}

#[test]
fn a_stored_queue_is_refused_or_delivers_every_item() {
    let mut valid = Queue::default();
    for (sequence, key) in (1..).zip(["a", "b", "c", "d", "a", "b"]) {
        valid.write(key.as_bytes(), Some(b"v"), sequence * 10);
        if sequence <= 3 {
            valid.claim(key.as_bytes(), 1000);
        }
    }
    let records: Vec<_> = valid.iter().map(|(_, item)| item.encode().to_vec()).collect();
    cases("queue records", 20_000, |mutator| {
        let records = mutator.parts(&records);
        let _case = Case(&records);
        let mut queue = Queue::after(100).unwrap();
        let mut items = records.iter().zip(0_u8..);
        if !items.all(|(record, key)| queue.restore(&[key], record, Some(b"v")).is_some()) {
            return false;
        }
        // The claims that were stored are acknowledged, and then all that is left.
        for (key, sequence) in (0..4).flat_map(|key| [10, 20, 30].map(|sequence| (key, sequence))) {
            queue.ack(&[key], sequence);
        }
        for key in queue.claimable(NEVER).cloned().collect::<Vec<_>>() {
            let sequence = queue.claim(&key, 0).unwrap().sequence;
            queue.ack(&key, sequence);
        }
        assert!(queue.is_empty() && queue.memory() == 0, "{queue:?}");
        true
    });
}

/// Gives a chunk of a dump the checksum of what it now holds.
pub fn reseal(chunk: &mut [u8]) {
    if let Some((body, checksum)) = chunk.split_last_chunk_mut() {
        *checksum = xxh3_64(body).to_le_bytes();
    }
}

fn add(filter: &mut Filter, item: &[u8]) -> bool {
    filter.add(&[item], |_| ()).0 == 1
}

#[test]
fn a_dump_is_refused_or_gives_a_working_filter() {
    let chain = Chain::new(Spec { rate: 0.01, capacity: 20, expansion: 2 }, 7, &Unlimited);
    let mut source = Filter::reserved(chain.unwrap());
    for item in 0..100 {
        if !add(&mut source, &[item]) {
            source.make_room(&[item], &Unlimited, drop).unwrap();
        }
    }
    let (cursor, header) = source.dump(0).unwrap();
    let valid = [header, source.dump(cursor).unwrap().1];
    cases("dumps", 20_000, |mutator| {
        let mut chunks = mutator.parts(&valid);
        chunks.iter_mut().for_each(|chunk| reseal(chunk));
        let _case = Case(&chunks);
        let mut copy = None;
        for chunk in &chunks {
            let cursor = chunk.as_chunks().0.get(1).map_or(1, |word| u64::from_le_bytes(*word));
            match (Chunk::parse(cursor, chunk), &mut copy) {
                (Ok(Chunk::Header(mut filter)), _) if filter.memory() <= LARGEST_FILTER => {
                    filter.allocate().unwrap();
                    copy = Some(filter);
                }
                (Ok(Chunk::Bits(slice)), Some(filter)) => _ = filter.load(&slice),
                _ => return false,
            }
        }
        let Some(mut copy) = copy else { return false };
        assert!(!add(&mut copy, b"new") || copy.serving().contains(b"new"));
        let shape = copy.shape();
        assert!(Filter::from_shape(&shape).is_ok(), "cannot reload {}", show(&[shape]));
        true
    });
}
