//! The `cache.gates` setting: `product:* rate=1000 trip=50%; * concurrency=50`.

use crate::error::Result;
use crate::syntax::duration::{self, Span};
use crate::syntax::rules::{self, count, pairs, refuse};
use crate::syntax::{Keyword, Pattern, keywords};
use crate::time::{Millis, SECOND};

keywords! {
    enum Setting {
        Rate = c"rate",
        Concurrency = c"concurrency",
        Trip = c"trip",
        MinLoads = c"min-loads",
        Window = c"window",
        Cooldown = c"cooldown",
        Queue = c"queue",
        Timeout = c"timeout",
        Enforce = c"enforce",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub pattern: Pattern,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub rate: Option<i64>,
    pub concurrency: Option<i64>,
    /// In parts per million. Without it there is no breaker.
    pub trip: Option<i64>,
    pub min_loads: i64,
    pub window: Millis,
    pub cooldown: Millis,
    /// The most callers to park instead of shedding them.
    pub queue: Option<i64>,
    /// The least time for which a silent load stays in flight.
    pub timeout: Option<Millis>,
    /// Without this the gate only counts what it would refuse.
    pub enforce: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            rate: None,
            concurrency: None,
            trip: None,
            min_loads: 10,
            window: 10 * SECOND,
            cooldown: 5 * SECOND,
            queue: None,
            timeout: None,
            enforce: true,
        }
    }
}

pub fn parse(text: &[u8]) -> Result<Vec<Spec>> {
    let gates = rules::parse(text, "a gate", limits)?.into_iter();
    Ok(gates.map(|(pattern, limits)| Spec { pattern, limits }).collect())
}

fn limits(text: &[u8]) -> Result<Limits> {
    let mut limits = Limits::default();
    let mut seen = [false; Setting::ALL.len()];
    for (name, value) in pairs(text) {
        let Some(&setting) = Setting::ALL.iter().find(|known| known.matches(name)) else {
            let names: Vec<_> = Setting::ALL.iter().map(|known| known.name()).collect();
            return Err(refuse(
                name,
                &format!("expected one of {}, or a ; before the next gate", names.join(", ")),
            ));
        };
        if std::mem::replace(&mut seen[setting as usize], true) {
            return Err(refuse(name, "this setting is given twice"));
        }
        let value = value.ok_or_else(|| refuse(name, "expected = and a value"))?;
        let name = setting.name();
        match setting {
            Setting::Rate => limits.rate = Some(count(name, value)?),
            Setting::Concurrency => limits.concurrency = Some(count(name, value)?),
            Setting::MinLoads => limits.min_loads = count(name, value)?,
            Setting::Window => limits.window = Span::short(name).parse(value)?,
            Setting::Cooldown => limits.cooldown = Span::short(name).parse(value)?,
            Setting::Queue => limits.queue = Some(count(name, value)?),
            Setting::Timeout => limits.timeout = Some(Span::short(name).parse(value)?),
            Setting::Enforce => {
                limits.enforce = value.eq_ignore_ascii_case(b"yes");
                if !limits.enforce && !value.eq_ignore_ascii_case(b"no") {
                    return Err(refuse(value, "enforce is yes or no"));
                }
            }
            Setting::Trip => {
                let trip =
                    duration::percentage(value).filter(|trip| (1..=1_000_000).contains(trip));
                limits.trip =
                    Some(trip.ok_or_else(|| {
                        refuse(value, "trip is a percentage above 0, such as 50%")
                    })?);
            }
        }
    }
    Ok(limits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spacing_case_and_separators_do_not_matter() {
        let clean = parse(b"a:* rate=5 trip=12.5% window=2s; *").unwrap();
        let limits =
            Limits { rate: Some(5), trip: Some(125_000), window: 2000, ..Limits::default() };
        assert_eq!(
            (&*clean[0].pattern.text(), clean[0].limits, &*clean[1].pattern.text()),
            (&b"a:*"[..], limits, &b"*"[..])
        );
        assert_eq!(parse(b"\r\n a:*\tWindow = 2, RATE= 5 ,\n trip =12.5% ;; * ; "), Ok(clean));
        assert_eq!(parse(b" "), Ok(vec![]));
    }

    #[test]
    fn a_mistake_is_refused_with_the_word_at_fault() {
        let cases = [
            ("a: rate=1", "'a:'"),
            ("rate=1", "'rate=1'"),
            ("a*b* rate=1", "'a*b*'"),
            ("a?* rate=1", "'a?*'"),
            ("a* speed=1", "'speed'"),
            ("a* rate", "'rate'"),
            ("a* rate=", "'rate'"),
            ("a* rate=0", "'0'"),
            ("a* rate=1,000", "'1,000'"),
            ("a* rate=1000000001", "'1000000001'"),
            ("a* rate=1 rate=2", "'rate'"),
            ("a* trip=50", "'50'"),
            ("a* trip=101%", "'101%'"),
            ("a* cooldown=5000", "'5000'"),
            ("a* rate=1 b* rate=2", "'b*'"),
            ("a*; a*", "'a*'"),
            ("a{*}* rate=1", "'a{*}*'"),
            ("a* enforce=maybe", "'maybe'"),
            ("a* timeout=10000", "'10000'"),
        ];
        for (text, word) in cases {
            let error = parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(word), "{text}: {error}");
        }
        let many: String = (0..=rules::MOST_RULES).map(|n| format!("{n}*;")).collect();
        assert!(parse(many.as_bytes()).is_err());
    }
}
