//! Loopback ports that no other test is given, even after their server has gone: replicas, cluster
//! nodes and Sentinel go on dialling a dead peer's port.

use std::net::TcpListener;
use std::ops::Range;
use std::sync::Mutex;

/// Below the ports that the system gives to outgoing connections.
const PORTS: Range<u16> = 10_000..32_000;
const BLOCK: u16 = 100;

/// A process owns a block by listening on its first port for as long as it runs.
static OWNED: Mutex<(Vec<TcpListener>, Range<u16>)> = Mutex::new((Vec::new(), 0..0));

fn listen(port: u16) -> Option<TcpListener> {
    TcpListener::bind(("127.0.0.1", port)).ok()
}

pub fn free_port() -> u16 {
    let (blocks, unused) = &mut *OWNED.lock().unwrap();
    loop {
        if let Some(port) = unused.find(|&port| listen(port).is_some()) {
            return port;
        }
        let claim = |first| Some((first, listen(first)?));
        let (first, listener) =
            PORTS.step_by(BLOCK.into()).find_map(claim).expect("a free block of ports");
        blocks.push(listener);
        *unused = first + 1..first + BLOCK;
    }
}
