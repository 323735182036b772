//! A process's latest frees, by which a later free of the same block is recognised as a double one.

use std::collections::VecDeque;

use super::Entry;
use crate::{
    collect::event::{BlockId, Call},
    model::collections::push_bounded,
    symbols::StackId,
};

/// How many of a process's latest frees a double free is recognised among.
const RECENT_FREES: usize = 4096;

#[derive(Default)]
pub struct RecentFrees(pub VecDeque<(BlockId, Entry, u64, Option<StackId>)>);

impl RecentFrees {
    #[inline(always)]
    pub fn push(&mut self, block: BlockId, entry: Entry, call: &Call) {
        push_bounded(&mut self.0, RECENT_FREES, (block, entry, call.start_ns, call.stack));
    }
}
