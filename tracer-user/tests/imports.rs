//! Checks the two rules on imports that `lib.rs` states: no stage imports a later one, and files form no cycle.
//!
//! An import is a private `use`, or a path in the code. It leads through any re-exports to the file that defines the
//! item. Comments, `#[cfg(test)]` items and `deprecated.rs` are left out.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs,
    path::Path,
};

/// Splits code into words, `::` and single characters, and drops comments and quoted literals.
fn tokens(mut code: &str) -> VecDeque<&str> {
    let mut found = VecDeque::new();
    while let Some(first) = code.chars().next() {
        let word = code.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(code.len());
        let hashes = code[word..].bytes().take_while(|byte| *byte == b'#').count();
        let past = |from: usize, end: &str| code[from..].find(end).map_or(code.len(), |at| from + at + end.len());
        let length = match first {
            '/' if code.starts_with("//") => past(2, "\n"),
            '/' if code.starts_with("/*") => past(2, "*/"),
            '\'' if code.starts_with("'\\") => past(3, "'"),
            '\'' if code.chars().nth(2) == Some('\'') => past(1, "'"),
            '"' => {
                let mut escaped = true;
                1 + code
                    .find(|it| {
                        !std::mem::replace(&mut escaped, false) && {
                            escaped = it == '\\';
                            it == '"'
                        }
                    })
                    .unwrap()
            }
            _ if matches!(&code[..word], "r" | "br" | "cr") && code[word + hashes..].starts_with('"') => {
                past(word + hashes + 1, &format!("\"{}", "#".repeat(hashes)))
            }
            _ => {
                let length = if code.starts_with("::") { 2 } else { word.max(first.len_utf8()) };
                found.extend((!first.is_whitespace()).then(|| &code[..length]));
                length
            }
        };
        code = &code[length..];
    }
    found
}

/// Drops the tokens of one item, which ends with a semicolon or a block.
fn skip_item(tokens: &mut VecDeque<&str>) {
    let mut depth = 0;
    while let Some(token) = tokens.pop_front() {
        depth += i32::from("{[(".contains(token)) - i32::from("}])".contains(token));
        if depth <= 0 && matches!(token, ";" | "}") {
            break;
        }
    }
}

fn eat(tokens: &mut VecDeque<&str>, expected: &[&str]) -> bool {
    let matches = tokens.iter().take(expected.len()).eq(expected);
    tokens.drain(..if matches { expected.len() } else { 0 });
    matches
}

/// The segments of a path. A module's own path has no leading `crate`.
type Segments = Vec<String>;

/// Flattens a `use` tree into the names that it binds, each with its path. A glob binds the name `*`.
fn use_tree(tokens: &mut VecDeque<&str>, mut path: Segments) -> Vec<(String, Segments)> {
    loop {
        match tokens.pop_front().unwrap() {
            "*" => return vec![("*".into(), path)],
            "{" => break,
            "::" => continue,
            "self" if !path.is_empty() => {}
            segment => path.push(segment.into()),
        }
        if tokens[0] != "::" {
            let name = if eat(tokens, &["as"]) { tokens.pop_front().unwrap() } else { path.last().unwrap() };
            return vec![(name.into(), path)];
        }
    }
    let mut bound = Vec::new();
    while !eat(tokens, &["}"]) {
        bound.extend(use_tree(tokens, path.clone()));
        eat(tokens, &[","]);
    }
    bound
}

