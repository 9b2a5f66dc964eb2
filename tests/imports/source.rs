//! Reads a crate's modules, leaving out what is compiled only for tests.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Item, UseTree, Visibility};

pub type Path = Vec<String>;
/// Modules by their path from the crate's root.
pub type Modules = BTreeMap<Path, Module>;

#[derive(Default)]
pub struct Module {
    /// Relative to src/.
    pub file: String,
    pub defined: BTreeSet<String>,
    /// The names that `use` brings in. One inside a function counts for the whole module.
    pub aliases: BTreeMap<String, Path>,
    pub globs: Vec<Path>,
    /// Every path that the module imports or mentions. A glob ends in `*`.
    pub mentioned: BTreeSet<Path>,
    children: Vec<syn::ItemMod>,
}

/// `read` gives the text of a file under src/, if there is one.
pub fn modules(read: &dyn Fn(&str) -> Option<String>) -> Modules {
    let parse = |file: &str| {
        let parsed = syn::parse_file(&read(file)?);
        Some((file.to_owned(), parsed.unwrap_or_else(|error| panic!("{file}: {error}")).items))
    };
    let mut modules = Modules::new();
    let mut unread = vec![(Path::new(), parse("lib.rs").expect("there is no lib.rs"))];
    while let Some((path, (file, items))) = unread.pop() {
        let mut module = Module { file, ..Module::default() };
        items.iter().for_each(|item| module.visit_item(item));
        for child in module.children.drain(..) {
            let path = [&path[..], &[child.ident.to_string()]].concat();
            let stem = path.join("/");
            let source = (child.content.map(|(_, items)| (module.file.clone(), items)))
                .or_else(|| parse(&format!("{stem}.rs")))
                .or_else(|| parse(&format!("{stem}/mod.rs")));
            unread.push((path, source.unwrap_or_else(|| panic!("{stem} has no file"))));
        }
        modules.insert(path, module);
    }
    modules
}

fn only_for_tests(attributes: &[Attribute]) -> bool {
    let is_test = |it: &Attribute| it.parse_args::<syn::Ident>().is_ok_and(|word| word == "test");
    attributes.iter().any(|it| it.path().is_ident("cfg") && is_test(it))
}

impl Module {
    fn bring_in(&mut self, tree: &UseTree, mut path: Path, is_import: bool) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.bring_in(&step.tree, path, is_import);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|it| self.bring_in(it, path.clone(), is_import));
            }
            UseTree::Glob(_) => ("*".into(), None),
            UseTree::Name(name) => (name.ident.to_string(), None),
            UseTree::Rename(name) => (name.ident.to_string(), Some(name.rename.to_string())),
        };
        let alias = alias.unwrap_or_else(|| {
            if last == "self" { path.last().unwrap().clone() } else { last.clone() }
        });
        let whole = [&path[..], &[last]].concat();
        if alias == "*" {
            self.globs.push(path);
        } else {
            self.aliases.insert(alias, whole.clone());
        }
        if is_import {
            self.mentioned.insert(whole);
        }
    }

    /// A lone lowercase word that is not called is most likely a variable.
    fn mention(&mut self, path: Path, is_called: bool) {
        if is_called || path.len() > 1 || path[0].starts_with(char::is_uppercase) {
            self.mentioned.insert(path);
        }
    }

    /// A macro's arguments have no grammar, so any `a::b::c` among them is taken for a path.
    fn scan(&mut self, tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let is =
            |token: &TokenTree, sign| matches!(token, TokenTree::Punct(it) if it.as_char() == sign);
        let mut path = Path::new();
        for (at, token) in tokens.iter().enumerate() {
            match token {
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Ident(word) => {
                    path.push(word.to_string());
                    let is_method = tokens[..at].last().is_some_and(|it| is(it, '.'));
                    let is_called = match &tokens[at + 1..] {
                        [a, b, TokenTree::Ident(_), ..] if is(a, ':') && is(b, ':') => continue,
                        [TokenTree::Group(it), ..] => it.delimiter() == Delimiter::Parenthesis,
                        _ => false,
                    };
                    self.mention(std::mem::take(&mut path), is_called && !is_method);
                }
                _ => {}
            }
        }
    }
}

fn words(path: &syn::Path) -> Path {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(it) => (&it.attrs, Some(&it.ident)),
            Item::Enum(it) => (&it.attrs, Some(&it.ident)),
            Item::Fn(it) => (&it.attrs, Some(&it.sig.ident)),
            Item::Macro(it) => (&it.attrs, it.ident.as_ref()),
            Item::Static(it) => (&it.attrs, Some(&it.ident)),
            Item::Struct(it) => (&it.attrs, Some(&it.ident)),
            Item::Trait(it) => (&it.attrs, Some(&it.ident)),
            Item::Type(it) => (&it.attrs, Some(&it.ident)),
            Item::Impl(it) => (&it.attrs, None),
            Item::Mod(it) => (&it.attrs, None),
            Item::Use(it) => (&it.attrs, None),
            _ => (&Vec::new(), None),
        };
        if !only_for_tests(attributes) {
            self.defined.extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.children.push(item.clone());
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let exports = self.file.ends_with("mod.rs") && !matches!(item.vis, Visibility::Inherited);
        self.bring_in(&item.tree, Path::new(), !exports);
    }

    fn visit_expr_call(&mut self, call: &syn::ExprCall) {
        if let Expr::Path(function) = &*call.func {
            self.mention(words(&function.path), true);
        }
        visit::visit_expr_call(self, call);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mention(words(path), false);
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }
}
