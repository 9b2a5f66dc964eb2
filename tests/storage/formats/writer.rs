//! Writes this release's fixtures.

use std::fs;
use std::path::Path;

use super::files::{FIXTURES, aof_part, commands, open, pack};
use super::{release_1, release_2, release_3};
use crate::support::Reply;

/// The release that will first have these formats.
const RELEASE: &str = "0.3.0";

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

#[test]
#[ignore = "writes this release's fixtures"]
fn write() {
    let source = release_3::crashed_server();
    let (major, minor) = source.version();
    let folder = Path::new(FIXTURES).join(format!("{RELEASE}-redis-{major}.{minor}"));
    fs::create_dir(&folder).expect("a folder that no release has written");
    let save = |file: &str, contents: &[u8]| fs::write(folder.join(file), contents).unwrap();

    let (tokens, chunks) = release_1::populate(&mut source.client());
    let mark = release_3::populate(&mut source.client());
    save("tokens.txt", (tokens + &release_2::populate(&mut source.client()) + &mark).as_bytes());
    save("loadchunk.resp", &chunks);
    let now = source.client().call("TIME")[0].int() * 1000;
    let mut stream =
        commands(&[".base.aof", ".incr.aof"].map(|part| aof_part(&source, part)).concat());
    stream.iter_mut().flatten().for_each(|argument| postpone(argument, now));
    save("stream.aof", &pack(&stream));

    let mut server = open(&folder, "stream.aof");
    let mut c = server.client();
    server.rewrite_aof();
    save("rewritten.aof", &aof_part(&server, ".base.aof"));
    let keys = c.call("KEYS *");
    let restore = |key: &Reply| {
        let expiry = c.call(&format!("PEXPIRETIME {key}")).int().max(0).to_string();
        let dump = c.call(&format!("DUMP {key}"));
        [b"RESTORE", key.bytes(), expiry.as_bytes(), dump.bytes(), b"ABSTTL"].map(Vec::from).into()
    };
    save("restore.resp", &pack(&keys.items().iter().map(restore).collect::<Vec<_>>()));
    server.shutdown();
    for file in ["dump.rdb", "dump.rdb.clean"] {
        save(file, &fs::read(server.dir().join(file)).unwrap());
    }
}
