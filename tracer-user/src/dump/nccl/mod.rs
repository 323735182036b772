//! Reads NCCL's communicators from memory, before and after the watch, to see whether their counts stand still.

mod code;
mod dwarf;
mod fork;
mod layout;
mod library;
mod read;
#[cfg(test)]
pub mod samples;

use std::{collections::BTreeMap, time::Instant};

use rustc_hash::FxHashMap;

use self::{
    layout::Layout,
    library::{Library, List},
    read::Reading,
};
use super::{memory::LiveMemory, target::Target};
use crate::{
    collect::{Subject, now_ns},
    symbols::{FileId, Module},
    target::ProcessId,
    text::counted,
    topics::communicators::saved::Member,
};

fn is_nccl(module: &&Module) -> bool {
    ["libnccl.so", "libnccl-"].iter().any(|name| module.elf.file_name().starts_with(name))
}

/// Reads single communicators, whose addresses a trace has seen.
#[derive(Default)]
pub struct Identifier(FxHashMap<FileId, Library>);

impl Identifier {
    /// The result's times are on the events' clock, just before and after the read.
    pub fn read(&mut self, subject: &Subject, address: u64) -> Option<Member> {
        let mut memory = LiveMemory::open_unlisted(subject.process.pid()).ok()?;
        // Of two copies of NCCL, nothing says whose communicator it is.
        let [module] = subject.space.modules().filter(is_nccl).collect::<Vec<_>>()[..] else { return None };
        let layout = self.0.entry(module.elf.id).or_insert_with(|| Library::open(&module.elf)).layout()?;
        let first_ns = now_ns();
        let Reading { hash, rank, size, counts } = read::reading(&mut memory, address, &layout)?;
        let (counts, is_from_code) = (counts.map(Vec::from), layout.is_from_code);
        Some(Member { hash, size, rank, counts, is_still: false, first_ns, last_ns: now_ns(), is_from_code })
    }
}

/// A library that had communicators at the first look.
struct Watched {
    /// The index of its process among the targets.
    target: usize,
    list: List,
    layout: Layout,
    first: BTreeMap<u64, Reading>,
    first_ns: u64,
}

pub struct Communicators {
    /// The start of the dump.
    began: Instant,
    watched: Vec<Watched>,
}

impl Communicators {
    pub fn first_look(targets: &mut [Target], began: Instant) -> Self {
        let (mut libraries, mut watched) = (FxHashMap::default(), Vec::new());
        for (index, target) in targets.iter_mut().enumerate() {
            for module in target.space.modules().filter(is_nccl).cloned().collect::<Vec<_>>() {
                let library = libraries.entry(module.elf.id).or_insert_with(|| Library::open(&module.elf));
                match first_look(target, &module, library) {
                    Ok(found) => watched.extend(found.map(|(list, layout, first)| Watched {
                        target: index,
                        list,
                        layout,
                        first,
                        first_ns: began.elapsed().as_nanos() as u64,
                    })),
                    Err(why) => {
                        target.notes.push(format!("The communicators of {} are unknown: {why}.", library.name()))
                    }
                }
            }
        }
        Self { began, watched }
    }

    pub fn is_empty(&self) -> bool {
        self.watched.is_empty()
    }

    pub fn last_look(self, targets: &mut [Target]) -> BTreeMap<ProcessId, Vec<Member>> {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for Watched { target, list, layout, first, first_ns } in self.watched {
            let (Target { id, process, memory, notes, .. }, last_ns) =
                (&mut targets[target], self.began.elapsed().as_nanos() as u64);
            memory.refresh();
            let Some(addresses) = read::listed(memory, list) else {
                notes.push(format!(
                    "The communicators of PID {} are unknown: their list became unreadable.",
                    process.pid()
                ));
                continue;
            };
            let last = read::readings(memory, &addresses, &layout);
            let uncounted = last.values().filter(|it| it.counts.is_none() && layout.counts.is_some()).count();
            for (number, what) in [(addresses.len() - last.len(), "is left out"), (uncounted, "has no count")] {
                let whose = format!("{} of PID {}", counted(number as u64, "NCCL communicator"), process.pid());
                notes.extend(
                    (number > 0)
                        .then(|| format!("The memory of {whose} is unreadable or makes no sense, so each {what}.")),
                );
            }
            found.entry(*id).or_default().extend(last.iter().map(|(address, now)| Member {
                hash: now.hash,
                size: now.size,
                rank: now.rank,
                counts: now.counts.map(Vec::from),
                is_still: first.get(address) == Some(now),
                first_ns,
                last_ns,
                is_from_code: layout.is_from_code,
            }));
        }
        found
    }
}

type FirstLook = (List, Layout, BTreeMap<u64, Reading>);

/// Returns `None` if the process has no communicator of its own. The error says why that is unknown.
fn first_look(target: &mut Target, module: &Module, library: &Library) -> Result<Option<FirstLook>, String> {
    let (List { pointer, length }, pid) = (library.list()?, target.process.pid());
    let list = List { pointer: pointer.wrapping_add(module.bias), length: length.wrapping_add(module.bias) };
    target.memory.refresh();
    // A variable that has never been written is still zero, and its page need not exist.
    let addresses = match target.memory.pagemap.as_ref().is_some_and(|it| it.is_untouched(list.length)) {
        true => Default::default(),
        false => {
            read::listed(&mut target.memory, list).ok_or_else(|| format!("their list in PID {pid} is unreadable"))?
        }
    };
    if addresses.is_empty() {
        let is_off = target.process.variable("NCCL_RAS_ENABLE").is_some_and(|value| value == "0");
        return if is_off { Err("it does not list them while NCCL_RAS_ENABLE is 0".into()) } else { Ok(None) };
    }
    if fork::has_only_copies(target, module) {
        return Ok(None);
    }
    let layout = library.layout().ok_or("their layout was found neither in its DWARF nor in its code")?;
    if layout.counts.is_none() {
        target.notes.push(format!("The collectives of {} are unknown: {}.", library.name(), library.why_no_counts()));
    }
    Ok(Some((list, layout, read::readings(&mut target.memory, &addresses, &layout))))
}
