//! A real Sentinel that watches one primary, and is a quorum by itself.

use std::fs;
use std::process::{Child, Command};

use tempfile::TempDir;

use super::{Client, Server, free_port, server_binary, wait_until};

pub struct Sentinel {
    port: u16,
    process: Child,
    dir: TempDir,
}

impl Sentinel {
    /// Returns once it knows `primary` and its replica. It suspects nobody until [`Self::hurry`].
    pub fn watch(primary: &Server) -> Self {
        let sentinel = Self::start(primary);
        let mut c = sentinel.client();
        c.expect("SENTINEL DEBUG info-period 100 publish-period 100", "OK");
        c.eventually("SENTINEL REPLICAS cache", "* flags slave * master-link-status ok *");
        sentinel
    }

    fn start(primary: &Server) -> Self {
        let (port, dir) = (free_port(), tempfile::tempdir().unwrap());
        let config = format!(
            "bind 127.0.0.1\nport {port}\nlogfile sentinel.log\n\
             sentinel monitor cache 127.0.0.1 {} 1\nsentinel down-after-milliseconds cache 120000\n\
             sentinel failover-timeout cache 5000\n",
            primary.port
        );
        let path = dir.path().join("sentinel.conf");
        fs::write(&path, config).unwrap();
        let process =
            Command::new(server_binary()).arg(path).arg("--sentinel").current_dir(&dir).spawn();
        let sentinel = Self { port, process: process.unwrap(), dir };
        wait_until("the sentinel starts", || sentinel.log().contains("+monitor"));
        sentinel
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("sentinel.log")).unwrap_or_default()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.url()).expect("connecting")
    }

    /// Makes it quick to take silence for death.
    pub fn hurry(&self) {
        self.client().expect("SENTINEL SET cache down-after-milliseconds 2000", "OK");
    }

    /// Waits until it names `expected` as the primary, and connects as an application would.
    pub fn follow_to(&self, expected: &Server) -> Client {
        let address = format!("[127.0.0.1 {}]", expected.port);
        self.client().eventually("SENTINEL GET-MASTER-ADDR-BY-NAME cache", &address);
        let mut finder = redis::sentinel::Sentinel::build(vec![self.url()]).unwrap();
        let mut found = None;
        wait_until("the client finds the primary", || {
            found = finder.master_for("cache", None).ok();
            found.is_some()
        });
        let connection = found.unwrap().get_connection().unwrap();
        connection.set_read_timeout(Some(super::PATIENCE)).unwrap();
        Client { connection }
    }
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}
