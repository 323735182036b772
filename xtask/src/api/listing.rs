//! Lists a library's public items from rustdoc's JSON: a line for each path, field, variant, method and trait.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::types::{Names, all, variant};

/// The compiler implements these by itself, and no program can name them.
const UNNAMEABLE_TRAITS: [&str; 2] = ["StructuralPartialEq", "TrivialClone"];

/// An item with several paths is described under one that `released` describes it under, so that it may be renamed.
pub fn of(library: &Value, released: &BTreeSet<&str>) -> BTreeSet<String> {
    let mut listing = Listing { index: &library["index"], paths: BTreeMap::new(), lines: BTreeSet::new() };
    listing.find_paths(&library["root"], "");
    let was_released = |path: &&String| released.contains(format!("{path}: type").as_str());
    let main_path = |paths: &BTreeSet<String>| paths.iter().find(was_released).or(paths.first()).cloned();
    let paths = listing.paths.iter().filter_map(|(id, paths)| Some((*id, main_path(paths)?))).collect();
    let mut names = Names { paths, arguments: BTreeMap::new() };
    for (id, paths) in listing.paths.clone() {
        let item = listing.item(&id.into());
        paths.iter().for_each(|path| listing.describe(path, item, &names));
        listing.describe_members(&names.paths[&id], item, &names);

        // An alias for one instance of a generic struct can take the place of a plain struct.
        let instance = &item["inner"]["type_alias"]["type"]["resolved_path"];
        let generic = listing.item(&instance["id"]);
        if let Some(definition) = generic["inner"].get("struct") {
            let parameters = all(&definition["generics"]["params"]).map(|it| variant(&it["name"]).0.to_owned());
            let arguments = all(&instance["args"]["angle_bracketed"]["args"]).map(|it| names.of_type(&it["type"]));
            names.arguments = parameters.zip(arguments).collect();
            paths.iter().for_each(|path| listing.describe(path, generic, &names));
            listing.describe_members(&names.paths[&id], generic, &names);
            names.arguments.clear();
        }
    }
    listing.lines
}

struct Listing<'a> {
    index: &'a Value,
    /// Every public path of each item.
    paths: BTreeMap<u64, BTreeSet<String>>,
    lines: BTreeSet<String>,
}

