//! The manual is run through redis-cli itself, and its reference is held to the command table.
//!
//! Each `redis-cli` block runs on a fresh server. In its output, `<token>` stands for a token and
//! `<n>` for an integer; in a later command, each stands for what it last matched. A suffix, as in
//! `<token-b>`, tells several apart, and a line of `...` stands for the rest of a reply. A line
//! such as `# two seconds later` has the next command repeated until it gives the output shown.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::support::scenes::INTERNAL;
use crate::support::{Reply, Server, wait_until};

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = ["docs", "docs/maintainers"].map(|name| fs::read_dir(root.join(name)).unwrap());
    let others = ["README.md", "CHANGELOG.md", "clients/go/README.md", "clients/node/README.md"];
    let paths = (folders.into_iter().flatten().map(|entry| entry.unwrap().path()))
        .chain(others.map(|name| root.join(name)))
        .filter(|path| path.extension().is_some_and(|end| end == "md"));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

fn redis_cli(server: &Server, options: &[&str], line: &str) -> String {
    let mut cli = Command::new("redis-cli")
        .args(["-h", "127.0.0.1", "-p", &server.port.to_string(), "--no-raw"])
        .args(options)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("starting redis-cli");
    writeln!(cli.stdin.take().unwrap(), "{line}").unwrap();
    let output = String::from_utf8(cli.wait_with_output().unwrap().stdout).unwrap();
    // redis-cli adds the time taken after a slow reply.
    let lines = output.lines().filter(|line| !(line.starts_with('(') && line.ends_with("s)")));
    lines.map(|line| format!("{}\n", line.trim_end())).collect()
}

/// Matches `actual` against `expected`, and notes what each placeholder stood for.
fn matches<'a>(expected: &'a str, actual: &str, captured: &mut HashMap<&'a str, String>) -> bool {
    if expected.trim() == "..." {
        return true;
    }
    if expected.starts_with("<token") || expected.starts_with("<n>") || expected.starts_with("<n-")
    {
        let (name, rest) = expected.split_at(expected.find('>').unwrap() + 1);
        let radix = if name.starts_with("<token") { 16 } else { 10 };
        let length = actual.find(|c: char| !c.is_digit(radix)).unwrap_or(actual.len());
        captured.insert(name, actual[..length].into());
        return length > 0 && matches(rest, &actual[length..], captured);
    }
    match expected.chars().next() {
        None => actual.is_empty(),
        Some(c) => actual
            .strip_prefix(c)
            .is_some_and(|rest| matches(&expected[c.len_utf8()..], rest, captured)),
    }
}

#[track_caller]
fn play(story: &str, options: &[&str]) {
    let (server, mut captured) = (Server::start(), HashMap::new());
    let story = format!("\n{story}");
    let mut is_later = false;
    for step in story.split("\n> ").skip(1) {
        let (step, time_passes) = step.split_once("\n# ").map_or((step, false), |it| (it.0, true));
        let (line, expected) = step.split_once('\n').unwrap_or((step, ""));
        let line =
            captured.iter().fold(line.to_owned(), |line, (name, value): (&&str, &String)| {
                line.replace(name, value)
            });
        if std::mem::replace(&mut is_later, time_passes) {
            wait_until(&line, || redis_cli(&server, options, &line).trim() == expected.trim());
        }
        let actual = redis_cli(&server, options, &line);
        assert!(
            matches(expected.trim_end(), actual.trim_end(), &mut captured),
            "> {line}\n{actual}\nexpected\n{expected}"
        );
    }
}

#[test]
fn every_example_gives_the_output_that_it_shows() {
    let mut played = 0;
    for (path, page) in pages() {
        println!("{}", path.display());
        for story in blocks(&page, "redis-cli") {
            play(story, &[]);
            played += 1;
        }
    }
    assert!(played >= 10, "only {played} examples");
}

#[test]
fn the_readmes_story_reads_the_same_in_resp3() {
    play(blocks(include_str!("../README.md"), "redis-cli")[0], &["-3"]);
    play("> SET k v\nOK\n> CACHE.INSPECT k\n 1# \"type\" => \"string\"\n...", &["-3"]);
}

