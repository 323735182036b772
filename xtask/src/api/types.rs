//! Writes the types and signatures of rustdoc's JSON much as Rust does. Lifetimes and parameters' names are left out.

use std::collections::BTreeMap;

use serde_json::Value;

/// The kind of an item or a type, and what describes it. rustdoc writes an enum as an object with one member.
pub fn variant(value: &Value) -> (&str, &Value) {
    let member = value.as_object().and_then(|object| object.iter().next());
    member.map_or((value.as_str().unwrap_or_default(), &Value::Null), |(kind, inner)| (kind, inner))
}

pub fn all(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub struct Names {
    /// The path by which each public item of the library is written, by its id.
    pub paths: BTreeMap<u64, String>,
    /// What the alias that is being described gives each generic parameter.
    pub arguments: BTreeMap<String, String>,
}

impl Names {
    pub fn of_type(&self, value: &Value) -> String {
        let (kind, inner) = variant(value);
        let mutable = if inner["is_mutable"] == true { "mut " } else { "" };
        match kind {
            "resolved_path" => self.of_path(inner),
            "generic" if let Some(argument) = self.arguments.get(variant(inner).0) => argument.clone(),
            "generic" | "primitive" => variant(inner).0.into(),
            "borrowed_ref" => format!("&{mutable}{}", self.of_type(&inner["type"])),
            "raw_pointer" => format!("*{mutable}{}", self.of_type(&inner["type"])),
            "tuple" => format!("({})", self.of_types(all(inner))),
            "slice" => format!("[{}]", self.of_type(inner)),
            "array" => format!("[{}; {}]", self.of_type(&inner["type"]), inner["len"].as_str().unwrap_or_default()),
            "function_pointer" => self.of_function(inner),
            "qualified_path" => format!("{}::{}", self.of_type(&inner["self_type"]), variant(&inner["name"]).0),
            "impl_trait" => format!("impl {}", self.of_traits(all(inner).map(|bound| &bound["trait_bound"]))),
            "dyn_trait" => format!("dyn {}", self.of_traits(all(&inner["traits"]))),
            _ => kind.into(),
        }
    }

    pub fn of_function(&self, function: &Value) -> String {
        let (signature, is_unsafe) = (&function["sig"], function["header"]["is_unsafe"] == true);
        let inputs = self.of_types(all(&signature["inputs"]).map(|input| &input[1]));
        format!("{}fn({inputs}){}", if is_unsafe { "unsafe " } else { "" }, self.of_output(&signature["output"]))
    }

    /// A type or a trait with its arguments. One that has no public path here goes by its last name.
    pub fn of_path(&self, path: &Value) -> String {
        let own = path["id"].as_u64().and_then(|id| self.paths.get(&id)).map(String::as_str);
        let name = own.or_else(|| path["path"].as_str()?.rsplit("::").next()).unwrap_or_default();
        let (kind, inner) = variant(&path["args"]);
        if kind == "parenthesized" {
            return format!("{name}({}){}", self.of_types(all(&inner["inputs"])), self.of_output(&inner["output"]));
        }
        let bound = all(&inner["constraints"]).map(|constraint| &constraint["binding"]["equality"]);
        match self.of_types(all(&inner["args"]).chain(bound).filter_map(|argument| argument.get("type"))) {
            arguments if arguments.is_empty() => name.into(),
            arguments => format!("{name}<{arguments}>"),
        }
    }

    fn of_output(&self, output: &Value) -> String {
        if output.is_null() { String::new() } else { format!(" -> {}", self.of_type(output)) }
    }

    fn of_types<'a>(&self, types: impl Iterator<Item = &'a Value>) -> String {
        types.map(|value| self.of_type(value)).collect::<Vec<_>>().join(", ")
    }

    fn of_traits<'a>(&self, bounds: impl Iterator<Item = &'a Value>) -> String {
        bounds.filter_map(|bound| Some(self.of_path(bound.get("trait")?))).collect::<Vec<_>>().join(" + ")
    }
}
