//! Files that released versions wrote still open. See `tests/fixtures/README.md`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::scenes::let_pass;
use crate::support::{Client, Reply, Server};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// Each folder, with the version of the Redis that wrote it.
fn folders() -> Vec<(PathBuf, (u32, u32))> {
    let writer = |path: PathBuf| {
        let (major, minor) =
            path.file_name()?.to_str()?.split_once("-redis-")?.1.split_once('.')?;
        let version = (major.parse().ok()?, minor.parse().ok()?);
        Some((path, version))
    };
    let entries = fs::read_dir(FIXTURES).unwrap();
    let folders: Vec<_> = entries.filter_map(|entry| writer(entry.unwrap().path())).collect();
    assert!(folders.len() >= 2);
    folders
}

fn commands(resp: &[u8]) -> Vec<Vec<Vec<u8>>> {
    let (mut parser, mut rest) = (redis::Parser::new(), resp);
    let values = std::iter::from_fn(|| parser.parse_value(&mut rest).ok().map(Reply::from));
    values.map(|words| words.items().iter().map(|word| word.bytes().into()).collect()).collect()
}

fn pack(commands: &[Vec<Vec<u8>>]) -> Vec<u8> {
    commands.iter().flat_map(|words| redis::Cmd::new().arg(words).get_packed_command()).collect()
}

fn prepare(file: &str, contents: &[u8]) -> Server {
    let aof = file.ends_with(".aof");
    let server = Server::prepare(if aof { "appendonly yes\naof-use-rdb-preamble no" } else { "" });
    fs::write(server.dir().join(if aof { "appendonly.aof" } else { file }), contents).unwrap();
    server
}

fn open(folder: &Path, file: &str) -> Server {
    let mut server = prepare(file, &fs::read(folder.join(file)).unwrap());
    server.launch();
    server
}

fn replay(c: &mut Client, folder: &Path, file: &str) -> Reply {
    let commands = commands(&fs::read(folder.join(file)).unwrap());
    Reply::Array(commands.iter().map(|words| c.call_args(words)).collect())
}

/// Uses each key as its writer would have gone on to.
fn check(server: &Server, folder: &Path, repeats: i64) {
    let tokens = fs::read_to_string(folder.join("tokens.txt")).unwrap();
    let [locked, outdated, rebuild, sequence] =
        tokens.lines().collect::<Vec<_>>().try_into().unwrap();
    let mut c = server.client();
    assert_eq!(c.stat("cache_repeats_pending"), repeats, "{}", folder.display());
    c.expect("DBSIZE", "14");
    c.expect("CACHE.MGET string fresh stale", "[[hit s nil] [hit f nil] [stale old nil]]");
    c.expect("CACHE.MGET null deleted", "[[absent nil nil] [miss nil nil]]");
    c.expect("CACHE.MGETLOCK locked backoff", "[[busy nil nil] [shed nil nil]]");
    c.expect("PEXPIRETIME fresh", "-1");
    assert!(c.call("TTL stale").int() > 0);
    c.expect(&format!("CACHE.RENEW locked {locked} 1h"), "1");
    c.expect(&format!("CACHE.SETJITTER locked row 1h 0 TOKEN {locked}"), "3600000");
    c.expect("CACHE.LOGICALGET outdated", "[stale before nil]");
    c.expect(&format!("CACHE.SETJITTER outdated after 1h TOKEN {outdated}"), "0");

    check_filter(&mut c, "filter");
    check_filter(&mut c, "loaded");
    c.expect(&format!("CACHE.BF.REBUILD filter ABORT {rebuild}"), "OK");
    c.expect("CACHE.BF.MEXISTS implicit a never", "[1 0]");
    c.expect("CACHE.BF.CHECK implicit never", "[1]");

    c.expect("CACHE.INSPECT queue", "[type queue backlog 2 claimed 1 *");
    let next = c.expect("CACHE.WB.CLAIM queue 9", "[[unclaimed 3 *]]")[0][2].int();
    assert!(next > sequence.parse().unwrap());
    c.expect(&format!("CACHE.WB.ACK queue 1h claimed {sequence}"), "1");
    c.expect("MGET acknowledged claimed", "[1 2]");
}

/// A change of hash or layout would lose items.
fn check_filter(c: &mut Client, key: &str) {
    let items: Vec<_> = (0..30).map(|n| n.to_string()).collect();
    let all_found = format!("[{} 0]", ["1"; 30].join(" "));
    c.expect(&format!("CACHE.BF.CHECK {key} {} never", items.join(" ")), &all_found);
    c.expect(&format!("CACHE.BF.INFO {key} FILTERS"), "[2]");
}

