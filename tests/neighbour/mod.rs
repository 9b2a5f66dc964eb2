//! Cacheguard beside another module, which is in `module.rs`.

mod calls;
mod events;
mod messages;

use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::LazyLock;
use std::{env, fs};

use crate::support::{Client, Reply, Server};

/// Built here because `cargo test --test server` builds no examples.
static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    // Another run of the suite may be loading the library, so it is replaced in one step.
    let (new, library) =
        (folder.join(format!("neighbour-{}", process::id())), folder.join("neighbour.so"));
    let built = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["--edition=2024", "--crate-type=cdylib", "-Ctarget-feature=-crt-static", "-o"])
        .arg(&new)
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/neighbour/module.rs"))
        .status();
    assert!(built.expect("starting rustc").success());
    fs::rename(new, &library).unwrap();
    library
});

fn start() -> (Server, Client) {
    let server = Server::with(&format!("loadmodule {:?}", *LIBRARY));
    let client = server.client();
    (server, client)
}

/// Waits for the reply to the neighbour's last call, and checks it.
#[track_caller]
fn expect_its_reply(c: &mut Client, pattern: &str) -> Reply {
    let resp = c.eventually("NEIGHBOUR.REPLY", "*\r\n");
    let reply = Reply::from(redis::parse_redis_value(resp.bytes()).unwrap());
    assert!(reply.matches(pattern), "expected {pattern}, got {reply}");
    reply
}
