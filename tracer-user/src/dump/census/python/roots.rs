//! Finds where paths begin: the modules, the running frames, and the objects that neither of those leads to.
//!
//! An interpreter's state is a large private struct that patch releases change, so what is wanted in it is recognised
//! by its contents.

use rustc_hash::FxHashMap;

use super::{objects::Objects, types::Kind};
use crate::dump::census::heap::Addresses;

/// How far into an interpreter's state its fields are looked for.
const STATE_BYTES: u64 = 12 << 10;
const MAX_INTERPRETERS: usize = 64;
/// The most objects without a path that are examined.
const MAX_ORPHANS: usize = 4_000_000;

fn interpreters(objects: &mut Objects) -> Vec<u64> {
    let layout = objects.runtime.layout;
    let first = objects.heap.word(objects.runtime.address, layout.runtime_interpreters.into());
    let all = std::iter::successors(first, |at| objects.heap.word(*at, layout.interpreter_next.into()));
    all.take_while(|at| *at != 0).take(MAX_INTERPRETERS).collect()
}

/// The name and address of everything in `sys.modules`, with `__main__` first.
pub fn modules(objects: &mut Objects) -> Vec<(String, u64)> {
    let mut all = Vec::new();
    for state in interpreters(objects) {
        let found = (0..STATE_BYTES).step_by(8).find_map(|offset| {
            let dict = objects.heap.word(state, offset).filter(|dict| objects.is(*dict, Kind::Dict))?;
            let (mut modules, mut known) = (Vec::new(), 0);
            objects.entries(dict, &mut |objects, key, value| {
                if objects.is(value, Kind::Module) {
                    let name = objects.text(key, false).unwrap_or_else(|| "sys.modules[*]".into());
                    known += u32::from(name == "sys" || name == "builtins");
                    modules.push((name, value));
                }
            });
            (known == 2).then_some(modules)
        });
        all.extend(found.into_iter().flatten());
    }
    all.sort_by_key(|(name, _)| name != "__main__");
    all
}

/// The function and address of each running frame, the outermost of a thread first.
pub fn frames(objects: &mut Objects) -> Vec<(String, u64)> {
    let (runtime, mut names) = (objects.runtime, FxHashMap::default());
    let threads = runtime.threads(&mut objects.heap);
    let frames = threads.iter().rev().flat_map(|thread| thread.frames.iter().rev()).filter(|(_, it)| it.code != 0);
    let named = frames.map(|(address, frame)| {
        let name: &mut String = names.entry(frame.code).or_insert_with(|| {
            let code = runtime.code(&mut objects.heap, frame.code, |_| None);
            code.and_then(|code| code.frame_at(frame.position)?.function).unwrap_or_else(|| "<frame>".into())
        });
        (name.clone(), *address)
    });
    named.collect()
}

/// An object that the garbage collector tracks, and that no path leads to.
pub struct Orphan {
    pub address: u64,
    /// It has more references than other orphans account for, so native code, or something unread, holds it.
    pub is_held: bool,
    /// It refers to another orphan.
    pub is_holder: bool,
}

/// Counts the references among the objects that are not in `seen`, as the collector does to find its garbage. Returns
/// `None` if they cannot all be listed.
pub fn orphans(objects: &mut Objects, seen: &mut Addresses) -> Option<Vec<Orphan>> {
    let (mut addresses, mut listed) = (Vec::new(), Addresses::default());
    for state in interpreters(objects) {
        for head in (0..STATE_BYTES).step_by(8).map(|offset| state.wrapping_add(offset)) {
            // Each generation is a ring of the two words before its objects. The second points back, and has flags.
            let mut link = head;
            while let Some(next) = objects.heap.word(link, 0).map(|next| next & !3) {
                if next == head
                    || objects.heap.word(next, 8).map(|back| back & !3) != Some(link)
                    || !listed.insert(next)
                {
                    break;
                }
                link = next;
                if !seen.contains(link.wrapping_add(16)) {
                    (addresses.len() < MAX_ORPHANS).then(|| addresses.push(link.wrapping_add(16)))?;
                }
            }
        }
    }
    let mut inner: FxHashMap<u64, u32> = addresses.iter().map(|address| (*address, 0)).collect();
    let mut orphans = Vec::new();
    for address in addresses {
        let (Some(class), mut is_holder) = (objects.type_of(address), false) else { continue };
        objects.references(address, &class, &mut |_, _, target| {
            if let Some(count) = inner.get_mut(&target) {
                (*count, is_holder) = (count.saturating_add(1), true);
            }
        });
        orphans.push(Orphan { address, is_held: true, is_holder });
    }
    for orphan in &mut orphans {
        orphan.is_held = objects.heap.word(orphan.address, 0).map(|count| count as u32) != Some(inner[&orphan.address]);
    }
    (!objects.heap.is_late).then_some(orphans)
}
