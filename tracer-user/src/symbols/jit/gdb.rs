//! Reads GDB's JIT interface, which is a linked list of ELF objects in the process's memory.
//!
//! See <https://sourceware.org/gdb/current/onlinedocs/gdb.html/JIT-Interface.html>. The list is read while the process
//! runs, so any part of it can be wrong.

use std::{ops::Range, sync::Arc};

use gputrace_ebpf::record;
use rustc_hash::FxHashMap;

use super::object::{self, JitObject};
use crate::symbols::{AddressSpace, Elf, FileId, Symbol};

const MAX_ENTRIES: usize = 1 << 16;
const MAX_OBJECT_BYTES: u64 = 64 << 20;
/// The most that is read from one process. This bounds both the time and the memory that its lists can take.
const MAX_TOTAL_BYTES: usize = 512 << 20;
/// Each read counts as at least this many bytes, for the cost of its system call.
const MIN_READ_BYTES: usize = 128;

/// A version and an action in one word, then the entry that the action was on, and the first entry.
type Descriptor = [u64; 3];

/// Where each file that has been searched has its `__jit_debug_descriptor`. Each copy of LLVM in a process has its own.
#[derive(Default)]
pub struct Descriptors(FxHashMap<FileId, Option<u64>>);

impl Descriptors {
    pub(super) fn among(&mut self, space: &AddressSpace) -> impl Iterator<Item = u64> {
        space.modules().filter_map(|module| {
            let address = self.0.entry(module.elf.id).or_insert_with(|| descriptor_in(&module.elf));
            address.map(|address| address.wrapping_add(module.bias))
        })
    }
}

fn descriptor_in(elf: &Elf) -> Option<u64> {
    let could_be = |symbol: &Symbol| !symbol.is_function() && symbol.size() == size_of::<Descriptor>() as u64;
    let symbol = elf.symbols().filter(could_be).find(|symbol| symbol.short_name() == b"__jit_debug_descriptor");
    let address = symbol.map(|symbol| symbol.address());
    elf.release_pages();
    address
}

struct Entry {
    address: u64,
    size: u64,
    code: Range<u64>,
    /// The object is read only when an address falls within its code.
    object: Option<Arc<JitObject>>,
}

/// The part of a list that has been read since it last changed. The newest entry comes first.
#[derive(Default)]
struct List {
    descriptor: Descriptor,
    entries: Vec<Entry>,
    next: u64,
}

#[derive(Default)]
pub struct Registry {
    /// The key is the address of the list's descriptor.
    lists: FxHashMap<u64, List>,
    bytes_read: usize,
}

impl Registry {
    /// The object that has code at `address`, in the list of the descriptor at `at`.
    pub fn find(
        &mut self,
        at: u64,
        address: u64,
        memory: &impl Fn(u64, usize) -> Option<Vec<u8>>,
    ) -> Option<Arc<JitObject>> {
        let mut read = |address, length: usize| {
            self.bytes_read = self.bytes_read.saturating_add(length.max(MIN_READ_BYTES));
            (self.bytes_read <= MAX_TOTAL_BYTES).then(|| memory(address, length))?
        };
        let descriptor: Descriptor = record::read(&read(at, size_of::<Descriptor>())?);
        let list = self.lists.entry(at).or_default();
        if list.descriptor != descriptor {
            *list = List { descriptor, entries: Vec::new(), next: descriptor[2] };
        }
        for index in 0..MAX_ENTRIES {
            if index == list.entries.len() {
                let next = Some(std::mem::take(&mut list.next)).filter(|next| *next != 0)?;
                let [next, _previous, address, size] = record::read::<[u64; 4]>(&read(next, 32)?);
                let code = (size <= MAX_OBJECT_BYTES).then(|| object::code_span(address, &mut read)).flatten();
                list.entries.push(Entry { address, size, code: code.unwrap_or_default(), object: None });
                list.next = next;
            }
            let entry = &mut list.entries[index];
            if !entry.code.contains(&address) {
                continue;
            }
            if entry.object.is_none() {
                entry.object = read(entry.address, entry.size as usize).and_then(JitObject::link).map(Arc::new);
            }
            match &entry.object {
                Some(object) if object.has_code_at(address) => return Some(object.clone()),
                Some(_) => {}
                None => entry.code = 0..0,
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use proptest::prelude::*;

    use super::*;

    /// Looks for an address in a memory of `words`, which starts with the descriptor. Returns the number of reads.
    fn reads(registry: &mut Registry, words: &[u64]) -> usize {
        let (bytes, reads): (&[u8], _) = (bytemuck::cast_slice(words), Cell::new(0));
        let memory = |address: u64, length| {
            reads.set(reads.get() + 1);
            Some(bytes.get(address as usize..)?.get(..length)?.to_vec())
        };
        assert!(registry.find(0, 0x1000, &memory).is_none());
        reads.get()
    }

    #[test]
    fn a_list_that_loops_is_read_up_to_its_bound_and_only_once() {
        let (mut registry, words) = (Registry::default(), [1, 24, 24, 24, 24, 0, u64::MAX]);
        assert_eq!([reads(&mut registry, &words), reads(&mut registry, &words)], [1 + MAX_ENTRIES, 1]);
        registry.bytes_read = MAX_TOTAL_BYTES;
        assert_eq!(reads(&mut registry, &words), 0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded() })]
        #[test]
        fn any_list_ends(words in prop::collection::vec((0..40u64).prop_map(|word| 8 * word), 3..24)) {
            prop_assert!(reads(&mut Registry::default(), &words) <= 1 + 3 * MAX_ENTRIES);
        }
    }
}
