//! Graphs that are not yet executable, with the nodes that were added to them by hand.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    MAX_HANDLES,
    contents::{Contents, MAX_NODES, Part},
    executable::{Node, add_up},
};
use crate::model::Gap;

/// Nodes that are known by their handle, over all of a process's graphs. Later ones are counted like captured work.
const MAX_KNOWN_NODES: usize = 250_000;
/// How deep graphs that were moved into each other are followed.
const MAX_NESTING: usize = 32;

#[derive(Clone)]
pub(super) enum Member {
    Part(Part),
    /// A child graph that keeps its handle and those of its nodes, through which it can still be changed.
    Moved(u64),
}

struct Graph {
    /// The work of the nodes whose handles are not known, such as captured ones.
    rest: Arc<Contents>,
    /// The nodes with their handles, keyed by the order in which they were added.
    members: BTreeMap<u64, (u64, Member)>,
}

#[derive(Default)]
pub(super) struct Templates {
    graphs: FxHashMap<u64, Graph>,
    /// The graph of each node, and its key among that graph's members.
    owners: FxHashMap<u64, (u64, u64)>,
    added: u64,
}

impl Templates {
    pub fn contains(&self, graph: u64) -> bool {
        self.graphs.contains_key(&graph)
    }

    /// Replaces any graph that had the handle.
    pub fn create(&mut self, graph: u64, rest: Arc<Contents>) {
        self.destroy(graph);
        if self.graphs.len() < MAX_HANDLES {
            self.graphs.insert(graph, Graph { rest, members: BTreeMap::new() });
        }
    }

    /// Destroys a graph, and the graphs that were moved into it.
    pub fn destroy(&mut self, graph: u64) {
        let mut pending = vec![graph];
        while let Some(graph) = pending.pop() {
            for (node, member) in self.graphs.remove(&graph).into_iter().flat_map(|it| it.members.into_values()) {
                self.owners.remove(&node);
                pending.extend(if let Member::Moved(child) = member { Some(child) } else { None });
            }
        }
    }

    pub fn rest_mut(&mut self, graph: u64) -> Option<&mut Contents> {
        self.graphs.get_mut(&graph).map(|graph| Arc::make_mut(&mut graph.rest))
    }

    pub fn add(&mut self, graph: u64, node: Option<u64>, member: Member, now_ns: u64) -> Option<()> {
        let Some(node) = node.filter(|_| self.owners.len() < MAX_KNOWN_NODES) else {
            let part = match member {
                Member::Part(part) => part,
                Member::Moved(child) => Part::Group(self.contents(Some(child), now_ns)),
            };
            self.rest_mut(graph)?.add_part(&part);
            return Some(());
        };
        self.added += 1;
        self.graphs.get_mut(&graph)?.members.insert(self.added, (node, member));
        self.owners.insert(node, (graph, self.added));
        Some(())
    }

    /// Gives a node new work, or with `None` removes it. Returns `None` if the node is not known.
    pub fn set(&mut self, node: u64, member: Option<Member>) -> Option<()> {
        let (graph, key) = *self.owners.get(&node)?;
        let members = &mut self.graphs.get_mut(&graph)?.members;
        match member {
            Some(member) => drop(members.insert(key, (node, member))),
            None => {
                self.owners.remove(&node);
                if let (_, Member::Moved(child)) = members.remove(&key)? {
                    self.destroy(child);
                }
            }
        }
        Some(())
    }

    /// Notes a change to a node that is not known. The call does not say of which graph it is.
    pub fn change_all(&mut self, gap: Gap) {
        for graph in self.graphs.values_mut() {
            graph.rest.change(gap);
            for (_, member) in graph.members.values_mut() {
                if let Member::Part(Part::Group(contents)) = member {
                    contents.change(gap);
                }
            }
        }
    }

    /// Returns a graph's work as it is now.
    pub fn contents(&self, graph: Option<u64>, now_ns: u64) -> Arc<Contents> {
        add_up(&self.nodes(graph, now_ns))
    }

    /// Returns a graph's nodes as they are now, in the form that an executable graph has them.
    pub fn nodes(&self, graph: Option<u64>, now_ns: u64) -> Vec<Node> {
        let mut nodes = Vec::new();
        self.list(None, graph, now_ns, 0, &mut nodes);
        nodes
    }

    fn list(&self, holder: Option<u64>, graph: Option<u64>, now_ns: u64, depth: usize, nodes: &mut Vec<Node>) {
        let Some(graph) = graph.and_then(|graph| self.graphs.get(&graph)) else {
            return nodes.push(Node::new(holder, Part::Group(Contents::new(now_ns, Some(Gap::NotSeen)).into())));
        };
        let (at, mut rest) = (nodes.len(), graph.rest.clone());
        nodes.push(Node::new(holder, Part::Group(rest.clone())));
        for (node, member) in graph.members.values() {
            match member {
                _ if nodes.len() > MAX_NODES || depth == MAX_NESTING => {
                    Arc::make_mut(&mut rest).mark_uncertain(Gap::TooLarge);
                    break;
                }
                Member::Part(part) => nodes.push(Node::new(Some(*node), part.clone())),
                Member::Moved(child) => self.list(Some(*node), Some(*child), now_ns, depth + 1, nodes),
            }
        }
        (nodes[at].part, nodes[at].descendants) = (Part::Group(rest), nodes.len() - at - 1);
    }
}
