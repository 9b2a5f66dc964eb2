//! A command's options are refused, or are within their limits.

use cacheguard::syntax::*;
use cacheguard::time::{HOUR, Millis, TEN_YEARS};

use super::{Bytes, Parser, accepted, split};

pub const PARSER: Parser = Parser { valid, check };

const VALID: &str = "\
    3 WAIT 250ms EARLY 0.5 WITHTTL LOGICAL
    PT1M0.5S WAIT 1m30.5s EARLY P1DT2H
    5m 12.5% STALE 7d TOKEN 0123456789abcdef0123456789abcdef
    1h30m 500µs NX
    FAILED 2s
    STALE 30 AGAIN 500ms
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
            assert!((0..=TEN_YEARS).contains(&it.early));
        }),
        accepted(WriteOptions::parse(args, None, WriteKeyword::ALL), |it| {
            assert!((1..=TEN_YEARS).contains(&it.ttl));
            assert!(it.jitter.is_none_or(|jitter| (0..=TEN_YEARS).contains(&jitter.0)));
            assert!(it.stale.is_none_or(|stale| (0..=TEN_YEARS).contains(&stale)));
        }),
        accepted(Release::parse(args), |it| {
            if let Release::Failed { backoff: Some(backoff) } = it {
                assert!((0..=HOUR).contains(&backoff));
            }
        }),
        accepted(Invalidation::parse(args), |it| {
            assert!(short(it.again) && (0..=TEN_YEARS).contains(&it.stale));
        }),
        accepted(ClaimOptions::parse(args), |it| {
            assert!(it.count > 0 && short(it.lock_ttl) && (0..=HOUR).contains(&it.wait));
        }),
    ];
    by_command.contains(&true)
}
