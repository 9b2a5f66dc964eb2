//! The two ways of starting a server that the project ships: `make run`, and the image's entrypoint.

use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{env, fs};

use tempfile::TempDir;

use crate::support::{Client, Server, free_port, module_path, server_binary, wait_until};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A command that has started a server, in a process group of its own.
struct Started {
    process: Child,
    client: Option<Client>,
}

impl Started {
    fn by(command: &mut Command, port: u16) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let process = command.process_group(0).stdout(output()).stderr(output()).spawn().unwrap();
        let mut started = Self { process, client: None };
        wait_until("the server starts", || {
            let exited = started.process.try_wait().unwrap().is_some();
            let log = fs::read_to_string(log.path()).unwrap();
            assert!(!exited, "the server did not start:\n{log}");
            log.contains("Ready to accept")
        });
        started.client = Some(Client::connect(&format!("redis://127.0.0.1:{port}")).unwrap());
        started.expect("CACHE.GETLOCK k", "[miss nil <token>]");
        started
    }

    #[track_caller]
    fn expect(&mut self, line: &str, reply: &str) {
        self.client.as_mut().unwrap().expect(line, reply);
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if self.process.try_wait().unwrap().is_none() {
            let kill = format!("kill -s KILL -- -{}", self.process.id());
            Command::new("sh").args(["-c", &kill]).status().unwrap();
            self.process.wait().unwrap();
        }
    }
}

/// Runs a script in `folder`. Programs are written this way, because one that this process wrote
/// cannot be run while another test's fork still has it open.
fn shell(folder: &Path, script: &str) {
    let status =
        Command::new("sh").args(["-ec", script]).env("ROOT", ROOT).current_dir(folder).status();
    assert!(status.unwrap().success(), "{script}");
}

fn make_run(checkout: &Path) -> Started {
    let port = free_port();
    let mut make = Command::new("make");
    make.args(["-o", "build", "run", &format!("PORT={port}")]).current_dir(checkout);
    Started::by(make.env_remove("MAKEFLAGS").env_remove("CARGO_TARGET_DIR"), port)
}

#[test]
fn make_run_starts_again_after_config_rewrite_even_elsewhere() {
    let folder = tempfile::tempdir().unwrap();
    let (first, second) = (folder.path().join("first place"), folder.path().join("second"));
    fs::create_dir_all(first.join("target/release")).unwrap();
    shell(
        &first,
        r#"cp -R "$ROOT/Makefile" "$ROOT/Cargo.toml" "$ROOT/redis.conf" "$ROOT/scripts" ."#,
    );
    let library = format!("target/release/libcacheguard{}", env::consts::DLL_SUFFIX);
    symlink(module_path(), first.join(library)).unwrap();

    drop(make_run(&first));
    shell(&first, "echo 'cache.null-ttl-ms 7000' >>redis.conf");
    let tracked = fs::read(first.join("redis.conf")).unwrap();
    let mut server = make_run(&first);
    server.expect("CONFIG GET cache.null-ttl-ms", "[* 7000]");
    server.expect("CONFIG SET maxmemory 0 cache.lock-ttl-ms 1234", "OK");
    server.expect("CONFIG REWRITE", "OK");
    drop(server);
    assert!(fs::read(first.join("redis.conf")).unwrap() == tracked);

    fs::rename(&first, &second).unwrap();
    for _ in 0..2 {
        let mut server = make_run(&second);
        server.expect("CONFIG GET maxmemory", "[* 0]");
        server.expect("CONFIG GET cache.lock-ttl-ms", "[* 1234]");
        server.expect("CONFIG GET bind", "[* 127.0.0.1 -::1]");
        server.expect("CONFIG REWRITE", "OK");
    }
    fs::remove_file(second.join("data/redis.conf")).unwrap();
    make_run(&second).expect("CONFIG GET maxmemory", "[* 1073741824]");
}

