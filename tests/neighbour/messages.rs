//! Another module uses the cluster bus too, with the first type that comes to mind.

use super::LIBRARY;
use crate::support::cluster::Cluster;
use crate::support::wait_until;

#[test]
fn each_module_gets_its_own_cluster_messages() {
    let cluster = Cluster::start(2, &format!("loadmodule {:?}", *LIBRARY));
    let [mut sender, mut receiver] = [0, 1].map(|shard| cluster.primary(shard).client());
    let ([tag], [key]) = (cluster.tags(0), cluster.tags(1));
    receiver.all([&format!("CACHE.SETJITTER {key} v 1h TAGS 1 {tag}")]);

    sender.expect("NEIGHBOUR.SEND", "1");
    receiver.eventually("NEIGHBOUR.HEARD", "1");
    // A loaded machine can look like a silent node, so it may take more than one call.
    wait_until("the other primary confirms", || {
        let reply = sender.call(&format!("CACHE.INVALIDATETAG {tag}"));
        receiver.expect("NEIGHBOUR.HEARD", "1");
        reply.matches("OK")
    });
    receiver.expect(&format!("CACHE.GET {key}"), "[miss nil nil]");
    sender.expect("NEIGHBOUR.HEARD", "0");
}
