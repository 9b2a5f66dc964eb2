//! The server's ACL users. Only the `ACL` command lists them, and only its messages tell a
//! forbidden command from a forbidden key. If it has been renamed, there seem to be no users.

use super::context::Ctx;
use super::word::Word;

impl Ctx<'_> {
    pub fn acl_users(&mut self) -> Vec<Vec<u8>> {
        self.call(c"ACL", &[Word::Bytes(b"USERS")]).map_or(Vec::new(), |names| names.texts())
    }

    /// Whether the user's rules allow a command that takes one key, whichever keys they allow.
    pub fn may_run(&mut self, user: &[u8], command: &str) -> bool {
        let words = [b"DRYRUN", user, command.as_bytes(), b"key"].map(Word::Bytes);
        let selected = self.db();
        // Valkey says nothing of the command in a database that the user may not use.
        let mut verdict = None;
        for db in 0.. {
            if !self.select(db) {
                break;
            }
            verdict = self
                .call(c"ACL", &words)
                .map(|reply| String::from_utf8_lossy(reply.text()).into_owned());
            if verdict.as_ref().is_none_or(|text| !text.contains(" to access database")) {
                break;
            }
        }
        self.select(selected);
        verdict.is_some_and(|text| text == "OK" || text.ends_with(" key"))
    }
}
