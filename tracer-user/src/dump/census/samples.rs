//! Images of memory for the fuzzer to damage, and the reading of them.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    time::Duration,
};

use super::{
    heap::Heap,
    layout_of,
    python::{objects::Objects, threads},
    read,
    torch::{Exports, autograd::Graphs, tensors::Found},
};
use crate::{
    dump::target::{Files, Target},
    scan::{Deadline, pages::PAGE},
    symbols::python::threads::Runtime,
    target::{Pid, Process, ProcessId},
};

const PROGRAM: &str = "
import collections, sys, threading
class Slotted:
    __slots__ = ('item',)
class Node:
    pass
def kinds():
    node, slotted, text = Node(), Slotted(), 'x' * 9000
    node.itself, slotted.item = node, bytearray(50)
    try:
        raise ValueError(node)
    except ValueError as error:
        return [{1: text}, {slotted}, (node,), collections.deque(range(200)), lambda: text, (x for x in text), error]
kept = kinds()
threading.Thread(target=threading.Event().wait, name='waiter', daemon=True).start()
print(flush=True)
sys.stdin.read()
";

fn soon() -> Deadline {
    Deadline::after(Duration::from_secs(5))
}

/// The pages that a census reads of a small Python program.
pub struct PythonImage {
    pub bytes: Vec<u8>,
    /// Where in `bytes` each page is, by its address.
    offsets: BTreeMap<u64, usize>,
    runtime: Runtime,
}

impl PythonImage {
    pub fn take() -> Self {
        let mut python = Command::new("python3");
        python.args(["-I", "-S", "-c", PROGRAM]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = python.spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let process = Process::open(Pid(child.id())).unwrap();
        let target = Target::open(ProcessId(0), process.into(), &mut Files::default()).unwrap();
        let (live, runtime) = (Heap::of(&target, soon()), target.runtime().unwrap());
        let image = RefCell::new(Self { bytes: Vec::new(), offsets: BTreeMap::new(), runtime });
        let record = |address, words: &mut [u64]| {
            let words = &mut words[..PAGE as usize / 8];
            let (loaded, Self { bytes, offsets, .. }) = ((live.load)(address, words), &mut *image.borrow_mut());
            if loaded == words.len() {
                offsets.insert(address, bytes.len());
                bytes.extend(bytemuck::cast_slice(words));
            }
            loaded
        };
        read(Heap::new(Box::new(record), Vec::new(), soon()), &[], None, Some(runtime), false, soon());
        child.wait().unwrap();
        image.into_inner()
    }

    /// Returns whether the program's long string and its thread's name were found.
    pub fn read(&self, bytes: &[u8]) -> bool {
        let load = |address, words: &mut [u64]| {
            let Some(offset) = self.offsets.get(&address) else { return 0 };
            let words = &mut words[..PAGE as usize / 8];
            bytemuck::cast_slice_mut(words).copy_from_slice(&bytes[*offset..][..PAGE as usize]);
            words.len()
        };
        let heap = || Heap::new(Box::new(load), Vec::new(), soon());
        let (census, _) = read(heap(), &[], None, Some(self.runtime), false, soon());
        let names = threads::names(&mut Objects::new(heap(), self.runtime, layout_of(self.runtime).unwrap()));
        census.objects.iter().any(|group| group.held_by.as_deref() == Some("__main__.kept[*][*]") && group.bytes > 9000)
            && names.values().any(|name| name == "waiter")
    }
}

const STORAGE_TABLE: u64 = 0x10_0010;
pub(super) const EXPORTS: Exports =
    Exports { storage_tables: [Some(STORAGE_TABLE), None, None, None], tensor_table: 0x10_0020, allocator: Some(16) };
const NODE: u64 = 0x410;

pub fn tensors() -> Vec<u8> {
    const LIVE: u64 = 1 << 32 | 1;
    const ON_DEVICE: u64 = 0x7000_0000;
    let statistics = [1, 1, 1, 0, 1024, 2 << 20].map(|now| [now, now, now, 0, now, now, now, 0, 0, 0, 0, 0]).concat();
    let parts: [(u64, &[u64]); 13] = [
        (0x10, &[0x40]),
        // The allocator has a vector of devices, and a hash table with one block.
        (0x40, &[0x80, 0x88, 0x88, 0xa0, 1, u64::from(0.5f32.to_bits()) << 32]),
        (0x80, &[0x600]),
        (0xa0, &[0, ON_DEVICE, 0x100]),
        (0x100, &[1024, 1000, 0, ON_DEVICE]),
        (0x180, &[STORAGE_TABLE, LIVE, ON_DEVICE, 0, 0, 1, 1000]),
        (0x200, &[EXPORTS.tensor_table, LIVE, 0x180, 0x300, 0, 0, 0, 1, 250]),
        (0x298, &[250, 1 << 32 | 1 << 16 | 6]),
        (0x318, &[NODE]),
        // The node lies in a block of `malloc`'s, and has saved the tensor.
        (NODE - 8, &[128, 0x508, 0x200]),
        (NODE + 120, &[1]),
        (0x500, &[0x508, 0, 0x520]),
        (0x600, &statistics),
    ];
    let mut bytes = vec![0; PAGE as usize];
    for (address, words) in parts {
        bytes[address as usize..][..size_of_val(words)].copy_from_slice(bytemuck::cast_slice(words));
    }
    bytes[0x520..][..22].copy_from_slice(b"N5torch8autograd4NodeE");
    bytes
}

/// Returns whether the tensor was found whole, in the allocator's block and in its node.
pub fn read_tensors(bytes: &[u8]) -> bool {
    let (words, all) = (Vec::from_iter(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word))), 0..PAGE);
    let (ranges, mut heap) = (std::slice::from_ref(&all), Heap::made_up(&words, soon()));
    let found = Found::search(&mut heap, ranges, EXPORTS);
    let saved = Graphs::default().saved(&mut heap, &found, NODE);
    let (census, _) = read(heap, ranges, Some(EXPORTS), None, false, soon());
    saved == [0x200]
        && census.tensors.iter().any(|group| (group.bytes, group.shape.as_deref()) == (1024, Some(&[250])))
        && census.devices.iter().any(|device| device.unaccounted_bytes == Some(0))
}
