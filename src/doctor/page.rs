//! The page's layout.

use std::cmp::Reverse;

use super::facts::{Facts, FamilyFacts, Findings, duration, reads};
use super::{risks, troubles};
use crate::cache::Status;
use crate::error::Quoted;
use crate::observe::{Count, Histogram};

const MOST_ROWS: usize = 20;
const COLUMNS: [&str; 10] = [
    "family", "reads", "served", "shed", "loads", "failed", "refused", "load p99", "waits",
    "wait p99",
];

pub fn page(mut facts: Facts) -> String {
    facts.families.retain(|family| family.recent != Default::default());
    facts.families.sort_by_key(|FamilyFacts { recent, .. }| {
        Reverse((recent[Count::Loads] + recent[Status::Shed], reads(recent)))
    });
    [
        format!("Families, in the last {}\n\n{}", duration(facts.span), table(&facts.families)),
        section("What is wrong now", troubles::find(&facts)),
        section("Risky settings", risks::find(&facts)),
    ]
    .join("\n")
}

fn table(families: &[FamilyFacts]) -> String {
    if families.is_empty() {
        return "  No reads or loads.\n".into();
    }
    let heading = [COLUMNS.map(String::from)];
    let rows: Vec<_> =
        heading.into_iter().chain(families.iter().take(MOST_ROWS).map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: [_; COLUMNS.len()] = std::array::from_fn(width);
    let line = |[name, numbers @ ..]: &[String; COLUMNS.len()]| {
        let cells =
            numbers.iter().zip(&widths[1..]).map(|(cell, width)| format!("  {cell:>width$}"));
        format!("  {name:<0$}{1}\n", widths[0], cells.collect::<String>())
    };
    let more = families.len().checked_sub(MOST_ROWS).filter(|&more| more > 0);
    let more = more.map(|more| format!("  And {more} more, in CACHE.STATS.\n"));
    rows.iter().map(line).chain(more).collect()
}

fn row(FamilyFacts { name, recent }: &FamilyFacts) -> [String; COLUMNS.len()] {
    let served = recent[Status::Hit] + recent[Status::Stale] + recent[Status::Absent];
    [
        Quoted(name).to_string(),
        reads(recent).to_string(),
        (served * 100).checked_div(reads(recent)).map_or("-".into(), |share| format!("{share}%")),
        recent[Status::Shed].to_string(),
        recent[Count::Loads].to_string(),
        recent[Count::Failed].to_string(),
        recent[Count::Refused].to_string(),
        p99(&recent.load_time),
        recent[Count::Waits].to_string(),
        p99(&recent.wait_time),
    ]
}

fn p99(times: &Histogram) -> String {
    let [.., longest] = Histogram::BOUNDS;
    match times.bucket_of(99).map(|bucket| Histogram::BOUNDS.get(bucket)) {
        None => "-".into(),
        Some(Some(bound)) => format!("<= {}", duration(*bound)),
        Some(None) => format!("> {}", duration(longest)),
    }
}

fn section(title: &str, Findings(found): Findings) -> String {
    let items = found.iter().map(|finding| {
        let problem = finding.problem.replace('\n', "\n    ");
        let remedy = textwrap::fill(
            finding.remedy,
            textwrap::Options::new(100).initial_indent("    -> ").subsequent_indent("       "),
        );
        format!("  * {problem}\n{remedy}\n")
    });
    let body =
        if found.is_empty() { "  Nothing found.\n".into() } else { items.collect::<String>() };
    format!("{title}\n\n{body}")
}
