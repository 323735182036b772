//! Data goes one way: no stage imports a later one. The order is the one that `lib.rs` documents.

use std::{
    fs,
    path::{Path, PathBuf},
};

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|extension| extension == "rs").then(|| path.into())),
    }
}

/// The paths, without an extension, of the modules that only tests have.
fn test_modules(root: &Path) -> Vec<PathBuf> {
    let mut modules = Vec::new();
    for file in sources(root) {
        let folder = if file.ends_with("mod.rs") || file.ends_with("lib.rs") {
            file.parent().unwrap().into()
        } else {
            file.with_extension("")
        };
        let code = fs::read_to_string(&file).unwrap();
        let declared = code.split("#[cfg(test)]\n").skip(1).filter_map(|rest| rest.lines().next()?.split_once("mod "));
        modules.extend(declared.filter_map(|(_, name)| Some(folder.join(name.strip_suffix(';')?))));
    }
    modules
}

/// The modules that follow `crate::`, alone or in braces, and `*` for all of them.
fn imports(code: &str) -> Vec<&str> {
    let word = |text: &'_ str| text.find(|it: char| !it.is_alphanumeric() && !"_*".contains(it)).unwrap_or(text.len());
    let mut found = Vec::new();
    for rest in code.split("crate::").skip(1) {
        found.push(&rest[..word(rest)]);
        let mut depth = 0;
        for (at, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            if depth <= 0 {
                break;
            }
            if depth == 1 && matches!(character, '{' | ',') {
                let next = rest[at + 1..].trim_start();
                found.push(&next[..word(next)]);
            }
        }
    }
    found.retain(|name| !name.is_empty());
    found
}

/// What the product code of a file, given by its path below `src` without the extension, takes from later stages.
fn later_imports(order: &[&str], path: &Path, code: &str) -> Vec<String> {
    let stage = path.iter().next().unwrap().to_str().unwrap();
    let place = order.iter().position(|name| *name == stage).unwrap_or_else(|| panic!("lib.rs lacks {stage}"));
    let depth = path.iter().filter(|part| *part != "mod").count();
    let lines = code.lines().take_while(|line| *line != "mod tests {");
    let product: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
    let product = product.join("\n").replace(&"super::".repeat(depth), "crate::");
    let is_later = |name: &&str| *name == "*" || order[place + 1..].contains(name);
    imports(&product).into_iter().filter(is_later).map(Into::into).collect()
}

#[test]
fn each_way_to_a_later_stage_is_caught() {
    let later = |path, code| later_imports(&["early", "middle", "late"], Path::new(path), code);
    assert_eq!(later("middle/file", "use crate::{early::A, late::B};"), ["late"]);
    assert_eq!(later("middle/file", "fn f() { super::super::late::g() }"), ["late"]);
    assert_eq!(later("middle/mod", "use super::{early, late};"), ["late"]);
    assert_eq!(later("middle", "use crate::*;"), ["*"]);
    assert!(later("middle/file", "use super::late;\n// crate::late\nmod tests {\nuse crate::late;").is_empty());
}

#[test]
fn imports_are_found_at_the_top_of_nested_braces() {
    assert_eq!(imports("use crate::{\n a::{x, y},\n b,\n}; crate::c::d(e, f) {g}"), ["a", "b", "c"]);
}

#[test]
fn no_stage_imports_a_later_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let library = fs::read_to_string(root.join("lib.rs")).unwrap();
    let listed = library.split("```").nth(1).unwrap().trim_start_matches("text");
    let order: Vec<_> = listed.split(|it: char| !it.is_alphabetic()).filter(|name| !name.is_empty()).collect();
    let for_tests = test_modules(&root);
    for file in sources(&root) {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let stage = path.iter().next().unwrap().to_str().unwrap();
        if ["lib", "main", "deprecated"].contains(&stage)
            || for_tests.iter().any(|module| root.join(&path).starts_with(module))
        {
            continue;
        }
        let later = later_imports(&order, &path, &fs::read_to_string(&file).unwrap());
        assert!(later.is_empty(), "{} imports {later:?}", path.display());
    }
}
