//! What the demo prints: tables with a column per contender, and claims.

use std::time::Duration;

#[derive(Default)]
pub struct Claims {
    pub checked: usize,
    pub failed: usize,
}

impl Claims {
    pub fn check(&mut self, claim: &str, holds: bool) {
        println!("  {} {claim}", if holds { "[ok]" } else { "[FAILED]" });
        self.checked += 1;
        self.failed += usize::from(!holds);
    }
}

/// A row's label, and how to get its cell from a column's measurements.
pub type Row<'a, T> = (&'a str, fn(&T) -> String);

pub fn table<T>(names: &[&str], columns: &[T], rows: &[Row<T>]) {
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let line = |label: &str, cells: Vec<String>| {
        let cells: String = cells.iter().map(|cell| format!("{cell:>15}")).collect();
        println!("  {label:width$}{cells}");
    };
    println!();
    line("", names.iter().map(ToString::to_string).collect());
    for (label, cell) in rows {
        line(label, columns.iter().map(cell).collect());
    }
    println!();
}

/// `1234567` as `1,234,567`.
pub fn count(n: usize) -> String {
    if n < 1000 { n.to_string() } else { format!("{},{:03}", count(n / 1000), n % 1000) }
}

pub fn millis(time: Duration) -> String {
    format!("{:.2} ms", time.as_secs_f64() * 1e3)
}

pub fn seconds(time: Duration) -> String {
    format!("{:.1} s", time.as_secs_f64())
}

/// The nearest-rank percentile of sorted times, or zero if there are none.
pub fn percentile(sorted: &[Duration], percent: f64) -> Duration {
    let rank = (sorted.len() as f64 * percent / 100.0).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or_default()
}
