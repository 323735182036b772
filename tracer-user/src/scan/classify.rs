//! Classifies blocks as reachable or lost, by valgrind's definitions. It needs only the pointers that were found, so
//! the process is running again by now.

use super::{
    block::{Block, Kind},
    index::Index,
    memory::WORD,
    pointers::Pointers,
};
use crate::model::{Class, Verdict};

/// A pointer, resolved: a block's number, and in the lowest bit whether it counts as pointing to the start.
#[derive(Clone, Copy)]
struct Edge(u32);

impl Edge {
    fn new(block: u32, to_start: bool) -> Self {
        Self(block << 1 | u32::from(to_start))
    }

    fn block(self) -> usize {
        (self.0 >> 1) as usize
    }

    fn is_to_start(self) -> bool {
        self.0 & 1 != 0
    }
}

struct Graph {
    roots: Vec<Edge>,
    edges: Vec<Edge>,
    /// Block `n` has the edges from `bounds[n]` to `bounds[n + 1]`.
    bounds: Vec<usize>,
}

impl Graph {
    fn new(blocks: &[Block], mut pointers: Pointers) -> Self {
        pointers.aliases.sort_unstable();
        let index = Index::new(blocks);
        let resolve = |word: u64| {
            let aliases = &pointers.aliases;
            index.find(word).map(move |(number, exact)| {
                let counts_as_start = || match blocks[number as usize].kind {
                    Kind::Mapped => true,
                    Kind::Heap => aliases.binary_search(&word).is_ok(),
                    Kind::Pinned | Kind::Device | Kind::Handle => false,
                };
                Edge::new(number, exact || counts_as_start())
            })
        };
        let mut roots: Vec<_> = pointers.in_roots.iter().flat_map(|word| resolve(*word)).collect();
        for &word in &pointers.in_arena {
            roots.extend(resolve(word).filter(|edge| !is_next_chunk(word, &blocks[edge.block()])));
        }
        roots.extend(blocks.iter().zip(0..).filter(|(block, _)| block.uncertain).map(|(_, n)| Edge::new(n, true)));
        let (mut edges, mut bounds, mut start) = (Vec::new(), vec![0], 0);
        for (holder, &end) in blocks.iter().zip(&pointers.ends) {
            // The driver also keeps data for the program, such as a callback's argument, which is on the host.
            let holds =
                |edge: &Edge| !holder.is_record || matches!(blocks[edge.block()].kind, Kind::Heap | Kind::Mapped);
            pointers.in_blocks[start..end].iter().for_each(|word| edges.extend(resolve(*word).filter(holds)));
            bounds.push(edges.len());
            start = end;
        }
        Self { roots, edges, bounds }
    }

    fn edges_of(&self, block: usize) -> &[Edge] {
        &self.edges[self.bounds[block]..self.bounds[block + 1]]
    }
}

/// Whether `word` is the allocator's pointer to the chunk after `block`. glibc names a chunk by its header, whose first
/// word is also the last word of the block before it.
fn is_next_chunk(word: u64, block: &Block) -> bool {
    block.kind == Kind::Heap && word != block.address && word.is_multiple_of(16) && block.range().end - word <= WORD
}

/// Returns a verdict for each block, in order.
pub fn classify(blocks: &[Block], pointers: Pointers) -> Vec<Verdict> {
    let graph = Graph::new(blocks, pointers);
    let mut classes = vec![Class::Definite; blocks.len()];
    mark_held(&graph, &mut classes);
    let indirect = gather_cliques(&graph, blocks, &mut classes);
    classes.into_iter().zip(indirect).map(|(class, indirect_bytes)| Verdict { class, indirect_bytes }).collect()
}

/// A chain of start pointers makes a block reachable. Any other chain makes it possibly lost.
fn mark_held(graph: &Graph, classes: &mut [Class]) {
    let mut pending = Vec::new();
    let (mut edges, mut firm) = (&graph.roots[..], true);
    loop {
        for edge in edges {
            let class = if firm && edge.is_to_start() { Class::Reachable } else { Class::Possible };
            let known = &mut classes[edge.block()];
            if *known != class && *known != Class::Reachable {
                *known = class;
                pending.push(edge.block());
            }
        }
        let Some(block) = pending.pop() else { return };
        (edges, firm) = (graph.edges_of(block), classes[block] == Class::Reachable);
    }
}

/// Each lost block in turn claims the lost blocks that it leads to, earlier claimants and their bytes included. What
/// nothing claims is definitely lost. Returns the bytes that each block has claimed.
fn gather_cliques(graph: &Graph, blocks: &[Block], classes: &mut [Class]) -> Vec<u64> {
    let (mut claimed, mut pending) = (vec![0u64; blocks.len()], Vec::new());
    for leader in 0..blocks.len() {
        if classes[leader] == Class::Definite {
            pending.push(leader);
        }
        while let Some(block) = pending.pop() {
            for member in graph.edges_of(block).iter().map(|edge| edge.block()) {
                if member != leader && classes[member] == Class::Definite {
                    classes[member] = Class::Indirect;
                    let bytes = blocks[member].bytes.saturating_add(std::mem::take(&mut claimed[member]));
                    claimed[leader] = claimed[leader].saturating_add(bytes);
                    pending.push(member);
                }
            }
        }
    }
    claimed
}