#[test]
fn a_stream_of_every_effect_replays() {
    for (folder, _) in folders() {
        check(&open(&folder, "stream.aof"), &folder, 2);
    }
}

#[test]
fn an_aof_without_a_preamble_opens() {
    for (folder, _) in folders() {
        check(&open(&folder, "rewritten.aof"), &folder, 0);
    }
}

#[test]
fn an_rdb_opens_with_its_repeats_unless_the_server_is_older_than_the_file() {
    let version = Server::start().version();
    for (folder, writer) in folders() {
        let mut server = prepare("dump.rdb", &fs::read(folder.join("dump.rdb")).unwrap());
        if writer > version {
            assert!(server.try_launch().unwrap_err().contains("Can't handle RDB format version"));
        } else {
            server.launch();
            check(&server, &folder, if writer >= (7, 2) { 2 } else { 0 });
        }
    }
}

#[test]
fn dump_payloads_restore_unless_the_server_is_older_than_they_are() {
    for (folder, writer) in folders() {
        let server = Server::start();
        let replies = replay(&mut server.client(), &folder, "restore.resp");
        if writer > server.version() {
            assert!(replies.matches("[-ERR DUMP payload version *"), "{replies}");
        } else {
            check(&server, &folder, 0);
        }
    }
}

#[test]
fn a_scandump_loads_and_guards() {
    for (folder, _) in folders() {
        let server = Server::start();
        replay(&mut server.client(), &folder, "loadchunk.resp");
        check_filter(&mut server.client(), "loaded");
    }
}

/// Leaves a key in each state by way of every effect. Returns `tokens.txt` and `loadchunk.resp`.
fn populate(c: &mut Client) -> (String, Vec<u8>) {
    let run = |c: &mut Client, lines: &str| {
        for line in lines.split("; ") {
            assert!(!c.call(line).matches("-*"), "{line}");
        }
    };
    run(c, "CACHE.SETJITTER string s 1h; CACHE.LOGICALSET fresh f 1h; CACHE.SETNULL null 1h");
    run(c, "SET stale old; CACHE.INVALIDATE stale STALE 1h AGAIN 30m");
    run(c, "CACHE.INVALIDATE stale STALE 1h AGAIN 1h");
    run(c, "SET deleted v; CACHE.INVALIDATE deleted AGAIN 1ms");
    let [locked, failed] = ["locked", "backoff"].map(|key| c.lock(&format!("CACHE.GETLOCK {key}")));
    run(c, &format!("CACHE.RENEW locked {locked} 1h; CACHE.UNLOCK backoff {failed} FAILED 1h"));
    run(c, "SET outdated before EX 3600");
    let outdated = c.lock("CACHE.GETLOCK outdated 1h EARLY 2h");
    run(c, "CACHE.INVALIDATE outdated STALE 1h");

    run(c, "CACHE.BF.ADD implicit a");
    let first_load = c.call("CACHE.BF.REBUILD filter BEGIN 0.000001 20");
    run(c, &format!("CACHE.BF.REBUILD filter COMMIT {first_load}"));
    c.pipeline((0..15).map(|n| format!("CACHE.BF.MADD filter {n} {}", n + 15)));
    let (mut chunks, mut cursor) = (vec![], 0);
    while let [Reply::Int(next @ 1..), chunk] =
        c.call(&format!("CACHE.BF.SCANDUMP filter {cursor}")).items()
    {
        cursor = *next;
        let head = format!("CACHE.BF.LOADCHUNK loaded {cursor}");
        chunks.push(head.split(' ').map(Vec::from).chain([chunk.bytes().into()]).collect());
        assert!(c.call_args(chunks.last().unwrap()).matches("OK"));
    }
    let rebuild = c.call("CACHE.BF.REBUILD filter BEGIN 0.01 100");
    run(c, "CACHE.BF.ADD filter 0");

    run(c, "CACHE.WB.SET queue acknowledged 1; CACHE.WB.SET queue claimed 2");
    let claims = c.call("CACHE.WB.CLAIM queue 2 1h");
    run(c, &format!("CACHE.WB.ACK queue 1h acknowledged {}", claims[0][2]));
    run(c, "CACHE.WB.SET queue unclaimed 3");
    let_pass(c, 5);
    (format!("{locked}\n{outdated}\n{rebuild}\n{}\n", claims[1][2]), pack(&chunks))
}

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

    let (tokens, chunks) = populate(&mut source.client());
    save("tokens.txt", tokens.as_bytes());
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
