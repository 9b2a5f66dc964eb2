//! Negative controls. Each entry of `controls.txt` puts a fault into a copy of the product's source.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::episode::Episode;
use crate::{knob, seeds};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Tells the copy which control is on.
const SWITCH: &str = "static CONTROL: std::sync::LazyLock<String> =
    std::sync::LazyLock::new(|| std::env::var(\"CACHEGUARD_CONTROL\").unwrap());";

/// Its name, the guarantee that it must break, a file, the text to replace there, and the new text.
fn controls() -> impl Iterator<Item = [&'static str; 5]> {
    include_str!("controls.txt").split("\n\n").map(|entry| {
        let lines: Vec<_> = entry.lines().map(|line| line[1..].trim()).collect();
        let (guarantee, file) = lines[1].split_once(" by ").unwrap();
        [lines[0], guarantee, file, lines[2], lines[3]]
    })
}

fn source(file: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(file)).unwrap()
}

/// Gives the function that holds `old` a second body with `new`, which it runs for this control.
/// So one build serves all controls. Returns where to insert what, going by rustfmt's indentation.
fn second_body(source: &str, old: &str, new: &str, name: &str) -> (usize, String) {
    let place = source.find(old).unwrap();
    let mut bodies = source[..place].rmatch_indices("fn ").map(|(function, _)| {
        let line = &source[source[..function].rfind('\n').unwrap() + 1..];
        let indent = &line[..line.len() - line.trim_start().len()];
        let start = function + source[function..].find("{\n").unwrap() + 1;
        start..start + source[start..].find(&format!("\n{indent}}}")).unwrap()
    });
    let body = bodies.find(|body| body.contains(&place)).unwrap();
    let faulty = source[body.clone()].replace(old, new);
    (body.start, format!("if *crate::CONTROL == {name:?} {{ return {{ {faulty} }}; }}"))
}

#[test]
fn each_applies_to_the_source_once() {
    let counts =
        controls().map(|[name, _, file, old, _]| (name, source(file).matches(old).count()));
    assert_eq!(counts.filter(|(_, count)| *count != 1).collect::<Vec<_>>(), []);
}

#[test]
#[ignore = "builds a copy of the product: run `make controls`"]
fn each_is_caught() {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let copy = target.join("controls");
    _ = fs::remove_dir_all(&copy);
    fs::create_dir(&copy).unwrap();
    assert!(
        Command::new("cp")
            .arg("-R")
            .arg(format!("{ROOT}/src"))
            .arg(&copy)
            .status()
            .unwrap()
            .success()
    );
    for name in ["Cargo.lock", "benches", "examples", "fuzz", "tests"] {
        symlink(Path::new(ROOT).join(name), copy.join(name)).unwrap();
    }
    // With no shared library, the copy's build shares the dependencies and overwrites nothing.
    fs::write(
        copy.join("Cargo.toml"),
        source("Cargo.toml").replace(r#"["cdylib", "rlib"]"#, r#"["rlib"]"#),
    )
    .unwrap();
    fs::write(copy.join("src/lib.rs"), source("src/lib.rs") + SWITCH).unwrap();
    let mut edits: Vec<_> = controls()
        .map(|[name, _, file, old, new]| (file, second_body(&source(file), old, new, name)))
        .collect();
    edits.sort();
    for (file, (place, body)) in edits.into_iter().rev() {
        let mut text = fs::read_to_string(copy.join(file)).unwrap();
        text.insert_str(place, &body);
        fs::write(copy.join(file), text).unwrap();
    }
    let (wanted, mut missed) = (env::var("CACHEGUARD_CONTROL").unwrap_or_default(), Vec::new());
    for [name, guarantee, ..] in controls().filter(|[name, ..]| name.contains(&wanted)) {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(&copy).env("CARGO_TARGET_DIR", target);
        cargo.env("CACHEGUARD_CONTROL", name).env("CACHEGUARD_BREAKS", guarantee);
        let arguments =
            "test --locked --test simulation a_guarantee_breaks -- --ignored --nocapture";
        let output = cargo.args(arguments.split(' ')).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        match printed.lines().find(|line| line.contains(" breaks in episode ")) {
            Some(line) => println!("{name} {line}"),
            None => {
                println!("{name} NOT CAUGHT\n{}", String::from_utf8_lossy(&output.stderr));
                missed.push(name);
            }
        }
    }
    assert_eq!(missed, [""; 0]);
}

/// A fault may break other guarantees too, and in some episodes does so first.
#[test]
#[ignore = "`each_is_caught` runs it in its copy"]
fn a_guarantee_breaks() {
    let Ok(wanted) = env::var("CACHEGUARD_BREAKS") else { return };
    let breaks = |seed| {
        Episode::new(seed, false).run().is_err_and(|it| format!("{:?}", it.guarantee) == wanted)
    };
    let episode = seeds(1)
        .take(knob("CACHEGUARD_EPISODES", 3000) as usize)
        .position(breaks)
        .expect("a broken guarantee");
    println!("\n{wanted} breaks in episode {}.", episode + 1);
}
