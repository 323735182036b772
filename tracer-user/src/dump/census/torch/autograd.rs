//! Finds the tensors that an autograd graph has saved for the backward pass.
//!
//! There are hundreds of classes of node, each with fields of its own. So a node is recognised by its C++ type
//! information, and its words are searched for saved tensors and for vectors that lead to other nodes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::tensors::Found;
use crate::dump::census::heap::Heap;

const NODE_CLASS: &str = "N5torch8autograd4NodeE";
const MAX_NODE_BYTES: u64 = 4096;
const MAX_VECTOR_BYTES: u64 = 1 << 20;
/// How many bases a class may have, in C++ or in Python.
const MAX_BASES: usize = 8;

/// The classes of node that keep something besides saved tensors and edges.
#[derive(Clone, Copy)]
enum Class {
    Other,
    /// It has the leaf whose gradient it adds up.
    AccumulateGrad,
    /// It has the node of an operation that changed a view in place.
    CopySlices,
    /// It has the context of a `torch.autograd.Function`, which has the saved tensors.
    Python,
}

#[derive(Default)]
pub struct Graphs {
    /// The class of each virtual table, if that is a node's.
    tables: FxHashMap<u64, Option<Class>>,
    visited: FxHashSet<u64>,
    waiting: Vec<(u64, Class)>,
}

impl Graphs {
    /// Returns the tensors that are saved by the nodes from `root` on, leaving out the nodes of earlier calls.
    pub fn saved(&mut self, heap: &mut Heap, found: &Found, root: u64) -> Vec<u64> {
        let mut saved = Vec::new();
        self.visit(heap, root);
        while let Some((node, class)) = self.waiting.pop() {
            for address in words_of(node, block_bytes(heap, node)) {
                let Some(word) = heap.word(address, 0) else { break };
                match class {
                    Class::AccumulateGrad => saved.extend(found.tensors.contains_key(&word).then_some(word)),
                    Class::CopySlices => self.visit(heap, word),
                    Class::Python => {
                        for field in words_of(word, context_bytes(heap, word)) {
                            saved.extend(elements(heap, field).filter_map(|it| saved_tensor(heap, found, it)));
                        }
                    }
                    Class::Other => saved.extend(saved_tensor(heap, found, address)),
                }
                for element in elements(heap, address) {
                    let Some(word) = heap.word(element, 0) else { break };
                    saved.extend(saved_tensor(heap, found, element));
                    self.visit(heap, word);
                }
            }
        }
        saved
    }

    fn visit(&mut self, heap: &mut Heap, address: u64) {
        let Some(table) = heap.word(address, 0) else { return };
        let class = *self.tables.entry(table).or_insert_with(|| class_of(heap, table));
        self.waiting.extend(class.filter(|_| self.visited.insert(address)).map(|class| (address, class)));
    }
}

fn words_of(address: u64, bytes: Option<u64>) -> impl Iterator<Item = u64> + use<> {
    (0..bytes.unwrap_or(0)).step_by(8).map(move |offset| address.wrapping_add(offset))
}

/// The address of each word in a `std::vector`, if one seems to lie at `address`.
fn elements(heap: &mut Heap, address: u64) -> impl Iterator<Item = u64> + use<> {
    let [begin, end, capacity] = heap.words(address).unwrap_or_default();
    let is_vector = begin < end
        && end <= capacity
        && capacity - begin <= MAX_VECTOR_BYTES
        && is_block(heap, begin, capacity - begin);
    words_of(begin, is_vector.then(|| end - begin))
}

/// Whether glibc's header says that a block of about that size begins at `address`. Any three ascending pointers look like
/// a vector, and the memory between them has the nodes of other graphs.
fn is_block(heap: &mut Heap, address: u64, bytes: u64) -> bool {
    const MAPPED: u64 = 2;
    heap.word(address.wrapping_sub(8), 0).is_some_and(|header| {
        let most_spare = if header & MAPPED == 0 { 48 } else { 4096 + 48 };
        (header & !7).checked_sub(bytes).is_some_and(|spare| spare <= most_spare)
    })
}

/// The size of the native part of a Python object, if that is the context of a `torch.autograd.Function`.
fn context_bytes(heap: &mut Heap, object: u64) -> Option<u64> {
    let mut class = heap.word(object, 8)?;
    for _ in 0..MAX_BASES {
        let [_, _, _, name, basic_size] = heap.words(class)?;
        if heap.c_string(name)? == "torch._C._FunctionBase" {
            return Some(basic_size.min(MAX_NODE_BYTES));
        }
        class = heap.word(class, 256)?;
    }
    None
}

/// A `SavedVariable` begins with its tensor and a `shared_ptr` that only forward-mode differentiation sets.
fn saved_tensor(heap: &mut Heap, found: &Found, address: u64) -> Option<u64> {
    let [tensor, 0, 0] = heap.words(address)? else { return None };
    found.tensors.contains_key(&tensor).then_some(tensor)
}

/// Follows a class's `type_info` up through its single bases.
fn class_of(heap: &mut Heap, table: u64) -> Option<Class> {
    let (mut info, mut class) = (heap.word(table.wrapping_sub(8), 0)?, Class::Other);
    for _ in 0..MAX_BASES {
        let [_, name, base] = heap.words(info)?;
        class = match heap.c_string(name)?.as_str() {
            NODE_CLASS => return Some(class),
            "N5torch8autograd14AccumulateGradE" => Class::AccumulateGrad,
            "N5torch8autograd10CopySlicesE" => Class::CopySlices,
            "N5torch8autograd6PyNodeE" => Class::Python,
            _ => class,
        };
        info = base;
    }
    None
}

/// The bytes from a node to the end of its block, by the header that glibc's `malloc` gives the block. The node begins
/// the block, or follows the two words of a `shared_ptr`'s counts.
fn block_bytes(heap: &mut Heap, node: u64) -> Option<u64> {
    [0, 16].into_iter().find_map(|lead| {
        let header = node.wrapping_sub(lead + 8);
        let size = heap.word(header, 0)? & !7;
        let is_sensible = (128..=MAX_NODE_BYTES).contains(&size) && size.is_multiple_of(16);
        // The next block's header says that this one is in use.
        (is_sensible && heap.word(header, size)? & 1 == 1).then(|| size - 8 - lead)
    })
}
