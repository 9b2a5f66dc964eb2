//! A real server process on a free loopback port, ended when its handle is dropped.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use tempfile::TempDir;

use super::{Client, Reply, free_port, wait_until};

/// `REDIS_SERVER`, or the `redis-server` on the path.
pub fn server_binary() -> PathBuf {
    env::var_os("REDIS_SERVER").map_or("redis-server".into(), PathBuf::from)
}

/// `CACHEGUARD_MODULE`, or the library that cargo built along with this program.
pub fn module_path() -> PathBuf {
    let path = env::var_os("CACHEGUARD_MODULE").map_or_else(built_module, PathBuf::from);
    path.canonicalize().unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn built_module() -> PathBuf {
    let name = format!("../deps/libcacheguard{}", env::consts::DLL_SUFFIX);
    env::current_exe().unwrap().parent().unwrap().join(name)
}

/// Lets write-behind work with no AOF. A later line of configuration overrides it.
const VOLATILE: &str = "cache.write-behind-volatile yes";

/// `CACHEGUARD_MODULE` may be an earlier release, and an unknown setting would stop the server.
static KNOWS_VOLATILE: LazyLock<bool> = LazyLock::new(|| {
    env::var_os("CACHEGUARD_MODULE").is_none()
        || String::from_utf8_lossy(&fs::read(module_path()).unwrap())
            .contains("write-behind-volatile")
});

pub struct Server {
    pub port: u16,
    /// A program and its arguments to run the server under, from its next launch.
    pub wrapper: &'static [&'static str],
    failpoint: Option<&'static str>,
    dir: TempDir,
    process: Option<Child>,
}

impl Server {
    /// Starts a server with the module loaded.
    pub fn start() -> Self {
        Self::with("")
    }

    /// Starts a server with the module and more lines of redis.conf.
    pub fn with(config: &str) -> Self {
        let mut server = Self::prepare(config);
        server.launch();
        server
    }

    /// Starts a server whose module misbehaves at `failpoint`, and so may panic. Only a debug build
    /// has failpoints, so this one ignores `CACHEGUARD_MODULE`.
    pub fn with_failpoint(failpoint: &'static str, config: &str) -> Self {
        let config = format!("loadmodule {:?}\n{VOLATILE}\n{config}", built_module());
        let mut server = Self::prepare_without_module(&config);
        server.failpoint = Some(failpoint);
        server.launch();
        server
    }

    /// Starts a server that has not loaded the module.
    pub fn without_module(config: &str) -> Self {
        let mut server = Self::prepare_without_module(config);
        server.launch();
        server
    }

    /// Writes the configuration only, so that files can be put in [`Self::dir`] before launch.
    pub fn prepare(config: &str) -> Self {
        let waiver = if *KNOWS_VOLATILE { VOLATILE } else { "" };
        Self::prepare_without_module(&format!("loadmodule {:?}\n{waiver}\n{config}", module_path()))
    }

    pub fn prepare_without_module(config: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let defaults = "bind 127.0.0.1\nsave \"\"\nlogfile server.log\nenable-debug-command yes\n\
                        enable-module-command yes\nrepl-diskless-sync-delay 0";
        fs::write(dir.path().join("redis.conf"), format!("{defaults}\n{config}\n")).unwrap();
        Self { port: free_port(), wrapper: &[], failpoint: None, dir, process: None }
    }

    #[track_caller]
    pub fn launch(&mut self) {
        if let Err(log) = self.try_launch() {
            panic!("the server did not start:\n{log}");
        }
    }

    /// Starts the process and waits until it serves. If it exits instead, returns its log.
    pub fn try_launch(&mut self) -> Result<(), String> {
        self.spawn();
        wait_until("the server starts or exits", || self.exited() || self.serving());
        if self.exited() { Err(self.log()) } else { Ok(()) }
    }

    fn spawn(&mut self) {
        let log = fs::File::options().create(true).append(true).open(self.dir().join("server.log"));
        let mut words = self.wrapper.iter().map(PathBuf::from).chain([server_binary()]);
        let process = Command::new(words.next().unwrap())
            .args(words)
            .arg(self.dir().join("redis.conf"))
            .args(["--port", &self.port.to_string()])
            .envs(self.failpoint.map(|name| ("CACHEGUARD_FAILPOINT", name)))
            .current_dir(self.dir())
            .stdout(Stdio::null())
            .stderr(log.unwrap())
            .spawn();
        self.process =
            Some(process.expect("starting redis-server (REDIS_SERVER picks another binary)"));
    }

    fn exited(&mut self) -> bool {
        self.process.as_mut().is_none_or(|process| process.try_wait().unwrap().is_some())
    }

