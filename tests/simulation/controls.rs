//! Negative controls. Each entry of `controls.txt` puts a fault into a copy of the product's source.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::episode::Episode;
use crate::seeds;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const MOST_EPISODES: usize = 1000;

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

#[test]
fn each_applies_to_the_source_once() {
    for [name, _, file, old, _] in controls() {
        assert_eq!(source(file).matches(old).count(), 1, "{name} `{old}` in {file}");
    }
}

#[test]
#[ignore = "builds the product once for each: run `make controls`"]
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
    let (wanted, mut missed) = (env::var("CACHEGUARD_CONTROL").unwrap_or_default(), Vec::new());
    for [name, guarantee, file, old, new] in controls().filter(|[name, ..]| name.contains(&wanted))
    {
        fs::write(copy.join(file), source(file).replace(old, new)).unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .current_dir(&copy)
            .env("CARGO_TARGET_DIR", target)
            .env("CACHEGUARD_BREAKS", guarantee);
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
        fs::write(copy.join(file), source(file)).unwrap();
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
    let episode = seeds(1).take(MOST_EPISODES).position(breaks).expect("a broken guarantee");
    println!("\n{wanted} breaks in episode {}.", episode + 1);
}
