//! A command's options, or a limit on memory, are refused or are within their limits.

use cacheguard::syntax::*;
use cacheguard::tag::{LONGEST_TAG, MOST_TAGS};
use cacheguard::time::{HOUR, Millis, NEVER, TEN_YEARS};

use super::{Bytes, Parser, accepted, split};

pub const PARSER: Parser = Parser { valid, check };

const VALID: &str = "\
    3 WAIT 250ms EARLY 0.5 WITHTTL LOGICAL
    PT1M0.5S WAIT 1m30.5s EARLY P1DT2H WITHVERSION BATCH page-7
    5m 12.5% STALE 7d TOKEN 0123456789abcdef0123456789abcdef
    1h30m 500µs NX VERSION 42 TAGS 2 product:1 list
    FAILED 2s
    PASS 5
    FAILED 0 PASS DROP
    never TOKEN 0123456789abcdef0123456789abcdef LAG 100ms WITHMARK
    5m CLOSE tx-1
    OPEN tx-1 30s KEEP WITHMARK
    64mb
    12.5%
    STALE 30 AGAIN 500ms VERSION 9223372036854775807 HOLD 10s
    100 30s WAIT 5";

fn valid() -> Vec<Vec<Bytes>> {
    VALID.lines().map(split).collect()
}

fn short(span: Option<Millis>) -> bool {
    span.is_none_or(|span| (1..=HOUR).contains(&span))
}

fn check(args: &[Bytes]) -> bool {
    let by_command = [
        accepted(ReadOptions::parse(args, ReadKeyword::ALL), |it| {
            assert!(short(it.lock_ttl) && (0..=HOUR).contains(&it.wait));
            assert!((0..=TEN_YEARS).contains(&it.early) && (0..=HOUR).contains(&it.lag));
        }),
        accepted(WriteOptions::parse(args, None, WriteKeyword::ALL), |it| {
            assert!((1..=TEN_YEARS).contains(&it.ttl) || it.ttl == NEVER);
            assert!((0..=HOUR * 1000).contains(&it.lag_micros));
            assert!(it.jitter.is_none_or(|jitter| (0..=TEN_YEARS).contains(&jitter.0)));
            assert!(it.stale.is_none_or(|stale| (0..=TEN_YEARS).contains(&stale)));
            assert!(it.version.is_none_or(|version| version >= 0) && it.tags.len() <= MOST_TAGS);
            assert!(it.tags.iter().all(|tag| (1..=LONGEST_TAG).contains(&tag.len())));
        }),
        accepted(Release::parse(args), |it| {
            let mut spans = [it.failed, it.pass].into_iter().flatten().flatten();
            assert!(spans.all(|span| (0..=HOUR).contains(&span)));
        }),
        accepted(Invalidation::parse(args), |it| {
            assert!(short(it.again) && (0..=TEN_YEARS).contains(&it.stale));
            assert!(it.version.is_none_or(|version| version >= 0));
            assert!(it.hold.is_none_or(|hold| (0..=HOUR).contains(&hold)));
            if let Some(Step::Open { time, .. }) = it.step {
                assert!(short(Some(time)));
            }
        }),
        accepted(ClaimOptions::parse(args), |it| {
            assert!(it.count > 0 && short(it.lock_ttl) && (0..=HOUR).contains(&it.wait));
        }),
        accepted(SizeLimit::parse(&args.join(&b' ')), |it| assert!(it.of(1 << 30) > 0)),
    ];
    by_command.contains(&true)
}
