//! Durations, percentages and whole numbers. Decimals are read exactly, with no floating point.

use jiff::SpanRelativeTo;
use jiff::fmt::{friendly, temporal};

use crate::cache::Jitter;
use crate::error::{Error, Quoted, Result};
use crate::time::{DAY, HOUR, MINUTE, Millis, NEVER, SECOND, TEN_YEARS};

/// What one duration argument accepts.
pub struct Span {
    pub name: &'static str,
    zero_allowed: bool,
    /// At most an hour, and often typed in milliseconds by habit: a bare 3000 is refused.
    short: bool,
}

pub const TTL: Span = Span::long("ttl");
pub const EARLY: Span = Span::long("EARLY");
pub const STALE: Span = Span::long("STALE").or_zero();
pub const LOCK_TTL: Span = Span::short("lock-ttl");
pub const AGAIN: Span = Span::short("AGAIN");
pub const WAIT: Span = Span::short("WAIT").or_zero();
pub const BACKOFF: Span = Span::short("backoff").or_zero();
pub const PASS: Span = Span::short("window").or_zero();
pub const HOLD: Span = Span::short("HOLD").or_zero();
pub const LAG: Span = Span::short("LAG").or_zero();
pub const OPEN: Span = Span::short("OPEN time");
pub const FOR: Span = Span::short("FOR").or_zero();
pub const MARGIN: Span = Span::long("margin").or_zero();
const JITTER: Span = Span::long("jitter").or_zero();

pub fn is_never(text: &[u8]) -> bool {
    text.trim_ascii().eq_ignore_ascii_case(b"never")
}

pub fn ttl(text: &[u8]) -> Result<Millis> {
    TTL.parse(text).or_else(|error| if is_never(text) { Ok(NEVER) } else { Err(error) })
}

impl Span {
    pub const fn long(name: &'static str) -> Self {
        Self { name, zero_allowed: false, short: false }
    }

    pub const fn short(name: &'static str) -> Self {
        Self { name, zero_allowed: false, short: true }
    }

    const fn or_zero(self) -> Self {
        Self { zero_allowed: true, ..self }
    }

    pub fn parse(&self, text: &[u8]) -> Result<Millis> {
        let split = Decimal::split_plain(text).or_else(|| Decimal::split(text));
        let Some((number, unit)) = split else { return self.parse_printed(text) };
        let Some(scale) = millis_in(unit) else { return self.parse_printed(text) };
        let millis = number.times(scale);
        if self.short && unit.is_empty() && millis > MINUTE {
            let typed = text.trim_ascii().escape_ascii();
            return Err(Error::new(format!(
                "ERR {} {} is ambiguous: a bare number is seconds, so write {typed}ms or {typed}s",
                self.name,
                Quoted(text)
            )));
        }
        self.within_limits(millis, text)
    }

    /// The same in microseconds, to which a decimal is exact.
    pub fn parse_micros(&self, text: &[u8]) -> Result<i64> {
        let rounded = self.parse(text)? * 1000;
        let exact = |(number, unit): (Decimal, _)| Some(number.times(millis_in(unit)? * 1000));
        Ok(Decimal::split(text).and_then(exact).unwrap_or(rounded))
    }

    /// A duration as a program prints it: `1m30.5s` from Go, or ISO 8601's `PT5M` from Java.
    #[cold]
    fn parse_printed(&self, text: &[u8]) -> Result<Millis> {
        let because = |cause| Err(Error::new(format!("{}; {cause}", self.refuse(text))));
        if text.len() > Decimal::LONGEST {
            return Err(self.refuse(text));
        }
        let lowercase = text.trim_ascii().to_ascii_lowercase();
        // The library takes a comma for a decimal point, which would read 1,500ms as 1.5ms.
        if lowercase.contains(&b',') {
            return because("a comma is ambiguous, so write 1500ms or 1.5s");
        }
        // Java gives each part a sign of its own, as in PT-5M.
        let signed =
            lowercase.starts_with(b"-") || (is_iso(&lowercase) && lowercase.contains(&b'-'));
        let span = if is_iso(&lowercase) {
            temporal::SpanParser::new().parse_span(&lowercase)
        } else {
            friendly::SpanParser::new().parse_span(&lowercase)
        };
        if signed || span.as_ref().is_ok_and(|span| span.is_negative()) {
            return because("a duration cannot be negative");
        }
        let span = span.map_err(|_| self.refuse(text))?;
        if span.get_years() != 0 || span.get_months() != 0 || span.get_weeks() != 0 {
            return because("weeks, months and years are not units here, so write days (30d)");
        }
        let exact = span.to_duration(SpanRelativeTo::days_are_24_hours());
        let nanos = exact.map_err(|_| self.refuse(text))?.unsigned_abs().as_nanos();
        self.within_limits(nanos.div_ceil(1_000_000).try_into().unwrap_or(Millis::MAX), text)
    }

