//! Servers with gates, and what `CACHE.GATES` says of them.

use super::{Client, Server, wait_until};

/// A server with this value of `cache.gates`, and a connection to it.
pub fn gated(setting: &str) -> (Server, Client) {
    let server = Server::with(&format!("cache.gates {setting:?}"));
    let client = server.client();
    (server, client)
}

/// The fields of the first gate that `expected` names, written as `expected` is.
fn first_gate(c: &mut Client, expected: &str) -> String {
    let gate = &c.call("CACHE.GATES")[0];
    let names = expected.split(", ").map(|pair| pair.split(' ').next().unwrap());
    names.map(|name| format!("{name} {}", gate.field(name))).collect::<Vec<_>>().join(", ")
}

/// Checks some fields of the first gate, as in `"in-flight 1, shed 0"`.
#[track_caller]
pub fn assert_gate(c: &mut Client, expected: &str) {
    assert_eq!(first_gate(c, expected), expected);
}

/// Waits until [`assert_gate`] would pass.
#[track_caller]
pub fn wait_for_gate(c: &mut Client, expected: &str) {
    wait_until(&format!("the gate shows {expected}"), || first_gate(c, expected) == expected);
}