#[derive(Default)]
struct Module {
    file: String,
    /// The items that the file defines, and the modules that it declares.
    defines: BTreeSet<String>,
    /// What each `use` binds, whether it is public or not.
    binds: Vec<(String, Segments)>,
    /// The paths that the file itself uses.
    uses: BTreeSet<Segments>,
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    /// Reads the module at `path` from `file`, and then the modules that it declares.
    fn load(&mut self, read: &dyn Fn(&str) -> Option<String>, path: Segments, file: String) {
        let code = read(&file).unwrap();
        let (tokens, mut module) = (&mut tokens(&code), Module { file, ..Module::default() });
        let (mut previous, mut depth) = ("", 0);
        while let Some(token) = tokens.pop_front() {
            match token {
                "#" if eat(tokens, &["[", "cfg", "(", "test", ")", "]"]) => skip_item(tokens),
                "{" => depth += 1,
                "}" => depth -= 1,
                "use" if tokens[0] != "<" => {
                    let bound = use_tree(tokens, Vec::new());
                    if !matches!(previous, "pub" | ")") {
                        module.uses.extend(bound.iter().map(|(_, path)| path.clone()));
                    }
                    module.binds.extend(bound);
                }
                "mod" if tokens[1] == ";" && tokens[0] != "deprecated" => {
                    let child = [&path[..], &[tokens[0].into()]].concat();
                    // The third place is for a `#[path]` that names a file beside this one.
                    let beside = Path::new(&module.file).with_file_name(tokens[0]).display().to_string();
                    let files = [child.join("/") + ".rs", child.join("/") + "/mod.rs", beside + ".rs"];
                    self.load(read, child, files.into_iter().find(|file| read(file).is_some()).unwrap());
                }
                _ if ["mod", "fn", "struct", "enum", "trait", "type", "const", "static"].contains(&previous) => {
                    module.defines.extend((depth == 0).then(|| token.into()));
                }
                _ if !matches!(previous, "." | "::") && tokens.front() != Some(&":") => {
                    let mut path = vec![token.to_string()];
                    while eat(tokens, &["::"]) {
                        path.extend(tokens.front().map(|segment| segment.to_string()));
                        tokens.pop_front();
                    }
                    module.uses.insert(path);
                }
                _ => {}
            }
            previous = token;
        }
        self.0.insert(path, module);
    }

    /// Follows `path` from the module `from`. Returns the module where it ends, and the item there if it names one.
    fn resolve(&self, from: &[String], path: &[String], follow_globs: bool) -> (Segments, Option<String>) {
        let [name, rest @ ..] = path else { return (from.to_vec(), None) };
        let (binds, child) = (&self.0[from].binds, [from, &path[..1]].concat());
        let is_child = self.0.contains_key(&child);
        // A function may have the name of a child module, and a macro the name of the crate that it comes from.
        let applies = |to: &Segments| if is_child { rest.is_empty() } else { to[0] != *name };
        let binding = binds.iter().find(|(bound, to)| bound == name && name != "*" && applies(to));
        match (name.as_str(), binding) {
            ("crate", _) => self.resolve(&[], rest, follow_globs),
            ("self", _) => self.resolve(from, rest, follow_globs),
            ("super", _) => self.resolve(&from[..from.len().saturating_sub(1)], rest, follow_globs),
            (_, Some((_, to))) => self.resolve(from, &[to, rest].concat(), follow_globs),
            _ if is_child => self.resolve(&child, rest, follow_globs),
            _ => {
                let has_name = |it: &Module| it.defines.contains(name) || it.binds.iter().any(|bind| bind.0 == *name);
                let globs = binds.iter().filter(|bind| bind.0 == "*" && follow_globs && !has_name(&self.0[from]));
                let mut sources = globs.map(|(_, to)| self.resolve(from, to, false));
                match sources.find(|(source, item)| item.is_none() && has_name(&self.0[source])) {
                    Some((source, _)) => self.resolve(&source, path, true),
                    None => (from.to_vec(), Some(name.clone())),
                }
            }
        }
    }
}

/// For each file, the files that it imports from, with the items.
type Imports = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

/// Finds the imports of the crate whose files `read` gives, except those from a module's own ancestors.
fn imports(read: &dyn Fn(&str) -> Option<String>) -> Imports {
    let (mut modules, mut imports) = (Crate::default(), Imports::new());
    modules.load(read, Vec::new(), "lib.rs".into());
    for (path, module) in &modules.0 {
        let sources = imports.entry(module.file.clone()).or_default();
        for (source, item) in module.uses.iter().map(|used| modules.resolve(path, used, true)) {
            if item.is_some() && !path.starts_with(&source) {
                sources.entry(modules.0[&source].file.clone()).or_default().extend(item);
            }
        }
    }
    imports
}

fn stage(file: &str) -> &str {
    match file.split(['/', '.']).collect::<Vec<_>>()[..] {
        ["topics", _, name, ..] if name.starts_with("saved") || name.starts_with("fold") => "model",
        ["topics", ..] => "report",
        ref parts => parts[0],
    }
}

fn describe(imports: &Imports, from: &str, to: &str) -> String {
    format!("{from} imports {:?} from {to}\n", imports[from][to])
}

fn imports_of_later_stages(imports: &Imports, order: &[&str]) -> String {
    let place = |file| order.iter().position(|it| *it == stage(file)).unwrap_or_else(|| panic!("{file} has no stage"));
    let edges = imports.iter().flat_map(|(from, sources)| sources.keys().map(move |to| (from, to)));
    edges.filter(|(from, to)| place(from) < place(to)).map(|(from, to)| describe(imports, from, to)).collect()
}

