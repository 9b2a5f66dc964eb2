//! Reading a fixture's files, and starting a server on one.

use std::fs;
use std::path::Path;

use crate::support::{Reply, Server};

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

pub fn commands(resp: &[u8]) -> Vec<Vec<Vec<u8>>> {
    let (mut parser, mut rest) = (redis::Parser::new(), resp);
    let values = std::iter::from_fn(|| parser.parse_value(&mut rest).ok().map(Reply::from));
    values.map(|words| words.items().iter().map(|word| word.bytes().into()).collect()).collect()
}

pub fn pack(commands: &[Vec<Vec<u8>>]) -> Vec<u8> {
    commands.iter().flat_map(|words| redis::Cmd::new().arg(words).get_packed_command()).collect()
}

pub fn aof_part(server: &Server, suffix: &str) -> Vec<u8> {
    let folder = server.dir().join("appendonlydir");
    let manifest = fs::read_to_string(folder.join("appendonly.aof.manifest")).unwrap();
    let name = manifest.split_whitespace().find(|word| word.ends_with(suffix)).unwrap();
    fs::read(folder.join(name)).unwrap()
}

/// With `appendfsync always`, a start from an AOF leaves its filters guarding.
pub fn prepare(folder: &Path, file: &str, config: &str) -> Server {
    let aof = "appendonly yes\nappendfsync always\naof-use-rdb-preamble no";
    let (aof, name) = if file.ends_with(".aof") { (aof, "appendonly.aof") } else { ("", file) };
    let server = Server::prepare(&format!("{aof}\n{config}"));
    fs::copy(folder.join(file), server.dir().join(name)).unwrap();
    server
}

pub fn open(folder: &Path, file: &str) -> Server {
    let mut server = prepare(folder, file, "");
    server.launch();
    server
}
