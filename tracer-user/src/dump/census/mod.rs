//! The census of a dump: the tensors and Python objects that a process has, and what holds them.

mod groups;
mod heap;
mod nvml;
mod paths;
mod python;
#[cfg(test)]
pub mod samples;
#[cfg(test)]
mod tests;
mod torch;
mod walk;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Mutex,
    thread,
    time::Duration,
};

pub use self::python::layouts::LAYOUTS;
use self::{
    heap::Heap,
    python::{layouts::Layout, objects::Objects},
    torch::{Exports, allocator, tensors::Found},
    walk::Walk,
};
use super::{pause::paused_if, target::Target};
use crate::{
    mutex::lock,
    scan::Deadline,
    symbols::python::threads::Runtime,
    target::ProcessId,
    text::{counted, duration},
    topics::census::saved::Census,
};

/// How long the names of what was found may take to read, after the time limit.
const NAMING: Duration = Duration::from_secs(2);

/// The most processes that are read side by side. Each census can take some hundred megabytes.
const MAX_SIDE_BY_SIDE: usize = 4;

/// Takes the census of each process that has Python or PyTorch, for at most about `timeout` each.
pub fn take(targets: &mut [Target], pause: bool, is_frugal: bool, timeout: Duration) -> BTreeMap<ProcessId, Census> {
    // Half of the cores stay with the job, and only one of its processes is stopped at a time.
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let helpers = if pause || is_frugal { 0 } else { (cores / 2).clamp(1, MAX_SIDE_BY_SIDE) - 1 };
    let (waiting, all) = (Mutex::new(targets.iter_mut()), Mutex::new(BTreeMap::new()));
    let next = || lock(&waiting).next();
    let work = || {
        while let Some(target) = next() {
            let exports = Exports::find(&target.space);
            if exports.is_some() || target.python.is_some() {
                let census = paused_if(pause, target, |target, _| of_process(target, exports, is_frugal, timeout));
                lock(&all).insert(target.id, census);
            }
        }
    };
    thread::scope(|scope| {
        // The work of a thread that cannot be started falls to the others.
        (0..helpers).for_each(|_| drop(thread::Builder::new().name("census".into()).spawn_scoped(scope, work)));
        work();
    });
    let mut all = std::mem::take(&mut *lock(&all));
    drop_inherited(targets, &mut all);
    if all.values().any(|census| !census.devices.is_empty()) {
        let used = nvml::process_memory().unwrap_or_default();
        for target in targets.iter() {
            all.entry(target.id).and_modify(|it| it.nvml_bytes = used.get(&target.process.pid()).copied().flatten());
        }
    }
    all
}

fn of_process(target: &mut Target, exports: Option<Exports>, is_frugal: bool, timeout: Duration) -> Census {
    let (pid, deadline) = (target.process.pid(), Deadline::after(timeout));
    target.memory.remap();
    let Some(anonymous) = target.memory.anonymous(deadline).filter(|_| !target.process.has_exited()) else {
        let why = match target.memory.pagemap {
            Some(_) => "it has exited, or listing its pages outlasted --census-timeout",
            None => "this kernel or sandbox does not say which of its pages exist",
        };
        let note = format!("PID {pid} has no census: {why}.");
        return Census { is_partial: true, notes: vec![note], ..Census::default() };
    };
    let (mut census, mut notes) =
        read(Heap::of(target, deadline), &anonymous, exports, target.runtime(), is_frugal, deadline);
    if target.process.may_have_swapped_memory() {
        census.is_partial = true;
        census.devices.iter_mut().for_each(|device| device.unaccounted_bytes = None);
        notes.push("is partial: some of its memory is swapped out, or it has exited".into());
    }
    census.notes = notes.into_iter().map(|note| format!("The census of PID {pid} {note}.")).collect();
    census
}

