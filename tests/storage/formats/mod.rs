//! Files that released versions wrote still open. See `tests/fixtures/README.md`.

mod files;
mod release_1;
mod release_2;
mod release_3;
mod writer;

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::scenes::let_pass;
use crate::support::{Client, Reply, Server};
use files::{FIXTURES, commands, open, prepare};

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
    assert!(folders.len() >= 6);
    folders
}

fn replay(c: &mut Client, folder: &Path, file: &str) -> Reply {
    let mut commands = commands(&fs::read(folder.join(file)).unwrap());
    // The chunks are the stored format. The command around them is the client's.
    let chunks = commands.iter_mut().filter(|words| words[0].ends_with(b"LOADCHUNK"));
    chunks.for_each(|words| words[0] = "CACHE.BFLOADCHUNK".into());
    Reply::Array(commands.iter().map(|words| c.call_args(words)).collect())
}

/// `with_repeats` if the file is of a kind that keeps them.
fn check(server: &Server, folder: &Path, file: &str, with_repeats: bool) {
    let tokens = fs::read_to_string(folder.join("tokens.txt")).unwrap();
    let tokens: Vec<_> = tokens.lines().collect();
    let (first, later) = tokens.split_first_chunk().unwrap();
    let (mut c, mut repeats) = (server.client(), release_1::REPEATS);
    if let [_, mark] = later {
        release_3::check(&mut c, mark, file);
    }
    if let [passed, ..] = later {
        release_2::check(&mut c, passed);
        repeats += release_2::REPEATS;
    }
    let kept = if with_repeats { repeats } else { 0 };
    assert_eq!(c.stat("cache_repeats_pending"), kept, "{}", folder.display());
    release_1::check(&mut c, first);
}

#[test]
fn a_stream_of_every_effect_replays() {
    for (folder, _) in folders() {
        check(&open(&folder, "stream.aof"), &folder, "stream.aof", true);
    }
}

#[test]
fn an_aof_without_a_preamble_opens() {
    for (folder, _) in folders() {
        check(&open(&folder, "rewritten.aof"), &folder, "rewritten.aof", false);
    }
}

#[test]
fn an_rdb_opens_with_its_repeats_unless_the_server_is_older_than_the_file() {
    let version = Server::start().version();
    for (folder, writer) in folders() {
        // Before 0.3.0 a shutdown left no marker, so these are the steps of an upgrade.
        let marker = fs::read(folder.join("dump.rdb.clean"));
        let config = if marker.is_ok() { "" } else { "cache.trust-snapshots yes" };
        let mut server = prepare(&folder, "dump.rdb", config);
        marker.iter().for_each(|it| fs::write(server.dir().join("dump.rdb.clean"), it).unwrap());
        if writer > version {
            assert!(server.try_launch().unwrap_err().contains("Can't handle RDB format version"));
            continue;
        }
        server.launch();
        if marker.is_err() {
            // Only a filter that was stored as guarding has this reason.
            for key in ["filter", "loaded"] {
                server.client().expect(&format!("CACHE.INSPECT {key}"), "* failover-or-crash *");
                server.client().expect(&format!("CACHE.BFGUARD {key}"), "OK");
            }
        }
        check(&server, &folder, "dump.rdb", writer >= (7, 2));
        if marker.is_ok() && writer >= (7, 2) {
            // The RDB has what the marker has.
            let server = Server::start();
            fs::copy(folder.join("dump.rdb"), server.dir().join("dump.rdb")).unwrap();
            let_pass(&mut server.client(), 5);
            server.client().expect("DEBUG RELOAD NOSAVE", "OK");
            release_3::check_beside_keys(&mut server.client());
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
            check(&server, &folder, "restore.resp", false);
        }
    }
}

#[test]
fn a_scandump_loads_and_guards() {
    for (folder, _) in folders() {
        let server = Server::start();
        replay(&mut server.client(), &folder, "loadchunk.resp");
        release_1::check_filter(&mut server.client(), "loaded");
    }
}
