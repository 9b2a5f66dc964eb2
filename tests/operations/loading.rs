//! Loading the module, its settings, and what it tells the server about its commands.

use crate::support::{Server, module_path};

#[test]
fn it_loads_into_a_running_server_once_and_stays() {
    let server = Server::without_module("");
    let mut c = server.client();
    let path = module_path().display().to_string();
    c.call("SET k v");
    assert!(
        c.call_args(["MODULE", "LOADEX", &path, "CONFIG", "cache.lock-ttl-ms", "250"])
            .matches("OK")
    );
    assert!(c.call_args(["MODULE", "LOAD", &path]).matches("-ERR *"));
    c.expect("MODULE UNLOAD cache", "-ERR *");
    c.expect("CACHE.GETLOCK k", "[hit v nil]");
    c.expect("CACHE.GETLOCK cold WITHTTL", "[miss nil <token> 250]");
}

#[test]
fn a_failed_load_names_its_cause_and_leaves_the_server_whole() {
    let server = Server::without_module("");
    let mut c = server.client();
    let path = module_path().display().to_string();
    assert!(
        c.call_args(["MODULE", "LOADEX", &path, "CONFIG", "cache.gates", "* speed=1"])
            .matches("-ERR *")
    );
    assert!(c.call_args(["MODULE", "LOAD", &path, "lock-ttl-ms", "5"]).matches("-ERR *"));
    assert!(server.log().contains("'speed'") && server.log().contains("takes no arguments"));
    c.expect("FLUSHALL", "OK");
    c.expect("CACHE.GET k", "-ERR unknown command*");
}

#[test]
fn the_shipped_configuration_is_loopback_only_and_shows_the_true_defaults() {
    let shipped = include_str!("../../redis.conf");
    // The other ways to start a server add a setting of their own.
    let server = Server::without_module(&format!("loadmodule {:?}\n{shipped}", module_path()));
    let mut c = server.client();
    c.expect("CONFIG GET bind", "[bind 127.0.0.1 -::1]");
    c.expect("CONFIG GET maxmemory-policy", "[* volatile-*]");
    let defaults = c.call("CONFIG GET cache.*");
    let uncommented = Server::with(&shipped.replace("# cache.", "cache."));
    let shown = uncommented.client().call("CONFIG GET cache.*");
    for name in defaults.items().iter().step_by(2).map(|name| name.text()) {
        let is_shown =
            ["# ", "\n"].iter().any(|start| shipped.contains(&format!("{start}{name} ")));
        assert!(is_shown, "{name} is not in redis.conf");
        assert_eq!(shown.field(&name) == defaults.field(&name), name != "cache.gates", "{name}");
    }
}

#[test]
fn settings_take_effect_and_are_bounded() {
    let server = Server::start();
    let mut c = server.client();
    c.expect("CONFIG SET cache.null-ttl-ms 5000 cache.jitter-percent 0", "OK");
    c.expect("CACHE.SETNULL k", "5000");
    for setting in ["lock-ttl-ms 0", "lock-ttl-ms 3600001", "jitter-percent 101", "bf-aliases yes"]
    {
        c.expect(&format!("CONFIG SET cache.{setting}"), "-ERR *");
    }
}

#[test]
fn every_command_has_docs_and_keys_at_fixed_positions() {
    let server = Server::start();
    let mut c = server.client();
    let names = c.call("COMMAND LIST FILTERBY MODULE cache");
    assert!(names.items().len() >= 19);
    for name in names.items() {
        let info = &c.call(&format!("COMMAND INFO {name}"))[0];
        assert!(!info[2].matches("*movablekeys*"), "{info}");
        let is_admin = info[2].matches("*admin*");
        let has_no_key = is_admin || ["cache.gates", "cache.fence"].contains(&&*name.text());
        assert_eq!(info[3].int(), i64::from(!has_no_key), "{info}");
        assert!(c.call(&format!("COMMAND DOCS {name}"))[1].field("summary").text().ends_with('.'));
        assert_eq!(
            info[6].matches("*@read*")
                || info[6].matches(if is_admin { "*@admin*" } else { "*@write*" }),
            server.version() >= (7, 2),
            "{info}"
        );
    }
    c.expect("COMMAND GETKEYS CACHE.WBACK q 60 a 1 b 2", "[q a b]");
    c.expect("COMMAND GETKEYS CACHE.WBSET q k v", "[q k]");
    c.expect("COMMAND GETKEYS CACHE.MGETLOCK a b c", "[a b c]");
}
