//! ACLs, the internal command, and where tokens may be seen. The rules come from the manual.

use crate::support::scenes::{InFlight, atomically, every_command};
use crate::support::{Client, Reply, Server};

const PAGE: &str = include_str!("../../docs/access.md");

/// The page's two sets of users: by category, and by command.
fn documented_rules() -> [&'static str; 2] {
    let blocks = PAGE.split("```acl\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.collect::<Vec<_>>().try_into().unwrap()
}

fn log_in(server: &Server, user: &str) -> Client {
    let mut c = server.client();
    c.expect(&format!("AUTH {user} {user}-password"), "OK");
    c
}

/// A connection of the user `u`, who has only these rules.
fn user(server: &Server, rules: &str) -> Client {
    server.client().expect(&format!("ACL SETUSER u reset on >u-password {rules}"), "OK");
    log_in(server, "u")
}

/// A server on which every key of [`every_command`] has been used.
fn populated() -> (Server, Vec<&'static str>) {
    let server = Server::start();
    let mut c = server.client();
    let lines = every_command(&mut c);
    lines.iter().for_each(|line| _ = c.call(line));
    (server, lines)
}

fn changes(server: &Server) -> (Reply, i64, i64) {
    let mut c = server.client();
    (c.call("DEBUG DIGEST"), c.stat("rdb_changes_since_last_save"), c.stat("cache_repeats_pending"))
}

fn is_read_only(c: &mut Client, line: &str) -> bool {
    c.call(&format!("COMMAND INFO {}", line.split(' ').next().unwrap()))[0][2].matches("*readonly*")
}

#[test]
fn the_manuals_users_can_do_their_work_and_no_more() {
    let [by_category, by_command] = documented_rules();
    for rules in [by_category, by_command] {
        let server = Server::with(rules);
        let [mut app, mut reader, mut worker] =
            ["app", "reader", "worker"].map(|name| log_in(&server, name));
        if rules == by_category && server.version() < (7, 2) {
            app.expect("CACHE.GETLOCK product:1", "-NOPERM *");
            reader.expect("CACHE.GET product:1", "-NOPERM *");
            continue;
        }
        let mut admin = server.client();
        for line in every_command(&mut admin) {
            let line = line.replace("@filter", "products").replace('@', "product:");
            let is_admin = admin.call(&format!("COMMAND INFO {line}"))[0][2].matches("*admin*");
            assert_eq!(app.call(&line).matches("-NOPERM *"), is_admin, "{line}");
            let refused = reader.call(&line).matches("-NOPERM *");
            assert_eq!(refused, !is_read_only(&mut admin, &line), "{line}");
            worker.expect(&line, "-NOPERM *");
        }
        app.expect("CACHE.WBSET likes likes:1 5", "OK");
        let sequence = &worker.expect("CACHE.WBCLAIM likes 9 WAIT 1", "[[likes:1 5 *]]")[0][2];
        worker.expect(&format!("CACHE.WBACK likes 1h likes:1 {sequence}"), "1");
        for c in [&mut app, &mut reader, &mut worker] {
            for line in ["CACHE.GET salary:1", "CACHE.APPLY product:1 kind", "FLUSHALL"] {
                c.expect(line, "-NOPERM *");
            }
        }
    }
}

#[test]
fn the_manuals_table_gives_each_commands_category_and_permissions() {
    let (server, lines) = populated();
    let mut admin = server.client();
    for line in lines {
        let name = format!("`{}`", &line.split(' ').next().unwrap()["CACHE.".len()..]);
        let row = PAGE.lines().find(|row| row.starts_with('|') && row.contains(&name));
        let cells: Vec<_> = row.expect(line).split('|').map(str::trim).collect();
        assert_eq!(cells[2] == "`@read`", is_read_only(&mut admin, line), "{line}");
        for (held, other) in [("%R~*", "write"), ("%W~*", "read")] {
            let reply = user(&server, &format!("+@all {held}")).call(line);
            assert_eq!(reply.matches("-NOPERM *"), cells[3].contains(other), "{held} {line}");
        }
    }
}

#[test]
fn a_command_is_refused_whole_if_any_one_of_its_keys_is_forbidden() {
    let (server, lines) = populated();
    let before = changes(&server);
    for line in lines {
        let keys: Vec<_> = line.split(' ').filter(|word| word.starts_with('@')).collect();
        for forbidden in &keys {
            let allowed = keys.iter().filter(|key| *key != forbidden).map(|key| format!("~{key} "));
            let mut c = user(&server, &format!("+@all {}", allowed.collect::<String>()));
            c.expect(line, "-NOPERM *");
            let script = format!("return redis.call('{}')", line.replace(' ', "','"));
            let reply = c.call_args(["EVAL", &script, "0"]);
            assert!(reply.matches("-*key*"), "{line}: {reply}");
        }
    }
    assert_eq!(changes(&server), before);
}

#[test]
fn a_user_who_may_only_read_changes_nothing_and_one_who_may_only_write_sees_nothing() {
    let (server, lines) = populated();
    let (before, mut reader) = (changes(&server), user(&server, "+@all %R~*"));
    lines.iter().for_each(|line| _ = reader.call(line));
    assert_eq!(changes(&server), before);

    let mut writer = user(&server, "+@all %W~*");
    for line in lines {
        assert!(!writer.call(line).matches("*secret*"), "{line}");
    }
}

#[test]
fn plain_get_obeys_the_rules_for_its_key() {
    let (server, _) = populated();
    server.client().configure("cache.plain-get", "yes");
    user(&server, "+get +cache.value %R~@key").expect("GET @key", "secret");
    user(&server, "+get +cache.value ~@other").expect("GET @key", "-NOPERM *");
    user(&server, "+get ~*").expect("GET @key", "-NOPERM *");
}

#[test]
fn a_waiter_whose_permission_is_revoked_gets_no_value_lock_or_claim() {
    let server = Server::start();
    let mut c = server.client();
    let read = "CACHE.GETLOCK k 1h WAIT 1h";
    for revocation in ["resetkeys", "resetkeys %R~*", "resetkeys %W~*", "-@all"] {
        for (wait, event, granted) in [
            (read, "SET k secret", "[hit secret nil]"),
            (read, "DEL k", "[miss nil <token>]"),
            ("CACHE.BLOOMGET k f item 1h WAIT 1h", "DEL k", "[miss nil <token>]"),
            ("CACHE.WBCLAIM q 1 1h WAIT 1h", "CACHE.WBSET q d secret", "[[d secret *]]"),
        ] {
            c.expect("FLUSHALL", "OK");
            c.lock("CACHE.GETLOCK k 1h");
            let mut revoked = user(&server, "+@all ~*");
            revoked.send(wait);
            c.wait_for_stat("cache_waiters", 1);
            let mut next = server.park(wait);
            c.expect(&format!("ACL SETUSER u {revocation}"), "OK");
            c.call(event);
            revoked.expect_reply("-NOPERM *");
            next.expect_reply(granted);
        }
    }
}

#[test]
fn a_waiter_whose_user_is_deleted_or_who_is_unblocked_gets_no_value_either() {
    let server = Server::start();
    let mut c = server.client();
    for deleted in [false, true] {
        c.call("DEL k");
        c.lock("CACHE.GETLOCK k 1h");
        let mut waiter = user(&server, "+@all ~*");
        let unblock = format!("CLIENT UNBLOCK {}", waiter.call("CLIENT ID"));
        waiter.send("CACHE.GETLOCK k WAIT 1h");
        c.wait_for_stat("cache_waiters", 1);
        if deleted {
            atomically(&mut c, ["SET k secret", "ACL DELUSER u"]);
            assert!(waiter.try_receive().map_or(true, |reply| reply.matches("-NOPERM *")));
        } else {
            atomically(&mut c, ["SET k secret", "ACL SETUSER u resetkeys", &unblock]);
            waiter.expect_reply("-NOPERM *");
        }
        c.wait_for_stat("cache_waiters", 0);
    }
}

#[test]
fn no_client_can_run_the_internal_command() {
    let server = Server::start();
    let replica = server.replica();
    replica.client().configure("replica-read-only", "no");
    // A well-formed effect, which would create a queue.
    let line = "CACHE.APPLY q queue.1 new 1";
    let call = format!("return redis.call('{}')", line.replace(' ', "','"));
    let library = format!("#!lua name=l\nredis.register_function('f', function() {call} end)");
    assert!(server.client().call_args(["FUNCTION", "LOAD", &library]).matches("l"));
    server.sync(&replica);
    for mut c in [server.client(), replica.client()] {
        c.expect(line, "-ERR CACHE.APPLY is internal*");
        c.pipeline(["MULTI".into(), line.into()]);
        c.expect("EXEC", "[-ERR CACHE.APPLY is internal*]");
        assert!(c.call_args(["EVAL", &call, "0"]).matches("-*not allowed from script*"));
        c.expect("FCALL f 0", "-*not allowed from script*");
        c.expect("DBSIZE", "0");
    }
}

/// Each 64-bit half of a token as text, as a record's bytes, and as `MONITOR` escapes those.
fn traces(token: &str) -> Vec<Vec<u8>> {
    let escape = |byte: u8| match byte {
        7 => "\\a".into(),
        8 => "\\b".into(),
        b'\'' => "'".into(),
        _ => byte.escape_ascii().to_string(),
    };
    let forms = |half: &str| {
        let bytes = u64::from_str_radix(half, 16).unwrap().to_le_bytes();
        [half.into(), bytes.into(), bytes.map(escape).concat().into()]
    };
    [&token[..16], &token[16..]].into_iter().flat_map(forms).collect()
}

fn shows(reply: &Reply, token: &str) -> bool {
    match reply {
        Reply::Array(items) => items.iter().any(|item| shows(item, token)),
        Reply::Bytes(bytes) => {
            traces(token).iter().any(|trace| bytes.windows(trace.len()).any(|part| part == trace))
        }
        Reply::Error(message) => shows(&Reply::Bytes(message.clone().into()), token),
        _ => false,
    }
}

#[test]
fn a_token_appears_only_in_the_reply_that_grants_it() {
    let primary = Server::start();
    let replica = primary.replica();
    let mut monitors = [&primary, &replica].map(|server| {
        let mut monitor = server.client();
        monitor.configure("loglevel", "debug");
        monitor.configure("slowlog-log-slower-than", "0");
        monitor.configure("slowlog-max-len", "100000");
        monitor.expect("MONITOR", "OK");
        monitor
    });
    let mut c = primary.client();
    let token = InFlight::begin(&mut c, "").token;
    let rebuild = c.call("CACHE.BFREBUILD filter BEGIN 0.01 100").text();
    let uses = [
        "CACHE.INSPECT locked",
        "CACHE.INSPECT filter",
        "CACHE.BFSCANDUMP filter 0",
        "CACHE.GETLOCK locked WITHTTL",
        "CACHE.RENEW locked $ 1h",
        "CACHE.RENEW locked $ never",
        "CACHE.UNLOCK locked $ MISTYPED",
        "CACHE.SETJITTER locked v never TOKEN $",
        "CACHE.SETJITTER queue v 1h TOKEN $",
        "CACHE.LOGICALSET other v 1h token $",
        "CACHE.SETNULL other TOKEN $",
        "CACHE.BFREBUILD other ABORT #",
        "CACHE.BFREBUILD filter COMMIT #",
        "MULTI",
        "CACHE.UNLOCK locked $ FAILED",
        "CACHE.SETJITTER locked v 1h TOKEN $",
        "EXEC",
        "SET the end",
    ];
    let mut seen = c.pipeline(uses.map(|line| line.replace('$', &token).replace('#', &rebuild)));
    for (server, monitor) in [&primary, &replica].into_iter().zip(&mut monitors) {
        let lines = std::iter::repeat_with(|| monitor.receive());
        let lines: Vec<_> = lines.take_while(|line| !line.matches("*\"the\" \"end\"")).collect();
        assert!(lines.iter().any(|line| line.matches("*\"locked\"*")));
        seen.extend(lines);
        let views = ["SLOWLOG GET -1", "INFO everything", "CLIENT LIST", "ACL LOG"];
        seen.extend(server.client().pipeline(views.map(String::from)));
        seen.push(Reply::Bytes(server.log().into()));
    }
    for reply in seen {
        assert!(!shows(&reply, &token) && !shows(&reply, &rebuild), "{reply}");
    }
}

#[test]
fn dump_shows_an_entrys_round_and_a_queues_values_as_the_manual_warns() {
    let server = Server::with("rdbcompression no");
    let mut c = server.client();
    let token = c.lock("CACHE.GETLOCK k 1h");
    c.expect("CACHE.WBSET q forbidden secret", "OK");
    let mut reader = user(&server, "+@all %R~k %R~q");
    assert!(shows(&reader.call("DUMP k"), &token));
    reader.expect("DUMP q", "*secret*");
    reader.expect(&format!("CACHE.SETJITTER k v 1h TOKEN {token}"), "-NOPERM *");
}