    #[inline]
    fn within_limits(&self, millis: Millis, text: &[u8]) -> Result<Millis> {
        let longest = if self.short { HOUR } else { TEN_YEARS };
        if millis > longest || (millis == 0 && !self.zero_allowed) {
            return Err(self.refuse(text));
        }
        Ok(millis)
    }

    #[cold]
    fn refuse(&self, text: &[u8]) -> Error {
        let shortest = if self.zero_allowed { "0" } else { "1ms" };
        let longest = if self.short { "1 hour" } else { "10 years" };
        let percentage =
            if self.name == JITTER.name { ", or a percentage of the ttl (10%)" } else { "" };
        Error::new(format!(
            "ERR invalid {} {}: expected seconds (30, 0.25) or a number with a unit \
             (ms, s, m, h, d), from {shortest} to {longest}{percentage}",
            self.name,
            Quoted(text)
        ))
    }
}

#[inline(always)]
fn millis_in(unit: &[u8]) -> Option<Millis> {
    match unit {
        [] | [b's' | b'S'] => Some(SECOND),
        [b'm' | b'M', b's' | b'S'] => Some(1),
        [b'm' | b'M'] => Some(MINUTE),
        [b'h' | b'H'] => Some(HOUR),
        [b'd' | b'D'] => Some(DAY),
        _ => None,
    }
}

/// Whether `text` starts as an ISO 8601 duration does (`PT5M`, `P1D`), and as no keyword does.
#[inline]
pub fn is_iso(text: &[u8]) -> bool {
    match text {
        [b'P' | b'p', b'T' | b't', next, ..] | [b'P' | b'p', next, ..] => {
            next.is_ascii_digit() || *next == b'-'
        }
        _ => false,
    }
}

/// A duration, or a percentage of `ttl`.
pub fn jitter(text: &[u8], ttl: Millis) -> Result<Jitter> {
    if let Some(share) = percentage(text) {
        return Jitter::share(ttl, share).ok_or_else(|| JITTER.refuse(text));
    }
    let millis = JITTER.parse(text)?;
    if let Some((Decimal { whole: 0, .. }, [])) = Decimal::split(text)
        && millis > 0
    {
        let typed = text.trim_ascii().escape_ascii();
        return Err(Error::new(format!(
            "ERR jitter {} is ambiguous: write a percentage of the ttl (10%) or a duration ({typed}s)",
            Quoted(text)
        )));
    }
    Ok(Jitter(millis))
}

/// `12.5%`, in parts per million.
pub fn percentage(text: &[u8]) -> Option<i64> {
    let (number, b"%") = Decimal::split(text)? else { return None };
    Some(number.times(10_000))
}

/// A whole number from 1 upward.
pub fn count(name: &str, text: &[u8]) -> Result<u64> {
    let number = str::from_utf8(text).ok().and_then(|text| text.trim().parse::<i64>().ok());
    number.filter(|&number| number > 0).map(i64::cast_unsigned).ok_or_else(|| {
        Error::new(format!(
            "ERR invalid {name} {}: expected a whole number from 1 upward",
            Quoted(text)
        ))
    })
}

/// A number without sign or exponent, too large to matter once `whole` saturates.
struct Decimal<'a> {
    whole: i64,
    fraction: &'a [u8],
}

impl<'a> Decimal<'a> {
    /// Room for any float that a client prints, and a bound on the work.
    const LONGEST: usize = 64;

    /// As [`Self::split`] but quicker, for what programs send: a short whole number, and any letters.
    #[inline(always)]
    fn split_plain(text: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (mut whole, mut unit) = (0, Some(text).filter(|text| text.len() <= 18)?);
        while let [digit @ b'0'..=b'9', rest @ ..] = unit {
            (whole, unit) = (whole * 10 + i64::from(digit - b'0'), rest);
        }
        let is_plain = unit.len() < text.len() && unit.iter().all(u8::is_ascii_alphabetic);
        is_plain.then_some((Self { whole, fraction: &[] }, unit))
    }

    /// Returns the number at the start of `text`, and the unit after it.
    fn split(text: &'a [u8]) -> Option<(Self, &'a [u8])> {
        fn digits(text: &[u8]) -> (&[u8], &[u8]) {
            text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
        }
        if text.len() > Self::LONGEST {
            return None;
        }
        let text = text.trim_ascii();
        let (whole, rest) = digits(text.strip_prefix(b"+").unwrap_or(text));
        let (fraction, unit) = rest.strip_prefix(b".").map_or((&[][..], rest), digits);
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let whole = whole
            .iter()
            .fold(0i64, |n, digit| n.saturating_mul(10).saturating_add(i64::from(digit - b'0')));
        Some((Self { whole, fraction }, unit.trim_ascii_start()))
    }

