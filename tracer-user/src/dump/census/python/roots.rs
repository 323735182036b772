//! Finds where paths begin: the modules, the running frames, and the objects that neither of those leads to.
//!
//! An interpreter's state is a large private struct that patch releases change, so what is wanted in it is recognised
//! by its contents.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{objects::Objects, types::Kind};
use crate::dump::{
    census::heap::{Addresses, Heap},
    running,
};

/// How far into an interpreter's state its fields are looked for.
const STATE_BYTES: u64 = 12 << 10;
const MAX_INTERPRETERS: usize = 64;
/// The most objects without a path that are examined.
const MAX_ORPHANS: usize = 4_000_000;
/// How many links of a generation are remembered, to go back to, and how often one is read again.
const TRAIL: usize = 256;
const MAX_RETRIES: u32 = 10_000;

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

/// The address of one module in each interpreter that has it. This is quicker than listing all.
pub fn module(objects: &mut Objects, name: &str) -> Vec<u64> {
    let states = interpreters(objects);
    let in_interpreter = |state| {
        (0..STATE_BYTES).step_by(8).find_map(|offset| {
            let (dict, mut found) = (objects.heap.word(state, offset).filter(|it| objects.is(*it, Kind::Dict))?, None);
            objects.entries(dict, &mut |objects, key, value| {
                if found.is_none() && objects.is_text(key, name) && objects.is(value, Kind::Module) {
                    found = Some(value);
                }
            });
            found
        })
    };
    states.into_iter().filter_map(in_interpreter).collect()
}

/// The function and address of each running frame, the outermost of a thread first.
pub fn frames(objects: &mut Objects, torn: &mut u64) -> Vec<(String, u64)> {
    let (runtime, mut names) = (objects.runtime, FxHashMap::default());
    let threads = running::settled(runtime, &mut objects.heap, Heap::refresh, torn);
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

/// Visits the links of one of the collector's generations, if one begins at `head`, for as long as `visit` agrees.
///
/// A generation is a ring of the two words before its objects. The second points back, and has flags. A running program
/// unlinks objects meanwhile, so where two links disagree they are read again, from an earlier link if need be.
/// Returns `false` if the ring was lost on the way.
fn follow_ring(heap: &mut Heap, head: u64, mut visit: impl FnMut(u64) -> bool) -> bool {
    let (mut trail, mut retries, mut is_retracing) = (VecDeque::from([head]), 0, false);
    while let Some(&link) = trail.back() {
        let next = heap.word(link, 0).unwrap_or(0) & !3;
        if next == head {
            return true;
        }
        if heap.word(next, 8).map(|back| back & !3) == Some(link) {
            if !visit(next) {
                return true;
            }
            trail.drain(..usize::from(trail.len() == TRAIL));
            trail.push_back(next);
            is_retracing = false;
        } else if link == head || retries == MAX_RETRIES {
            return retries == 0;
        } else {
            // The link itself has gone if it fails even when it is read afresh.
            let gone = if std::mem::replace(&mut is_retracing, true) { trail.pop_back() } else { None };
            [link, next].into_iter().chain(gone.and(trail.back().copied())).for_each(|address| heap.forget(address));
            retries += 1;
        }
    }
    false
}

/// Counts the references among the objects that are not in `seen`, as the collector does to find its garbage. Returns
/// `None` if there are too many, or no time is left. Each generation that could not be followed is added to `torn`.
pub fn orphans(objects: &mut Objects, seen: &mut Addresses, torn: &mut u64) -> Option<Vec<Orphan>> {
    objects.heap.refresh();
    let (mut addresses, mut listed) = (Vec::new(), Addresses::default());
    for state in interpreters(objects) {
        for head in (0..STATE_BYTES).step_by(8).map(|offset| state.wrapping_add(offset)) {
            // A collection may have moved the head while an earlier generation was followed.
            objects.heap.forget(head);
            let is_whole = follow_ring(&mut objects.heap, head, |link| {
                let (is_new, object) = (listed.insert(link), link.wrapping_add(16));
                addresses.extend((is_new && !seen.contains(object)).then_some(object));
                is_new && addresses.len() <= MAX_ORPHANS
            });
            *torn += u64::from(!is_whole);
            (addresses.len() <= MAX_ORPHANS).then_some(())?;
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
