//! A fill that gets an error stored nothing, so its load is not over.

use crate::support::Server;

#[test]
fn a_fill_that_gets_an_error_leaves_its_load_in_flight_until_the_unlock() {
    let server = Server::with("cache.gates \"* concurrency=1 trip=100% min-loads=100\"");
    let mut c = server.client();
    let fills = [
        ("CACHE.SETJITTER k v 1h", "-WRONGTYPE *"),
        ("CACHE.LOGICALSET k v 1h", "-WRONGTYPE *"),
        ("CACHE.SETNULL k", "-WRONGTYPE *"),
        ("CACHE.SETJITTER k v soon", "-ERR *"),
    ];
    for (failed, (fill, error)) in fills.into_iter().enumerate() {
        c.call("DEL k");
        let token = c.lock("CACHE.GETLOCK k 1h");
        c.all(["DEL k", "RPUSH k item"]);
        c.expect(&format!("{fill} TOKEN {token}"), error);
        c.expect("CACHE.GETLOCK other", "[shed nil nil]");
        c.call(&format!("CACHE.UNLOCK k {token} FAILED"));
        let gate = &c.call("CACHE.GATES")[0];
        assert_eq!(gate.field("in-flight").int(), 0, "{fill}");
        assert_eq!(gate.field("failed").int(), failed as i64 + 1, "{fill}");
    }
}
