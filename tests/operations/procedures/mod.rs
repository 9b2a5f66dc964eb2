//! The manual's adoption, rollback and removal, step by step and under traffic, and the harm that
//! each of its warnings prevents.

mod shop;

use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::support::instance::Instance;
use crate::support::{Client, Server, module_path, wait_until};
use shop::{Likes, Shop};

/// The opening words, in bold, of each numbered step that has not been taken yet.
struct Manual(Vec<&'static str>);

impl Manual {
    fn open() -> Self {
        let lines = include_str!("../../../docs/operations.md").lines().rev();
        let steps = lines.filter(|line| line.starts_with(|c: char| c.is_ascii_digit()));
        Self(steps.filter_map(|line| line.split_once(". **")?.1.split("**").next()).collect())
    }

    /// Takes the manual's next step, and then lets the traffic go on for a while.
    #[track_caller]
    fn step<T>(&mut self, title: &str, traffic: &[&Instance], action: impl FnOnce() -> T) -> T {
        assert_eq!(self.0.pop().map(|step| step.trim_end_matches('.')), Some(title));
        let result = action();
        traffic.iter().for_each(|instance| instance.keeps_working());
        result
    }
}

fn instance(server: &Server, shop: &Arc<Shop>, request: fn(&Shop, &mut Client, u64)) -> Instance {
    let shop = shop.clone();
    Instance::start(server, move |c, round| request(&shop, c, round))
}

/// Takes the module's lines out of redis.conf and, `with_rules`, its ACL rules too.
fn edit_configuration(server: &Server, with_rules: bool) {
    let path = server.dir().join("redis.conf");
    let text = fs::read_to_string(&path).unwrap();
    let is_ours = |line: &&str| line.starts_with("loadmodule") || line.starts_with("cache.");
    let is_rule =
        |word: &&str| with_rules && word.starts_with(['+', '-']) && word.contains("cache");
    let edit =
        |line: &str| line.split(' ').filter(|word| !is_rule(word)).collect::<Vec<_>>().join(" ");
    let lines: Vec<_> = text.lines().filter(|line| !is_ours(line)).map(edit).collect();
    fs::write(path, lines.join("\n")).unwrap();
}

#[test]
fn the_manuals_steps_lose_no_like_hide_no_product_and_give_no_error() {
    let config = "appendonly yes\nappendfsync no\nuser reports on >pw ~product:* +get";
    let mut primary = Server::without_module(config);
    let mut replica =
        Server::without_module(&format!("{config}\nreplicaof 127.0.0.1 {}", primary.port));
    primary.sync(&replica);
    let (mut manual, shop, mut c) = (Manual::open(), Arc::<Shop>::default(), primary.client());
    let load = |server: &Server| {
        let path = module_path().to_str().unwrap().to_owned();
        assert!(server.client().call_args(["MODULE", "LOAD", &path]).matches("OK"));
        server.client().all(["ACL SETUSER reports +cache.value", "CONFIG REWRITE"]);
    };

    let old = instance(&primary, &shop, Shop::old_request);
    manual.step("Load the module on replicas", &[&old], || load(&replica));
    manual.step("Load it on primaries", &[&old], || load(&primary));
    let new = manual.step("Deploy the application", &[], || {
        let new = instance(&primary, &shop, Shop::new_request);
        new.keeps_working();
        old.stop();
        new
    });
    manual.step("Build the filters", &[&new], || shop.build_filter(&mut c));
    c.expect("CACHE.BLOOMGET product:made-up products made-up", "[absent nil nil]");
    let worker = manual.step("Switch write-behind on", &[&new], || {
        let worker = instance(&primary, &shop, |shop, c, _| shop.flush(c));
        shop.switch_likes(Likes::Paused);
        c.call("DEL likes");
        shop.switch_likes(Likes::WriteBehind);
        worker
    });
    assert!(c.stat("cache_wb_writes") > 0);
    c.all(["CACHE.SETJITTER page v 1h TAGS 1 t", "CACHE.INVALIDATETAG t STALE 1h AGAIN 50ms"]);

    manual.step("Drain the queues", &[&new], || {
        shop.switch_likes(Likes::Paused);
        c.wait_for_stat("cache_wb_backlog", 0);
        worker.stop();
        shop.switch_likes(Likes::Direct);
    });
    manual.step("Delete the filters", &[&new], || c.expect("DEL products", "1"));
    let old = manual.step("Deploy the old application", &[], || {
        let old = instance(&primary, &shop, Shop::old_request);
        old.keeps_working();
        new.stop();
        old
    });

    c.wait_for_stat("cache_repeats_pending", 0);
    manual.step("Delete every entry, filter and queue", &[&old], || {
        for kind in ["cache-ent", "cache-blm", "cache-wbq"] {
            let found = c.expect(&format!("SCAN 0 TYPE {kind} COUNT 10000000"), "[0 *]");
            assert!(!found[1].items().is_empty(), "{kind}");
            c.pipeline(found[1].items().iter().map(|key| format!("UNLINK {key}")));
        }
    });
    manual.step("Rewrite the files", &[&old], || {
        c.expect("WAIT 1 0", "1");
        for server in [&primary, &replica] {
            server.rewrite_aof();
            _ = fs::remove_file(server.dir().join("dump.rdb"));
        }
    });
    manual.step("Edit redis.conf and the ACL file", &[&old], || {
        [&primary, &replica].into_iter().for_each(|server| edit_configuration(server, true));
    });
    old.stop();
    manual.step("Restart", &[], || [&mut replica, &mut primary].map(|server| server.restart()));
    instance(&primary, &shop, Shop::old_request).stop();
    primary.client().expect("CACHE.GET k", "-ERR unknown command*");
    primary.sync(&replica);
    assert_eq!((manual.0, shop.lost_likes(), shop.wrongly_absent.load(SeqCst)), (vec![], 0, 0));
}

#[test]
fn a_filter_that_is_built_while_old_writers_remain_hides_their_rows() {
    let (server, shop) = (Server::with("cache.plain-get yes"), Arc::<Shop>::default());
    let instances = [Shop::old_request, Shop::new_request].map(|app| instance(&server, &shop, app));
    shop.build_filter(&mut server.client());
    wait_until("a product is hidden", || shop.wrongly_absent.load(SeqCst) > 0);
    instances.into_iter().for_each(Instance::stop);
}

#[test]
fn an_old_application_that_is_deployed_before_the_drain_loses_likes() {
    let (server, shop) = (Server::start(), Shop::default());
    let mut c = server.client();
    shop.like_behind(&mut c, || 0);
    shop.old_request(&mut c, 1);
    shop.flush(&mut c);
    assert_eq!(shop.lost_likes(), 1);
}

#[test]
fn a_counter_that_is_seeded_from_a_lagging_replica_loses_likes() {
    for (replica_has, lost) in [(0, 1), (1, 0)] {
        let (server, shop) = (Server::start(), Shop::default());
        let mut c = server.client();
        for seed in [0, replica_has] {
            shop.like_behind(&mut c, || seed);
            shop.flush(&mut c);
            c.expect("DEL likes", "1");
        }
        assert_eq!(shop.lost_likes(), lost);
    }
}

#[test]
fn a_rule_that_is_left_over_stops_the_server_from_starting() {
    let mut server = Server::without_module("");
    let path = module_path().to_str().unwrap().to_owned();
    assert!(server.client().call_args(["MODULE", "LOAD", &path]).matches("OK"));
    server.client().all(["ACL SETUSER reports +get +cache.value", "CONFIG REWRITE"]);
    server.shutdown();
    edit_configuration(&server, false);
    assert!(server.try_launch().unwrap_err().contains("reports"));
    edit_configuration(&server, true);
    server.launch();
}

#[test]
fn an_evicted_lock_lets_a_second_loader_in_but_no_old_row_and_no_more_than_the_gate() {
    let server = Server::with("maxmemory-policy volatile-ttl\ncache.gates \"* concurrency=2\"");
    let mut c = server.client();
    let mut tokens = vec![];
    for _ in 0..2 {
        tokens.push(c.lock("CACHE.GETLOCK k 1h"));
        c.configure("maxmemory", "1");
        c.eventually("DBSIZE", "0");
        c.configure("maxmemory", "0");
    }
    c.expect("CACHE.GETLOCK k", "[shed nil nil]");
    c.expect(&format!("CACHE.SETJITTER k row 1h TOKEN {}", tokens[0]), "nil");
}
