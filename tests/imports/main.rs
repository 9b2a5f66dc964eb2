//! Imports in src/ run one way, and never in a circle. `make lint` runs this.
//!
//! ```text
//! lib.rs > commands > engine > host | the pure folders > error.rs, time.rs, words.rs, key.rs, failpoint.rs
//! ```
//!
//! `mod x;` and the `pub use` of a mod.rs are not imports, and code for tests is exempt.

mod graph;
mod source;

use std::collections::BTreeSet;
use std::fs;

#[derive(PartialEq, PartialOrd)]
enum Layer {
    Leaf,
    Pure,
    Host,
    Engine,
    Commands,
    Root,
}

impl Layer {
    fn of(file: &str) -> Self {
        match file.split(['/', '.']).next().unwrap() {
            "lib" => Self::Root,
            "commands" => Self::Commands,
            "engine" => Self::Engine,
            "host" => Self::Host,
            "error" | "time" | "words" | "key" | "failpoint" => Self::Leaf,
            _ => Self::Pure,
        }
    }

    fn may_import(&self, other: &Self) -> bool {
        other <= self && (self, other) != (&Self::Host, &Self::Pure)
    }
}

fn faults(read: &dyn Fn(&str) -> Option<String>) -> Vec<String> {
    let graph = graph::imports(&source::modules(read));
    let mut faults = BTreeSet::new();
    for (file, imported) in &graph {
        for (other, path) in imported {
            if !Layer::of(file).may_import(&Layer::of(other)) {
                faults.insert(format!("{file} may not import {other} ({path})"));
            }
        }
        if let Some(mut circle) = graph::circle(&graph, file) {
            // Each of its files finds the same circle, and it is printed once.
            let first = (0..circle.len()).min_by_key(|&index| circle[index]).unwrap();
            circle.rotate_left(first);
            circle.push(circle[0]);
            let step = |pair: &[&str]| format!(" -> {} ({})", pair[1], graph[pair[0]][pair[1]]);
            let steps: String = circle.windows(2).map(step).collect();
            faults.insert(format!("a circle: {}{steps}", circle[0]));
        }
    }
    faults.into_iter().collect()
}

#[test]
fn imports_run_down_and_never_in_a_circle() {
    let src = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
    let faults = faults(&|file| fs::read_to_string(format!("{src}/{file}")).ok());
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

/// The faults of a small, sound crate once `code` is added to its file `changed`.
fn faults_with(changed: &str, code: &str) -> Vec<String> {
    let files = [
        ("lib.rs", "mod commands; mod engine; mod host; mod cache; mod time;"),
        ("commands.rs", "use crate::{cache::Entry, engine}; pub fn get() { engine::read() }"),
        ("engine/mod.rs", "mod read; pub mod stats; pub use read::read;"),
        ("engine/read.rs", "use super::stats; pub fn read() { stats::HITS.add(1) }"),
        ("engine/stats.rs", "counters!(HITS);"),
        ("host/mod.rs", "mod clock; pub use clock::*;"),
        ("host/clock.rs", "use smallvec::smallvec; pub fn now() -> crate::time::Millis { 0 }"),
        ("cache/mod.rs", "mod entry; mod token; pub use {entry::Entry, token::Token};"),
        ("cache/entry.rs", "use super::Token; pub struct Entry(Token);"),
        ("cache/token.rs", "pub struct Token;"),
        ("time.rs", "pub type Millis = i64;"),
    ];
    faults(&|file| {
        let (_, text) = files.iter().find(|(name, _)| *name == file)?;
        Some(format!("{text} {}", if file == changed { code } else { "" }))
    })
}

#[test]
fn a_circle_is_printed() {
    assert_eq!(
        faults_with("cache/token.rs", "use crate::cache::{Entry as Owner};"),
        ["a circle: cache/entry.rs -> cache/token.rs (Token) \
          -> cache/entry.rs (crate::cache::Entry)"]
    );
    assert_eq!(
        faults_with("engine/stats.rs", "fn f() { super::read() }"),
        [
            "a circle: engine/read.rs -> engine/stats.rs (stats::HITS) -> engine/read.rs (super::read)"
        ]
    );
}

#[test]
fn an_import_against_the_direction_is_found_however_it_is_written() {
    let cases = [
        ("cache/token.rs", "use crate::host::now;", "host/clock.rs"),
        ("cache/token.rs", "use crate::host::{self as h}; fn f() { h::now(); }", "host/clock.rs"),
        ("cache/token.rs", "fn f() { use crate::host; dbg!([host::now()]); }", "host/clock.rs"),
        ("cache/token.rs", "use crate::host::*; fn f() { now(); }", "host/clock.rs"),
        ("cache/token.rs", "mod inner { use crate::engine::stats::HITS; }", "engine/stats.rs"),
        ("cache/mod.rs", "pub use crate::host::now; fn f() { now(); }", "host/clock.rs"),
        ("host/clock.rs", "fn f(_: Vec<super::super::cache::Token>) {}", "cache/token.rs"),
        ("host/clock.rs", "macro_rules! m { () => { $crate::commands::get() } }", "commands.rs"),
        ("engine/mod.rs", "use crate::commands::get;", "commands.rs"),
        ("time.rs", "use crate::cache::Token;", "cache/token.rs"),
    ];
    for (file, code, other) in cases {
        let (faults, expected) =
            (faults_with(file, code), format!("{file} may not import {other}"));
        assert!(faults.iter().any(|fault| fault.starts_with(&expected)), "{code}: {faults:?}");
    }
}

#[test]
fn tests_and_imports_that_run_down_are_allowed() {
    let cases = [
        ("cache/token.rs", "#[cfg(test)] mod tests { use crate::host::now; }"),
        ("cache/mod.rs", "#[cfg(test)] mod model_test;"),
        ("engine/read.rs", "use crate::{cache::Entry, host::now, time::Millis};"),
    ];
    for (file, code) in cases {
        assert_eq!(faults_with(file, code), [""; 0], "{code}");
    }
}