/// An argument of `COMMAND DOCS`, written as the manual writes it.
fn synopsis(argument: &Reply) -> String {
    let field = |name: &str| {
        argument.items().chunks(2).find(|pair| pair[0].text() == name).map(|pair| &pair[1])
    };
    let parts = |separator| {
        field("arguments").unwrap().items().iter().map(synopsis).collect::<Vec<_>>().join(separator)
    };
    let body = match argument.field("type").text().as_str() {
        "pure-token" => None,
        "oneof" => Some(parts(" | ")),
        "block" => Some(parts(" ")),
        _ => Some(argument.field("name").text()),
    };
    let flagged = |flag| field("flags").is_some_and(|flags| flags.matches(&format!("*{flag}*")));
    let body =
        body.map(|body| if flagged("multiple") { format!("{body} [{body} ...]") } else { body });
    let words =
        field("token").map(Reply::text).into_iter().chain(body).collect::<Vec<_>>().join(" ");
    if flagged("optional") { format!("[{words}]") } else { words }
}

#[test]
fn the_reference_gives_each_command_as_the_table_describes_it() {
    let server = Server::start();
    let mut c = server.client();
    let mut described = BTreeSet::new();
    for name in c
        .call("COMMAND LIST FILTERBY MODULE cache")
        .items()
        .iter()
        .filter(|name| !INTERNAL.contains(&&*name.text()))
    {
        let docs = &c.call(&format!("COMMAND DOCS {name}"))[1];
        let arguments =
            if docs.matches("* arguments *") { docs.field("arguments").items() } else { &[] };
        let words: Vec<_> = [name.text().to_uppercase()]
            .into_iter()
            .chain(arguments.iter().map(synopsis))
            .collect();
        described.insert(words.join(" "));
    }
    let lines =
        blocks(include_str!("../docs/commands.md"), "text").into_iter().flat_map(str::lines);
    let documented: BTreeSet<_> =
        lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let differences: Vec<_> = described.symmetric_difference(&documented).collect();
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn the_reference_explains_every_setting_and_info_field() {
    let server = Server::start();
    let mut c = server.client();
    let (settings, info) = (c.call("CONFIG GET cache.*"), c.call("INFO cache").text());
    let fields = info.lines().filter_map(|line| Some(line.split_once(':')?.0.to_owned()));
    let names: Vec<_> = settings.items().iter().step_by(2).map(Reply::text).chain(fields).collect();
    assert!(names.len() > 30);
    for name in names {
        let pages = concat!(include_str!("../docs/settings.md"), include_str!("../docs/limits.md"));
        assert!(pages.contains(&format!("`{name}`")), "{name}");
    }
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let is_kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
    fs::read_to_string(page).unwrap().lines().filter(|line| line.starts_with('#')).any(|line| {
        let heading: String = line.to_lowercase().chars().filter(is_kept).collect();
        heading.trim().replace(' ', "-") == anchor
    })
}

#[test]
fn every_link_and_every_named_test_exists() {
    for (path, page) in pages() {
        let prose: String = page.split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{path:?}: {link}");
            assert!(anchor.is_empty() || has_heading(&target, anchor), "{path:?}: {link}");
        }
    }
    for (path, page) in pages() {
        for file in page.split('`').filter(|code| code.starts_with("src/")) {
            assert!(Path::new(env!("CARGO_MANIFEST_DIR")).join(file).exists(), "{path:?}: {file}");
        }
    }
    let named = include_str!("../docs/maintainers/evidence.md")
        .split('`')
        .skip(1)
        .step_by(2)
        .filter(|code| *code != "folder::test")
        .filter_map(|code| code.split_once("::"));
    let listing = Command::new(std::env::current_exe().unwrap()).arg("--list").output().unwrap();
    let tests = String::from_utf8(listing.stdout).unwrap();
    let mut checked = 0;
    for (module, test) in named {
        let prefix = format!("{module}::");
        let is_it =
            |name: &str| name.starts_with(&prefix) && name.ends_with(&format!("::{test}: test"));
        assert!(tests.lines().any(is_it), "{module}::{test}");
        checked += 1;
    }
    assert!(checked > 10);
}