    /// The product, rounded up.
    fn times(&self, scale: i64) -> i64 {
        let tenth_rounded_up =
            |carry: i64, digit: &u8| (carry + i64::from(digit - b'0') * scale + 9) / 10;
        let fraction = self.fraction.iter().rev().fold(0, tenth_rounded_up);
        self.whole.saturating_mul(scale).saturating_add(fraction)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_type_them() {
        let cases = [
            ("30", 30_000),
            ("0.25", 250),
            (".5", 500),
            ("30.", 30_000),
            ("+30", 30_000),
            ("030", 30_000),
            (" 30 s\r\n", 30_000),
            ("250MS", 250),
            ("1.5m", 90_000),
            ("2h", 7_200_000),
            ("3650d", TEN_YEARS),
            ("1.1", 1100),
            ("0.0001", 1),
            ("1.0000000000000000000000001", 1001),
        ];
        for (text, millis) in cases {
            assert_eq!(TTL.parse(text.as_bytes()), Ok(millis), "{text:?}");
        }
    }

    #[test]
    fn durations_read_as_programs_print_them() {
        let cases = [
            ("5m0s", 300_000),
            ("1h30m", 5_400_000),
            (" 1H 30M\r\n", 5_400_000),
            ("1m30.5s", 90_500),
            ("1m0.000000001s", 60_001),
            ("1.5\u{b5}s", 1),
            ("2500us", 3),
            ("1ns", 1),
            ("87600h0m0s", TEN_YEARS),
            ("0:05:00", 300_000),
            ("PT5M", 300_000),
            ("pt0.25s", 250),
            ("PT1H30M0.0005S", 5_400_001),
            ("P1DT2H", 93_600_000),
            ("P0Y0M1DT0H0M0S", DAY),
            ("PT87600H", TEN_YEARS),
        ];
        for (text, millis) in cases {
            assert_eq!(TTL.parse(text.as_bytes()), Ok(millis), "{text:?}");
        }
        assert_eq!([b"0s", &b"PT0S"[..]].map(|text| WAIT.parse(text)), [Ok(0), Ok(0)]);
        assert_eq!(LOCK_TTL.parse(b"1h0m0s"), Ok(HOUR));
        assert!(LOCK_TTL.parse(b"PT1H0.001S").is_err());
    }

    #[test]
    fn a_refusal_names_its_cause() {
        let cases = [
            ("comma", &["1,500ms", "PT1,5S", "1h, 30m"][..]),
            ("negative", &["-5m0s", "PT-5M", "-PT5M", "5m ago"]),
            ("months and years", &["P1M", "P1Y", "1mo", "1y2d"]),
        ];
        for (cause, texts) in cases {
            for text in texts {
                let error = TTL.parse(text.as_bytes()).unwrap_err().to_string();
                assert!(error.contains(cause), "{text}: {error}");
            }
        }
    }

    #[test]
    fn anything_else_is_refused_by_name() {
        let cases = [
            "",
            ".",
            "0",
            "0ms",
            "-1",
            "1e3",
            "1,5",
            "1h30",
            "30m1h",
            "PT",
            "PT0S",
            "P3651D",
            "2562047h47m16.854775807s",
            "5w",
            "nan",
            "3651d",
            "99999999999999999999d",
        ];
        for text in cases {
            let error = TTL.parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with("ERR invalid ttl"), "{text:?}: {error}");
        }
    }

    #[test]
    fn a_short_span_refuses_bare_numbers_that_look_like_milliseconds() {
        assert_eq!(LOCK_TTL.parse(b"60"), Ok(MINUTE));
        assert_eq!(LOCK_TTL.parse(b"3600s"), Ok(HOUR));
        assert!(LOCK_TTL.parse(b"3601s").is_err());
        assert!(LOCK_TTL.parse(b"3000").unwrap_err().to_string().ends_with("3000ms or 3000s"));
        assert_eq!(WAIT.parse(b"0"), Ok(0));
    }

    #[test]
    fn jitter_is_a_duration_or_a_percentage_but_not_a_fraction() {
        for (text, millis) in
            [("10%", 6000), ("12.5 %", 7500), ("0%", 0), ("0", 0), ("0.1s", 100), ("5", 5000)]
        {
            assert_eq!(jitter(text.as_bytes(), MINUTE), Ok(Jitter(millis)), "{text}");
        }
        assert!(jitter(b"0.1", MINUTE).unwrap_err().to_string().contains("ambiguous"));
        assert!(jitter(b"99999999999999999999%", MINUTE).is_err());
    }
}
