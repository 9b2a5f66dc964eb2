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

pub fn prepare(file: &str, contents: &[u8]) -> Server {
    let aof = file.ends_with(".aof");
    let server = Server::prepare(if aof {
        "appendonly yes\nappendfsync always\naof-use-rdb-preamble no"
    } else {
        "cache.trust-snapshots yes"
    });
    fs::write(server.dir().join(if aof { "appendonly.aof" } else { file }), contents).unwrap();
    server
}

pub fn open(folder: &Path, file: &str) -> Server {
    let mut server = prepare(file, &fs::read(folder.join(file)).unwrap());
    server.launch();
    server
}