impl<'a> Listing<'a> {
    /// Null for an item that is private, or of another crate.
    fn item(&self, id: &Value) -> &'a Value {
        &self.index[id.to_string()]
    }

    fn find_paths(&mut self, module: &Value, prefix: &str) {
        for id in all(&self.item(module)["inner"]["module"]["items"]) {
            let item = self.item(id);
            let (name, id) = match variant(&item["inner"]) {
                ("use", import) if import["is_glob"] == true => {
                    self.find_paths(&import["id"], prefix);
                    continue;
                }
                ("use", import) => (&import["name"], &import["id"]),
                _ => (&item["name"], id),
            };
            let path = format!("{prefix}{}", name.as_str().unwrap_or_default());
            if self.item(id)["inner"].get("module").is_some() {
                self.find_paths(id, &format!("{path}::"));
            } else if let Some(id) = self.without_alias(id).as_u64() {
                self.paths.entry(id).or_default().insert(path);
            }
        }
    }

    /// An alias that only renames a type of the library is another path of that type.
    fn without_alias(&self, id: &'a Value) -> &'a Value {
        let target = &self.item(id)["inner"]["type_alias"]["type"]["resolved_path"];
        if target["args"].is_null() && !self.item(&target["id"]).is_null() { &target["id"] } else { id }
    }

    fn describe(&mut self, path: &str, item: &Value, names: &Names) {
        let description = match variant(&item["inner"]) {
            ("function", function) => names.of_function(function),
            ("constant" | "static" | "assoc_const", value) => format!("const {}", names.of_type(&value["type"])),
            ("struct_field", field) => format!("field {}", names.of_type(field)),
            ("type_alias", alias) => format!("alias {}", names.of_type(&alias["type"])),
            ("struct" | "enum" | "union" | "trait", _) => "type".into(),
            ("", _) => "re-export".into(),
            (kind, _) => kind.into(),
        };
        self.lines.insert(format!("{path}: {description}"));
    }

    fn describe_members(&mut self, path: &str, item: &'a Value, names: &Names) {
        let (kind, inner) = variant(&item["inner"]);
        let (_, fields) = variant(&inner["kind"]);
        let mut members: Vec<_> =
            [fields, &fields["fields"], &inner["variants"], &inner["items"]].into_iter().flat_map(all).collect();
        let mut blocks: Vec<_> = all(&inner["impls"]).map(|id| &self.item(id)["inner"]["impl"]).collect();
        if kind == "type_alias" {
            // rustdoc does not list the blocks that are written for an alias.
            let every = self.index.as_object().into_iter().flatten().map(|(_, it)| &it["inner"]["impl"]);
            blocks.extend(every.filter(|block| block["for"]["resolved_path"]["id"] == item["id"]));
        }
        for block in blocks {
            if block["trait"].is_null() {
                members.extend(all(&block["items"]));
            } else if block["is_synthetic"] == false && block["blanket_impl"].is_null() {
                let name = names.of_path(&block["trait"]);
                self.lines.extend((!UNNAMEABLE_TRAITS.contains(&&*name)).then(|| format!("{path}: impl {name}")));
            }
        }
        for id in members {
            let member = self.item(id);
            if let Some(name) = member["name"].as_str() {
                self.describe(&format!("{path}::{name}"), member, names);
                self.describe_members(&format!("{path}::{name}"), member, names);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use gputrace_testkit::tool;

    use super::*;

    const RELEASED: &str = "mod inner { #[derive(Clone)] pub struct Row { pub count: u64, hidden: u8 } }
        pub mod table {
            pub use crate::inner::Row;
            pub enum Cell { Empty, Number(u64) }
            impl Row { pub fn first(rows: &[Row]) -> Option<&Row> { rows.first() } }
        }";

    fn listed(source: &str, released: &BTreeSet<&str>) -> BTreeSet<String> {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("sample.rs"), source).unwrap();
        let mut rustdoc = Command::new("rustdoc");
        rustdoc.args(["-Zunstable-options", "--output-format=json", "--edition=2024", "-o", ".", "sample.rs"]);
        tool::run(rustdoc.env("RUSTC_BOOTSTRAP", "1").current_dir(&dir)).unwrap();
        of(&serde_json::from_slice(&fs::read(dir.path().join("sample.json")).unwrap()).unwrap(), released)
    }

    /// The lines of the release that a later source lacks.
    fn broken_by(source: &str) -> Vec<String> {
        let released = listed(RELEASED, &BTreeSet::new());
        let present = listed(source, &released.iter().map(String::as_str).collect());
        released.difference(&present).cloned().collect()
    }

    #[test]
    fn each_kind_of_break_is_found() {
        for (old, new, broken) in [
            ("count: u64", "count: u32", "table::Row::count: field u64"),
            ("pub fn first", "fn first", "table::Row::first: fn(&[table::Row]) -> Option<&table::Row>"),
            ("#[derive(Clone)]", "", "table::Row: impl Clone"),
            ("Empty, ", "", "table::Cell::Empty: variant"),
            ("Number(u64)", "Number(f64)", "table::Cell::Number::0: field u64"),
        ] {
            assert_eq!(broken_by(&RELEASED.replace(old, new)), [broken]);
        }
    }

    #[test]
    fn a_struct_may_become_an_instance_of_a_generic_one() {
        let instance = |count: &str| {
            let generic = RELEASED.replace("Row { pub count: u64", "Of<T> { pub count: T");
            generic.replace(
                "pub use crate::inner::Row;",
                &format!("pub use crate::inner::Of; pub type Row = Of<{count}>;"),
            )
        };
        assert_eq!(broken_by(&instance("u64")), [""; 0]);
        assert_eq!(broken_by(&instance("u32")), ["table::Row::count: field u64"]);
    }

    #[test]
    fn a_type_may_gain_members_and_be_renamed_behind_an_alias() {
        let renamed = RELEASED.replace("Row", "Line").replace("hidden", "pub added");
        assert!(broken_by(&renamed).contains(&"table::Row: type".into()));
        let aliased = renamed.replace("pub enum", "#[deprecated] pub type Row = Line; pub enum");
        assert_eq!(broken_by(&aliased), [""; 0]);
    }
}
