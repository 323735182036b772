//! An executable graph, whose nodes a program can change one by one between launches.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::contents::{Contents, MAX_NODES, Part};
use crate::model::Gap;

/// A node, in a list where the nodes of a child graph follow the node that holds it. The first is the graph itself.
#[derive(Clone)]
pub(super) struct Node {
    pub handle: Option<u64>,
    pub part: Part,
    /// How many of the nodes that follow lie inside it.
    pub descendants: usize,
    pub enabled: bool,
}

impl Node {
    pub fn new(handle: Option<u64>, part: Part) -> Self {
        Self { handle, part, descendants: 0, enabled: true }
    }
}

/// Returns the work of all the nodes that are switched on.
pub(super) fn add_up(nodes: &[Node]) -> Arc<Contents> {
    if let [Node { part: Part::Group(contents), .. }] = nodes {
        return contents.clone();
    }
    let mut sum = Contents::new(u64::MAX, None);
    nodes.iter().filter(|node| node.enabled).for_each(|node| sum.add_part(&node.part));
    Arc::new(sum)
}

pub(super) struct Executable {
    pub number: u32,
    nodes: Vec<Node>,
    /// Where each node is in `nodes`. Calls name it by its handle in the graph that was instantiated.
    index: FxHashMap<u64, usize>,
    /// The work of all nodes, cached. It is `None` from a change until the next launch.
    sum: Option<Arc<Contents>>,
}

impl Executable {
    pub fn new(number: u32, nodes: Vec<Node>) -> Self {
        let index = nodes.iter().enumerate().filter_map(|(at, node)| Some((node.handle?, at))).collect();
        Self { number, nodes, index, sum: None }
    }

    pub fn contents(&mut self) -> Arc<Contents> {
        self.sum.get_or_insert_with(|| add_up(&self.nodes)).clone()
    }

    pub fn frees(&self) -> bool {
        self.nodes.iter().any(|node| node.part.nodes().frees != 0)
    }

    /// Gives the whole graph the work of another.
    pub fn update(&mut self, with: &[Node]) {
        self.replace(0, with);
    }

    /// Gives a node new work: that of one node, or of a child graph.
    pub fn set(&mut self, node: Option<u64>, with: &[Node]) {
        match (node.and_then(|node| self.index.get(&node)), node, with) {
            (Some(at), ..) => self.replace(*at, with),
            (None, Some(handle), [first, ..]) if self.is_unseen() && self.nodes.len() < MAX_NODES => {
                let part = if with.len() == 1 { first.part.clone() } else { Part::Group(add_up(with)) };
                self.index.insert(handle, self.nodes.len());
                self.nodes.push(Node::new(node, part));
                self.nodes[0].descendants += 1;
                self.sum = None;
            }
            _ => self.mark_uncertain(0, Gap::Patched),
        }
    }

    /// Notes that a child node was given the parameters of a graph that is not known. Its topology cannot have changed.
    pub fn set_unseen(&mut self, node: Option<u64>) {
        let at = node.and_then(|node| self.index.get(&node)).copied().unwrap_or(0);
        self.mark_uncertain(at, Gap::Patched);
    }

    pub fn enable(&mut self, node: Option<u64>, enabled: bool) {
        match node.and_then(|node| self.index.get(&node)) {
            Some(at) if self.nodes[*at].enabled != enabled => (self.nodes[*at].enabled, self.sum) = (enabled, None),
            None if !enabled => self.drop_groups(),
            _ => {}
        }
    }

    /// Returns whether it was built unseen, so that a node which a call sets cannot have been counted yet.
    fn is_unseen(&self) -> bool {
        matches!(&self.nodes[0].part, Part::Group(own) if own.gap == Some(Gap::NotSeen) && !own.can_change())
    }

    fn mark_uncertain(&mut self, at: usize, gap: Gap) {
        if let Part::Group(contents) = &mut self.nodes[at].part
            && contents.gap < Some(gap)
        {
            Arc::make_mut(contents).mark_uncertain(gap);
            self.sum = None;
        }
    }

    /// Stops counting what may have been switched off: a node that is not in the index lies in one of the groups.
    fn drop_groups(&mut self) {
        for node in &mut self.nodes {
            if let Part::Group(contents) = &mut node.part {
                contents.change(Gap::Changed);
            }
        }
        self.sum = None;
    }

    /// Replaces the work of a node and its descendants. CUDA pairs the new nodes with the old ones by their order, and
    /// they keep their handles and stay on or off.
    fn replace(&mut self, at: usize, with: &[Node]) {
        let end = at + self.nodes[at].descendants;
        // Nodes that were learnt from patches are in the order of those, which says nothing.
        let is_in_order = at != 0 || !self.is_unseen();
        let old = &mut self.nodes[at..=end];
        if is_in_order && old.iter().map(|node| node.descendants).eq(with.iter().map(|node| node.descendants)) {
            for (old, new) in old.iter_mut().zip(with).filter(|(old, new)| !old.part.is_same(&new.part)) {
                (old.part, self.sum) = (new.part.clone(), None);
            }
            return;
        }
        // The new work was built in another way, as by a capture, so its nodes cannot be paired.
        let mut sum = add_up(with);
        if old.iter().any(|node| !node.enabled) {
            sum.change(Gap::Changed);
        }
        old[0].part = Part::Group(sum);
        self.sum = None;
        if end == at {
            return;
        }
        self.nodes.drain(at + 1..=end);
        let around = self.nodes[..=at].iter_mut().enumerate().filter(|(start, node)| start + node.descendants >= at);
        around.for_each(|(_, node)| node.descendants -= end - at);
        *self = Self::new(self.number, std::mem::take(&mut self.nodes));
    }
}
