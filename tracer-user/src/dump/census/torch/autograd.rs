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

#[derive(Default)]
pub struct Graphs {
    /// Whether each virtual table is that of a node.
    tables: FxHashMap<u64, bool>,
    visited: FxHashSet<u64>,
}

impl Graphs {
    /// Returns the tensors that are saved by the nodes from `root` on, leaving out the nodes of earlier calls.
    pub fn saved(&mut self, heap: &mut Heap, found: &Found, root: u64) -> Vec<u64> {
        let (mut saved, mut nodes) = (Vec::new(), Vec::new());
        self.visit(heap, root, &mut nodes);
        while let Some(node) = nodes.pop() {
            for address in (0..block_bytes(heap, node).unwrap_or(0)).step_by(8).map(|at| node.wrapping_add(at)) {
                saved.extend(saved_tensor(heap, found, address));
                let Some([begin, end, capacity]) = heap.words(address) else { break };
                if begin < end && end <= capacity && capacity - begin <= MAX_VECTOR_BYTES {
                    for element in (begin..end).step_by(8) {
                        let Some(word) = heap.word(element, 0) else { break };
                        saved.extend(saved_tensor(heap, found, element));
                        self.visit(heap, word, &mut nodes);
                    }
                }
            }
        }
        saved
    }

    fn visit(&mut self, heap: &mut Heap, address: u64, nodes: &mut Vec<u64>) {
        let Some(table) = heap.word(address, 0) else { return };
        if *self.tables.entry(table).or_insert_with(|| is_node(heap, table).is_some()) && self.visited.insert(address) {
            nodes.push(address);
        }
    }
}

/// A `SavedVariable` begins with its tensor and a `shared_ptr` that only forward-mode differentiation sets.
fn saved_tensor(heap: &mut Heap, found: &Found, address: u64) -> Option<u64> {
    let [tensor, 0, 0] = heap.words(address)? else { return None };
    found.tensors.contains_key(&tensor).then_some(tensor)
}

/// Follows a class's `type_info` up through its single bases.
fn is_node(heap: &mut Heap, table: u64) -> Option<()> {
    let mut class = heap.word(table.wrapping_sub(8), 0)?;
    for _ in 0..8 {
        let [_, name, base] = heap.words(class)?;
        if heap.c_string(name)? == NODE_CLASS {
            return Some(());
        }
        class = base;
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
