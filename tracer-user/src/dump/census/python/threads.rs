//! Reads the names that Python's `threading` module has for its threads. Before 3.14 the kernel is not told of them.

use std::collections::BTreeMap;

use super::{objects::Objects, roots, types::Kind};
use crate::dump::census::paths::Step;

/// Returns each name by the id that its thread knows itself by. A name that is not short and ASCII is left out.
pub fn names(objects: &mut Objects) -> BTreeMap<u32, String> {
    let mut names = BTreeMap::new();
    for module in roots::module(objects, "threading") {
        let Some(active) = attribute(objects, module, "_active").filter(|it| objects.is(*it, Kind::Dict)) else {
            continue;
        };
        objects.entries(active, &mut |objects, _, thread| names.extend(id_and_name(objects, thread)));
    }
    names
}

fn id_and_name(objects: &mut Objects, thread: u64) -> Option<(u32, String)> {
    let id = attribute(objects, thread, "_native_id").filter(|id| objects.is(*id, Kind::Int))?;
    let name = attribute(objects, thread, "_name")?;
    // The id of a thread fits into the first digit of an integer.
    Some((objects.heap.word(id, 24)? as u32, objects.ascii(name)?))
}

fn attribute(objects: &mut Objects, object: u64, name: &str) -> Option<u64> {
    let (class, mut found) = (objects.type_of(object)?, None);
    let mut check = |objects: &mut Objects, key, value| {
        if found.is_none() && objects.is_text(key, name) {
            found = Some(value);
        }
    };
    objects.references(object, &class, &mut |objects, step, target| match step {
        Step::Attribute(key) => check(objects, key, target),
        Step::Namespace if objects.is(target, Kind::Dict) => _ = objects.entries(target, &mut check),
        _ => {}
    });
    found
}