#[test]
fn with_the_shipped_settings_a_former_replica_starts_without_the_rows_of_its_first_sync() {
    for (change, old_rows) in [("", "0"), ("rdb-del-sync-files no", "1000")] {
        let config = format!("{}\n{change}", include_str!("../../redis.conf"));
        let (first, mut second) = (Server::with(&config), Server::with(&config));
        let rows = |value| (0..1000).map(move |n| format!("CACHE.SETJITTER row:{n} {value} 1h"));
        first.client().pipeline(rows("old"));
        second.client().expect(&format!("REPLICAOF 127.0.0.1 {}", first.port), "OK");
        first.sync(&second);
        first.client().eventually("FAILOVER", "OK");
        second.client().eventually("ROLE", "[master *");
        second.client().pipeline(rows("new"));

        second.kill();
        second.launch();
        second.client().expect("DBSIZE", old_rows);
    }
}

/// What the image has in /usr/local, with a script in place of the official entrypoint.
struct Image(TempDir);

impl Image {
    fn new(official_entrypoint: &str) -> Self {
        let image = Self(tempfile::tempdir().unwrap());
        let layout = format!(
            r#"mkdir -p bin lib share/cacheguard
            cp "$ROOT/redis.conf" share/cacheguard
            cp "$ROOT/scripts/docker-entrypoint" bin/cacheguard-entrypoint
            ln -s {:?} lib/libcacheguard.so
            ln -s "$(command -v {:?})" bin/redis-server
            printf '#!/bin/sh\n%s\n' '{official_entrypoint}' >bin/docker-entrypoint.sh
            chmod +x bin/docker-entrypoint.sh"#,
            module_path(),
            server_binary()
        );
        shell(image.0.path(), &layout);
        image
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, arguments: &str) -> Command {
        let mut command = Command::new(self.path("bin/cacheguard-entrypoint"));
        let path = format!("{}:{}", self.path("bin").display(), env::var("PATH").unwrap());
        command.args(arguments.split_whitespace()).env("PATH", path).current_dir(self.0.path());
        command
    }
}

#[test]
fn the_image_loads_the_module_once_whatever_its_server_is_given() {
    let image = Image::new(r#"exec "$@""#);
    let load = format!("LoadModule {:?}\r\n", image.path("lib/libcacheguard.so"));
    fs::write(image.path("plain.conf"), format!("# {load}")).unwrap();
    fs::write(image.path("loading.conf"), load).unwrap();
    fs::write(image.path("including.conf"), "include \"load*.conf\"").unwrap();
    let (shipped, default) = ("volatile-lru", "noeviction");
    let cases = [
        ("", shipped),
        ("redis-server", shipped),
        ("plain.conf", default),
        ("redis-server plain.conf", default),
        ("loading.conf", default),
        ("redis-server including.conf", default),
        ("--loadmodule lib/libcacheguard.so", default),
    ];
    for (arguments, policy) in cases {
        let port = free_port();
        let arguments = format!("{arguments} --bind 127.0.0.1 --port {port} --maxmemory 2gb");
        let mut server = Started::by(&mut image.run(&arguments), port);
        server.expect("CONFIG GET bind", "[* 127.0.0.1]");
        server.expect("CONFIG GET maxmemory", "[* 2147483648]");
        server.expect("CONFIG GET maxmemory-policy", &format!("[* {policy}]"));
    }
}

#[test]
fn the_image_runs_other_commands_as_they_are() {
    let image = Image::new(r#"echo "$@""#);
    let handed_over = |arguments| {
        let output = image.run(arguments).output().unwrap().stdout;
        String::from_utf8(output).unwrap().trim().replace(image.0.path().to_str().unwrap(), "")
    };
    for arguments in
        ["sh", "redis-cli -h cache", "redis-server --version", "redis-server s.conf --sentinel"]
    {
        assert_eq!(handed_over(arguments), arguments);
    }
    assert_eq!(
        handed_over(""),
        "redis-server /share/cacheguard/redis.conf --loadmodule /lib/libcacheguard.so \
         --bind 0.0.0.0 --protected-mode no"
    );
}
