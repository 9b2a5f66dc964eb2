//! The order in which keys are accessed: generated, or read from a file.

use std::collections::HashMap;
use std::fs::File;
use std::hash::Hash;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use lzma_rust2::XzReader;
use rand::SeedableRng;
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::StdRng;

use crate::table;

const MAX_BYTES: u64 = 256 << 20;

/// Keys are numbered `0..keys`, in order of first appearance.
#[derive(Debug, PartialEq)]
pub struct Trace {
    pub ids: Vec<u32>,
    pub keys: u32,
}

impl Trace {
    /// The same every time: the nth most popular key is accessed in proportion to 1/n.
    pub fn zipf(accesses: usize, keys: u32) -> Self {
        let weights = (1..=keys).map(|rank| 1.0 / f64::from(rank));
        let ranks = WeightedIndex::new(weights).expect("at least one key");
        Self::number(ranks.sample_iter(StdRng::seed_from_u64(1)).take(accesses))
    }

    /// Reads the first `limit` accesses. A file named `*.trace` or `*.bin` holds big-endian 32-bit
    /// keys, and any other text: see [`table::keys`]. Either may be compressed, with `.xz` added to its name.
    pub fn read(path: &Path, limit: usize, column: Option<&str>) -> Result<Self> {
        let name = path.to_string_lossy().to_lowercase();
        let file = BufReader::new(File::open(path)?);
        let (name, source): (&str, Box<dyn Read>) = match name.strip_suffix(".xz") {
            Some(name) => (name, Box::new(XzReader::new(file, true))),
            None => (&name, Box::new(file)),
        };
        let mut bytes = Vec::new();
        let read = source.take(MAX_BYTES + 1).read_to_end(&mut bytes);
        read.context("unreadable, damaged or truncated")?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "over {} MiB uncompressed", MAX_BYTES >> 20);

        let trace = if name.ends_with(".trace") || name.ends_with(".bin") {
            let (keys, rest) = bytes.as_chunks::<4>();
            ensure!(rest.is_empty(), "truncated: {} bytes is not a multiple of 4", bytes.len());
            Self::number(keys.iter().take(limit))
        } else {
            let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0')).context(
                "not UTF-8 text with a key per line (name a file of 32-bit keys *.trace or *.bin)",
            )?;
            Self::number(
                table::keys(text.trim_start_matches('\u{feff}'), column, limit)?.into_iter(),
            )
        };
        ensure!(trace.keys > 0, "the file holds no keys");
        Ok(trace)
    }

    fn number<K: Hash + Eq>(accesses: impl Iterator<Item = K>) -> Self {
        let mut seen = HashMap::new();
        let id = |key| {
            let next = seen.len() as u32;
            *seen.entry(key).or_insert(next)
        };
        Self { ids: accesses.map(id).collect(), keys: seen.len() as u32 }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use lzma_rust2::{XzOptions, XzWriter};

    use super::*;

    const BINARY: &[u8] = b"\xf0\0\0\x01\0\0\0\x0a\xf0\0\0\x01\0\0\0\0";

    fn read(name: &str, bytes: &[u8], limit: usize) -> Result<Trace> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join(name), bytes).unwrap();
        Trace::read(&dir.path().join(name), limit, None)
    }

    fn xz(bytes: &[u8]) -> Vec<u8> {
        let mut writer = XzWriter::new(Vec::new(), XzOptions::with_preset(0)).unwrap();
        writer.write_all(bytes).unwrap();
        writer.finish().unwrap()
    }

    #[test]
    fn every_form_gives_the_same_trace() {
        let forms: [(&str, &[u8]); 7] = [
            ("a.trace", BINARY),
            ("A.BIN", BINARY),
            ("a.trace.xz", &xz(BINARY)),
            ("a.trace.xz", &[xz(&BINARY[..8]), xz(&BINARY[8..])].concat()),
            ("a.txt", b"x\nuser 7\nx\nX\n"),
            ("keys", "\u{feff}x\r\n\r\n user 7\t\r\nx \rX".as_bytes()),
            ("a.log.xz", &xz(b"1\n2\n1\n3\n")),
        ];
        for (name, bytes) in forms {
            let (whole, start) = (read(name, bytes, 99).unwrap(), read(name, bytes, 3).unwrap());
            assert_eq!(whole, Trace { ids: vec![0, 1, 0, 2], keys: 3 }, "{name}");
            assert_eq!(start, Trace { ids: vec![0, 1, 0], keys: 2 }, "{name}");
        }
    }

    #[test]
    fn a_bad_file_gets_an_error_that_names_the_cause() {
        let cases: [(&str, &[u8], &str); 7] = [
            ("a.trace", b"", "no keys"),
            ("a.txt", b" \n\n", "no keys"),
            ("a.trace.xz", &xz(b""), "no keys"),
            ("a.trace", &BINARY[..15], "truncated: 15 bytes"),
            ("a.trace.xz", BINARY, "damaged"),
            ("a.dat", BINARY, "*.trace"),
            ("a.dat", b"\0\0\0\x01", "*.trace"),
        ];
        for (name, bytes, cause) in cases {
            let error = read(name, bytes, 99).unwrap_err().to_string();
            assert!(error.contains(cause), "{name}: {error}");
        }
        let dir = tempfile::tempdir().unwrap();
        let missing = Trace::read(&dir.path().join("a.trace"), 99, None).unwrap_err();
        assert!(missing.to_string().contains("No such file"), "{missing}");
    }

    #[test]
    fn an_archive_cut_anywhere_is_refused() {
        let archive = xz(BINARY);
        for length in 0..archive.len() {
            assert!(read("a.trace.xz", &archive[..length], 1).is_err(), "cut at {length}");
        }
    }
}
