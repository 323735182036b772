//! Finds the blocks that a word points to.

use super::block::Block;

/// Every this many starts are copied to a table that is small enough to stay in the cache.
const STRIDE: usize = 32;

/// Blocks can lie inside each other, as a registered range does in a heap block, so they are dealt into layers within
/// which none overlap.
pub struct Index(Vec<Layer>);

#[derive(Default)]
struct Layer {
    signposts: Vec<u64>,
    starts: Vec<u64>,
    /// For each start, the end and the block's number.
    rest: Vec<(u64, u32)>,
}

impl Index {
    /// Indexes `blocks`, which must be in order of address.
    pub fn new(blocks: &[Block]) -> Self {
        let mut layers: Vec<Layer> = Vec::new();
        for (targets, number) in blocks.iter().map(Block::targets).zip(0..) {
            let has_room = |layer: &Layer| layer.rest.last().is_none_or(|(end, _)| *end <= targets.start);
            let layer = match layers.iter().position(has_room) {
                Some(layer) => &mut layers[layer],
                None => layers.push_mut(Layer::default()),
            };
            if layer.starts.len().is_multiple_of(STRIDE) {
                layer.signposts.push(targets.start);
            }
            layer.starts.push(targets.start);
            layer.rest.push((targets.end, number));
        }
        Self(layers)
    }

    /// Yields the number of each block that `word` points to, and whether it points to the start.
    #[inline]
    pub fn find(&self, word: u64) -> impl Iterator<Item = (u32, bool)> {
        self.0.iter().filter_map(move |layer| {
            let first = layer.signposts.partition_point(|start| *start <= word).checked_sub(1)? * STRIDE;
            let near = &layer.starts[first..layer.starts.len().min(first + STRIDE)];
            let at = first + near.partition_point(|start| *start <= word) - 1;
            let (end, number) = layer.rest[at];
            (word < end).then_some((number, layer.starts[at] == word))
        })
    }
}