    /// Reads the log, so that nothing is sent to a port that some other process may own.
    fn serving(&self) -> bool {
        let prefix = format!("{}:", self.pid());
        self.log().lines().any(|line| line.starts_with(&prefix) && line.contains("Ready to accept"))
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("a running server").id()
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join("server.log")).unwrap_or_default()).into()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(&self.url()).expect("connecting")
    }

    #[track_caller]
    pub fn resp3_client(&self) -> Client {
        Client::connect(&format!("{}/?protocol=resp3", self.url())).expect("connecting")
    }

    /// Sends a command from a new connection, and returns once the server has parked it.
    #[track_caller]
    pub fn park(&self, line: &str) -> Client {
        let (mut waiter, mut observer) = (self.client(), self.client());
        let id = waiter.call("CLIENT ID");
        waiter.send(line);
        observer.eventually(&format!("CLIENT LIST ID {id}"), "* flags=b *");
        waiter
    }

    /// The server's version as (major, minor). Valkey gives the Redis version that it forked from.
    pub fn version(&self) -> (u32, u32) {
        let version = self.client().info("redis_version").unwrap();
        let mut parts = version.split('.').map(|part| part.parse().unwrap());
        (parts.next().unwrap(), parts.next().unwrap())
    }

    /// `SET ... IFEQ` came with Redis 8.4 and Valkey 8.1.
    pub fn has_ifeq(&self) -> bool {
        self.client().call("SET no-such-key v IFEQ w") == Reply::Nil
    }

    pub fn is_valkey(&self) -> bool {
        self.client().info("valkey_version").is_some()
    }

    /// `used_memory`, asked on a new connection so that its buffers are the same each time.
    pub fn memory(&self) -> i64 {
        self.client().stat("used_memory")
    }

    /// [`Self::memory`] of a new server once it has filled its pool of spare clients, which it
    /// lends to modules for waiters and timers, and of which it keeps eight for good.
    pub fn memory_at_rest(&self) -> i64 {
        let mut client = self.client();
        let token = client.lock("CACHE.GETLOCK warm-up 1h");
        let waiters = [(); 4].map(|()| self.park("CACHE.GETLOCK warm-up WAIT 1h"));
        client.call(&format!("CACHE.SETJITTER warm-up v 1h TOKEN {token}"));
        waiters.into_iter().for_each(|mut waiter| _ = waiter.expect_reply("[hit v nil]"));
        client.expect("DEL warm-up", "1");
        client.wait_for_stat("connected_clients", 1);
        drop(client);
        self.memory()
    }

    /// Starts a replica of this server and waits until it has caught up.
    pub fn replica(&self) -> Self {
        let replica = Self::with(&format!("replicaof 127.0.0.1 {}", self.port));
        self.sync(&replica);
        replica
    }

    /// Waits until `replica` has applied all that this server has written so far.
    pub fn sync(&self, replica: &Self) {
        let mut follower = replica.client();
        wait_until("the link is up", || {
            follower.info("master_link_status").as_deref() == Some("up")
        });
        let mut leader = self.client();
        let offset = leader.stat("master_repl_offset");
        wait_until("the replica catches up", || follower.stat("master_repl_offset") >= offset);
    }

    /// Rewrites the append-only file and waits for the end of it.
    pub fn rewrite_aof(&self) {
        let mut client = self.client();
        client.wait_for_stat("aof_rewrite_in_progress", 0);
        client.expect("BGREWRITEAOF", "Background*");
        client.wait_for_stat("aof_rewrite_scheduled", 0);
        client.wait_for_stat("aof_rewrite_in_progress", 0);
        assert_eq!(client.info("aof_last_bgrewrite_status").unwrap(), "ok");
    }

    /// `SHUTDOWN SAVE`.
    pub fn shutdown(&mut self) {
        let mut client = self.client();
        client.send("SHUTDOWN SAVE");
        wait_until("the server exits", || self.exited());
    }

    pub fn restart(&mut self) {
        self.shutdown();
        self.launch();
    }

    /// `kill -TERM`, and a wait for the exit.
    fn terminate(&mut self) {
        if !self.exited() {
            let signal = format!("kill -TERM {0}; kill -CONT {0}", self.pid());
            Command::new("sh").args(["-c", &signal]).status().unwrap();
            wait_until("the server exits", || self.exited());
        }
    }

    /// Sends the process a signal, such as `STOP` or `CONT`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.pid());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }
}

impl Drop for Server {
    /// Every test also checks that nothing crashed, panicked or was refused by a replica.
    fn drop(&mut self) {
        // Valgrind looks for leaks at exit, which a killed process never reaches.
        if env::var_os("CACHEGUARD_VALGRIND").is_some() && !std::thread::panicking() {
            self.terminate();
        }
        self.kill();
        let log = self.log();
        let panicked = self.failpoint.is_none() && log.contains("panicked");
        let faults = ["BUG REPORT", "== CRITICAL ==", "API misuse"];
        if panicked || faults.iter().any(|sign| log.contains(sign)) {
            eprintln!("{log}");
            assert!(std::thread::panicking(), "the server's log shows a fault");
        }
    }
}
