//! Active defragmentation of a queue.

use crate::support::scenes::has_active_defrag;
use crate::support::{Client, Server, wait_until};

const KEYS: usize = 100_000;

/// Flushes nine keys in ten. Of the rest, a third each are claimed, rewritten and deleted.
fn drain(c: &mut Client) {
    c.pipeline((0..KEYS).map(|n| format!("CACHE.WBSET q post:{n}:likes {n}")));
    for _ in 0..KEYS / 1000 {
        let (mut lines, mut ack) = (vec![], String::from("CACHE.WBACK q 1h"));
        for write in c.call("CACHE.WBCLAIM q 1000 1h").items() {
            match write[1].int() % 30 {
                0 => continue,
                10 => lines.push(format!("CACHE.WBINCRBY q {} 1", write[0])),
                20 => lines.push(format!("CACHE.WBDEL q {}", write[0])),
                _ => lines.push(format!("DEL {}", write[0])),
            }
            ack += &format!(" {} {}", write[0], write[2]);
        }
        c.pipeline(lines.into_iter().chain([ack]));
    }
    assert_eq!(c.stat("cache_wb_backlog"), KEYS as i64 / 10);
}

#[test]
fn active_defrag_of_a_drained_queue_ends_and_changes_nothing() {
    let server = Server::with(
        "hz 100\nactive-defrag-ignore-bytes 8mb\nactive-defrag-cycle-min 50\n\
         active-defrag-cycle-max 75",
    );
    let mut c = server.client();
    if !has_active_defrag(&mut c) {
        return;
    }
    drain(&mut c);
    wait_until("memory is fragmented", || c.stat("allocator_frag_bytes") > 16 << 20);
    let digest = c.call("DEBUG DIGEST");
    c.configure("activedefrag", "yes");
    wait_until("defragmentation ends", || {
        c.stat("allocator_frag_bytes") < 8 << 20 && c.stat("active_defrag_running") == 0
    });
    assert_eq!(c.call("DEBUG DIGEST"), digest);
}
