//! Gives libFuzzer's bytes to the checks in tests/fuzz/parsers, and their valid inputs to its corpus.

#[path = "../../tests/fuzz/parsers/mod.rs"]
pub mod parsers;

use std::fs;
use std::path::Path;

use parsers::{Bytes, Parser};

/// Stands between the parts of an input. It is in the dictionary too.
const SEPARATOR: &[u8] = b"||";

#[macro_export]
macro_rules! target {
    ($name:ident) => {
        use $crate::parsers::$name::PARSER;

        libfuzzer_sys::fuzz_target!(
            init: $crate::seed_corpus(stringify!($name), &PARSER),
            |input: &[u8]| {
                (PARSER.check)(&$crate::parts(input));
            }
        );
    };
}

pub fn parts(mut input: &[u8]) -> Vec<Bytes> {
    let mut parts = Vec::new();
    while let Some(end) = input.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
        parts.push(input[..end].into());
        input = &input[end + SEPARATOR.len()..];
    }
    parts.push(input.into());
    parts
}

/// The product's own encoders make the seeds on each run, so they never fall behind a format.
pub fn seed_corpus(name: &str, parser: &Parser) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
    fs::create_dir_all(&corpus).unwrap();
    for (index, valid) in (parser.valid)().iter().enumerate() {
        let input = valid.join(SEPARATOR);
        assert!((parser.check)(&parts(&input)), "seed {index} is refused");
        fs::write(corpus.join(format!("seed-{index}")), input).unwrap();
    }
}
