//! Writes this release's fixtures.

use std::fs;
use std::path::Path;

use super::files::{FIXTURES, commands, open, pack};
use super::{release_1, release_2};
use crate::support::{Reply, Server};

/// Adds 200 years to whatever looks like a time within a day of `now`, in decimal or as a word.
fn postpone(argument: &mut Vec<u8>, now: i64) {
    const DAY: i64 = 86_400_000;
    let later = |time: i64| (time.abs_diff(now) < DAY as u64).then(|| time + 200 * 365 * DAY);
    if let Some(time) = str::from_utf8(argument).ok().and_then(|text| later(text.parse().ok()?)) {
        *argument = time.to_string().into();
    }
    for word in argument.as_chunks_mut().0 {
        *word = later(i64::from_le_bytes(*word)).map_or(*word, i64::to_le_bytes);
    }
}

fn aof_part(server: &Server, suffix: &str) -> Vec<u8> {
    let folder = server.dir().join("appendonlydir");
    let manifest = fs::read_to_string(folder.join("appendonly.aof.manifest")).unwrap();
    let name = manifest.split_whitespace().find(|word| word.ends_with(suffix)).unwrap();
    fs::read(folder.join(name)).unwrap()
}

#[test]
#[ignore = "writes this release's fixtures"]
fn write() {
    let source = Server::with("appendonly yes");
    let (major, minor) = source.version();
    let release = env!("CARGO_PKG_VERSION");
    let folder = Path::new(FIXTURES).join(format!("{release}-redis-{major}.{minor}"));
    fs::create_dir(&folder).expect("a folder that no release has written");
    let save = |file: &str, contents: &[u8]| fs::write(folder.join(file), contents).unwrap();

    let (tokens, chunks) = release_1::populate(&mut source.client());
    save("tokens.txt", (tokens + &release_2::populate(&mut source.client())).as_bytes());
    save("loadchunk.resp", &chunks);
    let now = source.client().call("TIME")[0].int() * 1000;
    let mut stream = commands(&aof_part(&source, ".incr.aof"));
    stream.iter_mut().flatten().for_each(|argument| postpone(argument, now));
    save("stream.aof", &pack(&stream));

    let server = open(&folder, "stream.aof");
    let mut c = server.client();
    server.rewrite_aof();
    save("rewritten.aof", &aof_part(&server, ".base.aof"));
    c.expect("SAVE", "OK");
    save("dump.rdb", &fs::read(server.dir().join("dump.rdb")).unwrap());
    let keys = c.call("KEYS *");
    let restore = |key: &Reply| {
        let expiry = c.call(&format!("PEXPIRETIME {key}")).int().max(0).to_string();
        let dump = c.call(&format!("DUMP {key}"));
        [b"RESTORE", key.bytes(), expiry.as_bytes(), dump.bytes(), b"ABSTTL"].map(Vec::from).into()
    };
    save("restore.resp", &pack(&keys.items().iter().map(restore).collect::<Vec<_>>()));
}