/// Describes the shortest cycle through each file that is in one.
fn cycles(imports: &Imports) -> String {
    let mut found = BTreeSet::new();
    for start in imports.keys() {
        let (mut routes, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
        while let Some(mut route) = routes.pop_front() {
            let sources = &imports[route[route.len() - 1]];
            if sources.contains_key(start) {
                let first = (0..route.len()).min_by_key(|at| route[*at]).unwrap();
                route.rotate_left(first);
                route.push(route[0]);
                found.insert(route.windows(2).map(|pair| describe(imports, pair[0], pair[1])).collect::<String>());
                break;
            }
            routes.extend(sources.keys().filter(|to| seen.insert(*to)).map(|to| [&route[..], &[to]].concat()));
        }
    }
    Vec::from_iter(found).join("\n")
}

fn read_source(file: &str) -> Option<String> {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(file)).ok()
}

#[test]
fn no_stage_imports_a_later_one() {
    let library = read_source("lib.rs").unwrap();
    let listed = library.split("```").nth(1).unwrap().trim_start_matches("text");
    let order: Vec<_> = listed.split(|it: char| !it.is_alphabetic()).filter(|name| !name.is_empty()).collect();
    let found = imports_of_later_stages(&imports(&read_source), &order);
    assert!(found.is_empty(), "\n{found}");
}

#[test]
fn files_form_no_cycle() {
    let found = cycles(&imports(&read_source));
    assert!(found.is_empty(), "\n{found}");
}

/// The imports of a small crate that keeps both rules, after `code` is added to `file`.
fn example(file: &str, code: &str) -> Imports {
    let files = BTreeMap::from([
        ("lib.rs", "mod model; mod report; mod topics;"),
        ("model/mod.rs", "mod a; mod b; mod c; pub use self::{a::A, b::*, c::C as Renamed}; struct Parent(A);"),
        ("model/a.rs", "pub struct A;"),
        ("model/b.rs", "pub struct B(super::A);"),
        ("model/c.rs", "pub struct C(super::B);"),
        ("report.rs", "pub struct Report;"),
        ("topics/mod.rs", "pub mod calls;"),
        ("topics/calls/mod.rs", "pub mod rows; pub mod saved;"),
        ("topics/calls/rows.rs", "pub struct Row(crate::report::Report);"),
        ("topics/calls/saved.rs", "pub struct Saved;"),
    ]);
    imports(&|name| Some(format!("{} {}", files.get(name)?, if name == file { code } else { "" })))
}

#[test]
fn each_way_to_a_later_stage_is_caught() {
    let is_caught = |file, code| !imports_of_later_stages(&example(file, code), &["model", "report"]).is_empty();
    assert!(is_caught("model/a.rs", "use crate::{\n model::{B, Parent},\n report::Report,\n};"));
    assert!(is_caught("model/a.rs", "fn f() { g('\"', \"\\\"\", r#\"\"\"#); super::super::report::Report::new() }"));
    assert!(is_caught("model/mod.rs", "use super::report::{self as later}; type T = later::Report;"));
    assert!(is_caught("model/a.rs", "use crate::*; type T = report::Report;"));
    assert!(is_caught("model/a.rs", "#[cfg(test)] mod tests { fn f() {} } use crate::topics::calls::rows::Row;"));
    assert!(is_caught("topics/calls/saved.rs", "use super::rows::Row;"));
    assert!(!is_caught("model/a.rs", "use crate::topics::calls::saved::Saved;"));
    assert!(!is_caught(
        "model/a.rs",
        "// crate::report::Report\n#[cfg(test)] mod tests { use crate::report::Report; }"
    ));
}

#[test]
fn each_way_to_a_cycle_is_caught() {
    let length = |code| cycles(&example("model/a.rs", code)).lines().count();
    assert_eq!(length("use super::b::B;"), 2);
    assert_eq!(length("use crate::model::B;"), 2);
    assert_eq!(length("use super::Renamed;"), 3);
    assert_eq!(length("use super::c::*; type T = C;"), 3);
    assert_eq!(length("pub use super::b::B; type T = B;"), 2);
    assert_eq!(length("pub use super::b::B;"), 0);
    assert_eq!(length("use super::Parent;"), 0);
}
