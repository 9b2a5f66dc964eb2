//! Which file imports which, with each path followed to the file that defines what it names.

use std::collections::{BTreeMap, VecDeque};

use crate::source::{Modules, Path};

/// For each file, the files that it imports, each with one of the paths that lead there.
pub type Graph = BTreeMap<String, BTreeMap<String, String>>;

/// Ends the search for a name that is an alias of itself, as after `use smallvec::smallvec`.
const DEEPEST: usize = 12;

enum Target {
    Module(Path),
    ItemIn(Path),
}

/// What `path` names when it is written in the module `from`, unless that is outside the crate.
fn resolve(modules: &Modules, from: &[String], path: &[String], depth: usize) -> Option<Target> {
    let mut at = from.to_vec();
    for (index, word) in path.iter().enumerate() {
        match word.as_str() {
            "crate" => at.clear(),
            "super" => _ = at.pop(),
            "self" | "*" => {}
            _ => match look_up(modules, &at, word, index + 1 == path.len(), depth) {
                Some(Target::Module(module)) => at = module,
                // A name that nothing in the module declares is made by a macro there.
                None if index > 0 && !modules[&at].aliases.contains_key(word) => {
                    return Some(Target::ItemIn(at));
                }
                item => return item,
            },
        }
    }
    Some(Target::Module(at))
}

/// A function may share its name with a module, and is what the last word of a path means.
fn look_up(modules: &Modules, at: &Path, name: &str, last: bool, depth: usize) -> Option<Target> {
    let (module, depth) = (&modules[at], depth.checked_sub(1)?);
    let child = [&at[..], &[name.into()]].concat();
    let child = modules.contains_key(&child).then_some(Target::Module(child));
    if child.is_some() && !last {
        return child;
    }
    let aliased = module.aliases.get(name).and_then(|path| resolve(modules, at, path, depth));
    let defined = module.defined.contains(name).then(|| Target::ItemIn(at.clone()));
    aliased.or(defined).or(child).or_else(|| {
        // A glob's own path is never found through a glob.
        module.globs.iter().filter(|glob| glob[0] != name).find_map(|glob| {
            let Target::Module(source) = resolve(modules, at, glob, depth)? else { return None };
            look_up(modules, &source, name, last, depth.min(3))
        })
    })
}

pub fn imports(modules: &Modules) -> Graph {
    let mut graph = Graph::new();
    for (at, module) in modules {
        let imported = graph.entry(module.file.clone()).or_default();
        for path in &module.mentioned {
            // To name a module is not yet to use anything in it.
            if let Some(Target::ItemIn(owner)) = resolve(modules, at, path, DEEPEST)
                && modules[&owner].file != module.file
            {
                imported.entry(modules[&owner].file.clone()).or_insert_with(|| path.join("::"));
            }
        }
    }
    graph
}

/// The shortest chain of imports that leads from `start` back to it.
pub fn circle<'a>(graph: &'a Graph, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut chains, mut seen) = (VecDeque::from([vec![start]]), Vec::new());
    while let Some(chain) = chains.pop_front() {
        for next in graph[*chain.last()?].keys() {
            if next == start {
                return Some(chain);
            }
            if !seen.contains(&next) {
                seen.push(next);
                chains.push_back([&chain[..], &[next]].concat());
            }
        }
    }
    None
}