/// Returns the census, and what must be said of it, in words that follow "The census".
fn read(
    mut heap: Heap,
    anonymous: &[Range<u64>],
    exports: Option<Exports>,
    runtime: Option<Runtime>,
    is_frugal: bool,
    deadline: Deadline,
) -> (Census, Vec<String>) {
    let (mut census, mut notes) = (Census::default(), Vec::new());
    let limit = format!("{}, which --census-timeout sets", duration(deadline.timeout.as_nanos() as u64));
    let pointer = exports.and_then(|it| it.allocator).unwrap_or(0);
    let (totals, sizes) = (allocator::totals(&mut heap, pointer), allocator::blocks(&mut heap, pointer));
    // The search leaves time for the holders of what it has found.
    heap.allow(Deadline::after(deadline.left() * 2 / 3));
    let mut found = exports.map(|exports| Found::search(&mut heap, anonymous, exports)).unwrap_or_default();
    let lacks_tensors = heap.allow(deadline);
    found.find_gradients(&mut heap);

    let layout = runtime.and_then(layout_of);
    let (mut holders, mut gaps) = (Vec::new(), Vec::new());
    if let Some((runtime, layout)) = runtime.zip(layout) {
        let mut objects = Objects::new(heap, runtime, layout);
        let mut walk = Walk::run(&mut objects, &found, is_frugal);
        let is_late = objects.heap.allow(Deadline::after(NAMING));
        holders = groups::holders(&mut walk, &mut objects);
        census.objects = groups::objects(&walk, &mut objects);
        let torn = format!("{} changed meanwhile, or could not be read", counted(walk.torn, "object"));
        gaps = vec![
            (is_late, format!("the walk of Python's objects stopped after {limit}")),
            (!is_late && !walk.has_modules, "Python's modules were not found".into()),
            (!is_late && walk.torn > 0, torn),
            (walk.is_full, "there are too many objects to follow them all".into()),
        ];
        heap = objects.heap;
    } else if runtime.is_some() {
        notes.push("has no holders and no Python objects: gputrace cannot read those of a free-threaded build".into());
    } else if !found.storages.is_empty() {
        notes.push("has no holders: gputrace found no Python that it can read".into());
    }
    gaps.extend([
        (lacks_tensors, format!("the search for tensors used up its share of {limit}")),
        (found.is_full, "there are too many tensors to count them all".into()),
        (found.is_strange, "the storages of this PyTorch have a layout that gputrace does not know".into()),
    ]);
    for (_, gap) in gaps.into_iter().filter(|(applies, _)| *applies) {
        census.is_partial = true;
        notes.push(format!("is partial: {gap}"));
    }

    heap.refresh();
    heap.allow(Deadline::after(NAMING));
    let storages = found.storages.len();
    found.drop_freed(&mut heap, holders.iter().map(|(address, _)| *address));
    let has_changed = allocator::totals(&mut heap, pointer) != totals || found.storages.len() != storages;
    if has_changed {
        notes.push("is approximate: tensors were allocated or freed meanwhile. dump --pause gives an exact one".into());
    }
    let Census { objects, is_partial, .. } = census;
    let mut census = Census { objects, is_partial, ..groups::tensors(&found, holders, &totals, &sizes) };
    // Totals that are less than the blocks that were found have been misread.
    for device in census.devices.iter_mut().filter(|device| !has_changed && device.unaccounted_bytes.is_none()) {
        (device.allocated_bytes, device.reserved_bytes) = (None, None);
    }
    if has_changed || lacks_tensors || found.is_full || found.is_strange {
        census.devices.iter_mut().for_each(|device| device.unaccounted_bytes = None);
    }
    (census, notes)
}

/// Returns `None` for a free-threaded build, whose objects have a longer header.
fn layout_of(runtime: Runtime) -> Option<Layout> {
    LAYOUTS.into_iter().find(|it| it.minor == runtime.layout.minor && runtime.layout.header_extra == 0)
}

/// Returns the names that Python's `threading` has for the threads of a process, by the ids that they know themselves by.
pub fn thread_names(target: &Target) -> BTreeMap<u32, String> {
    let Some((runtime, layout)) = target.runtime().and_then(|runtime| Some((runtime, layout_of(runtime)?))) else {
        return BTreeMap::new();
    };
    python::threads::names(&mut Objects::new(Heap::of(target, Deadline::after(NAMING)), runtime, layout))
}

/// A forked child, such as a data loader's worker, has copies of the objects that describe its parent's device memory.
fn drop_inherited(targets: &[Target], all: &mut BTreeMap<ProcessId, Census>) {
    let without_devices: BTreeSet<_> = all.iter().filter(|(_, it)| it.devices.is_empty()).map(|(id, _)| *id).collect();
    let lacks_devices = |id| without_devices.contains(id);
    for Target { id, process, .. } in targets {
        let parent = process.parent().and_then(|pid| targets.iter().find(|it| it.process.pid() == pid));
        if !process.is_plain_fork() || lacks_devices(id) || parent.is_some_and(|it| lacks_devices(&it.id)) {
            continue;
        }
        let Some(census) = all.get_mut(id) else { continue };
        if parent.is_some_and(|parent| process.inherited_driver_from(&parent.process)) {
            census.devices.clear();
            census.tensors.retain(|group| group.device.is_none());
        } else {
            census
                .notes
                .push(format!("PID {} is a fork, so its tensors on devices may be its parent's.", process.pid()));
        }
    }
}
