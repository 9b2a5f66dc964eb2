//! One connection. Commands are written as one would type them, split at spaces.

use redis::{Connection, RedisResult};

use super::{PATIENCE, Reply, wait_until};

pub struct Client {
    pub connection: Connection,
}

fn pack<A: AsRef<[u8]>>(args: impl IntoIterator<Item = A>) -> Vec<u8> {
    let mut command = redis::Cmd::new();
    for arg in args {
        command.arg(arg.as_ref());
    }
    command.get_packed_command()
}

impl Client {
    pub fn connect(url: &str) -> RedisResult<Self> {
        let connection = redis::Client::open(url)?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { connection })
    }

    /// Sends a command without reading its reply.
    #[track_caller]
    pub fn send(&mut self, line: &str) {
        self.write(&pack(line.split_whitespace()));
    }

    /// Several commands as one piece, for [`Self::write`].
    pub fn pack_all(lines: &[String]) -> Vec<u8> {
        lines.iter().map(|line| pack(line.split_ascii_whitespace())).collect::<Vec<_>>().concat()
    }

    #[track_caller]
    pub fn write(&mut self, packed: &[u8]) {
        self.connection.send_packed_command(packed).expect("sending a command");
    }

    pub fn try_receive(&mut self) -> RedisResult<Reply> {
        self.connection.recv_response().map(Reply::from)
    }

    #[track_caller]
    pub fn receive(&mut self) -> Reply {
        self.try_receive().expect("reading a reply")
    }

    #[track_caller]
    pub fn call(&mut self, line: &str) -> Reply {
        self.call_args(line.split_whitespace())
    }

    /// For arguments that are binary, empty or contain spaces.
    #[track_caller]
    pub fn call_args<A: AsRef<[u8]>>(&mut self, args: impl IntoIterator<Item = A>) -> Reply {
        self.write(&pack(args));
        self.receive()
    }

    /// Sends many commands, a batch at a time, and returns every reply.
    pub fn pipeline(&mut self, lines: impl IntoIterator<Item = String>) -> Vec<Reply> {
        let lines: Vec<_> = lines.into_iter().collect();
        let mut replies = Vec::with_capacity(lines.len());
        for batch in lines.chunks(1000) {
            self.write(&Self::pack_all(batch));
            replies.extend(batch.iter().map(|_| self.receive()));
        }
        replies
    }

    /// Sends a few commands at once, none of which may fail, and returns their replies.
    #[track_caller]
    pub fn all<const N: usize>(&mut self, lines: [&str; N]) -> Vec<Reply> {
        let replies = self.pipeline(lines.map(String::from));
        assert!(
            !replies.iter().any(|reply| matches!(reply, Reply::Error(_))),
            "{lines:?}: {replies:?}"
        );
        replies
    }

    /// Runs a command and checks its reply against a pattern of [`Reply::matches`].
    #[track_caller]
    pub fn expect(&mut self, line: &str, pattern: &str) -> Reply {
        let reply = self.call(line);
        assert!(reply.matches(pattern), "{line}\n  expected {pattern}\n  got      {reply}");
        reply
    }

    /// Reads the reply to a command sent earlier, and checks it likewise.
    #[track_caller]
    pub fn expect_reply(&mut self, pattern: &str) -> Reply {
        let reply = self.receive();
        assert!(reply.matches(pattern), "expected {pattern}, got {reply}");
        reply
    }

    /// Repeats a command until its reply matches.
    #[track_caller]
    pub fn eventually(&mut self, line: &str, pattern: &str) -> Reply {
        let mut reply = Reply::Nil;
        wait_until(&format!("{line} answers {pattern}"), || {
            reply = self.call(line);
            reply.matches(pattern)
        });
        reply
    }

    /// Runs a read that must grant a lock, and returns the token.
    #[track_caller]
    pub fn lock(&mut self, line: &str) -> String {
        self.expect(line, "[* <token>*]")[2].text()
    }

    /// Reads the reply of a waiter that must have been granted a lock, and returns the token.
    #[track_caller]
    pub fn receive_lock(&mut self) -> String {
        self.expect_reply("[miss nil <token>]")[2].text()
    }

    #[track_caller]
    pub fn configure(&mut self, name: &str, value: &str) {
        let reply = self.call_args(["CONFIG", "SET", name, value]);
        assert!(reply.matches("OK"), "CONFIG SET {name} {value}: {reply}");
    }

    /// A field of `INFO everything`.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> Option<String> {
        let info = self.call("INFO everything").text();
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// A numeric field of `INFO everything`.
    #[track_caller]
    pub fn stat(&mut self, field: &str) -> i64 {
        let value = self.info(field).unwrap_or_else(|| panic!("INFO has no {field}"));
        value.parse().expect("a number")
    }

    #[track_caller]
    pub fn wait_for_stat(&mut self, field: &str, value: i64) {
        wait_until(&format!("{field} is {value}"), || self.stat(field) == value);
    }
}
