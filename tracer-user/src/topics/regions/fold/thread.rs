//! One thread's open regions, and the nested calls that wait for their outermost one.

use super::{TreeBuilder, polls::Unready, tree::NodeId};
use crate::{
    collect::event::{Opener, ThreadId},
    model::{MAX_REGION_DEPTH, RegionId, RegionKind},
    probes::api::Row,
    target::ProcessId,
};

pub(super) struct Thread {
    pub id: ThreadId,
    pub process: ProcessId,
    pub root: NodeId,
    /// The open regions, outermost first.
    pub open: Vec<Open>,
    /// The tree's node for the innermost open region.
    current: Option<NodeId>,
    /// Pushes that were too deep, and have not been popped.
    skipped: u64,
    /// Nested calls that wait for the outermost one, whose record comes last.
    pub nested: Vec<TimedCall>,
    /// The node of the latest outermost call. Without return probes its record comes first, and nested calls go here.
    pub latest_outermost: Option<NodeId>,
    /// When it was last seen to do anything.
    pub last_ns: u64,
    /// The start of its latest outermost call that returned.
    pub returned_ns: u64,
    /// Its latest poll, unless the work had finished.
    pub unready: Option<Unready>,
    /// A beginning or an end may have been lost up to this time.
    pub uncertain_until_ns: Option<u64>,
    /// The thread has exited, and is kept for the ranges that another thread may end.
    pub has_exited: bool,
}

pub(super) struct Open {
    pub by: Opener,
    /// The region, or `None` if there was no room for it.
    pub region: Option<RegionId>,
    pub start_ns: u64,
    /// The function has left through a tail call, and so may have returned unseen.
    pub has_tail_called: bool,
}

#[derive(Clone, Copy)]
pub(super) struct TimedCall {
    pub row: &'static Row,
    pub start_ns: u64,
    pub duration_ns: Option<u64>,
}

impl Thread {
    pub fn new(id: ThreadId, process: ProcessId, name: &str, builder: &mut TreeBuilder) -> Self {
        let root = builder.tree.root(process, name);
        builder.tree.add(root, None, false);
        Self {
            id,
            process,
            root,
            open: Vec::new(),
            current: Some(root),
            skipped: 0,
            nested: Vec::new(),
            latest_outermost: None,
            last_ns: 0,
            returned_ns: 0,
            unready: None,
            uncertain_until_ns: None,
            has_exited: false,
        }
    }

    #[inline]
    pub fn region(&self) -> Option<RegionId> {
        self.open.iter().rev().find_map(|open| open.region)
    }

    /// Once the time of a loss has passed, closes the regions whose end may have been lost. Ends always match the
    /// innermost region, so from there on they match again.
    #[inline]
    pub fn settle(&mut self, builder: &mut TreeBuilder, at_ns: u64) {
        if let Some(until_ns) = self.uncertain_until_ns.take_if(|until_ns| *until_ns < at_ns) {
            self.cut(builder, |open| open.start_ns <= until_ns);
            self.skipped = 0;
        }
    }

    pub fn begin(&mut self, builder: &mut TreeBuilder, by: Opener, name: &str, at_ns: u64) {
        let kind = match by {
            Opener::Push { .. } => RegionKind::Range,
            Opener::Start { .. } => RegionKind::Interval,
            Opener::Function { depth } => {
                self.cut_functions(builder, depth);
                RegionKind::Function
            }
        };
        self.last_ns = at_ns;
        if self.open.len() == MAX_REGION_DEPTH || (self.skipped != 0 && kind == RegionKind::Range) {
            self.skipped += u64::from(kind == RegionKind::Range);
            builder.tree.miss_named(name, kind);
            return builder.counts.too_deep += 1;
        }
        let region = builder.tree.region(self.region(), name, kind, &mut builder.counts);
        self.open.push(Open { by, region, start_ns: at_ns, has_tail_called: false });
        self.current = builder.tree.in_region(self.root, self.region());
    }

    pub fn end(&mut self, builder: &mut TreeBuilder, by: Opener, at_ns: u64) {
        match by {
            Opener::Function { depth } => self.cut_functions(builder, depth + 1),
            _ if self.skipped != 0 => return self.skipped -= 1,
            _ => {}
        }
        self.last_ns = at_ns;
        match self.open.iter().rposition(|open| open.by == by) {
            Some(at) => self.close(builder, at, Some(at_ns)),
            None => builder.counts.unmatched += u64::from(!matches!(by, Opener::Function { .. })),
        }
    }

    pub fn cut_functions(&mut self, builder: &mut TreeBuilder, from: u32) {
        self.cut(builder, |open| matches!(open.by, Opener::Function { depth } if depth >= from));
    }

    pub fn cut(&mut self, builder: &mut TreeBuilder, is_over: impl Fn(&Open) -> bool) {
        while let Some(at) = self.open.iter().rposition(&is_over) {
            self.close(builder, at, None);
        }
    }

    /// Closes the open region at index `at`. Regions that began inside it and outlive it move up to its parent.
    pub fn close(&mut self, builder: &mut TreeBuilder, at: usize, end_ns: Option<u64>) {
        let open = self.open.remove(at);
        if let Some(region) = open.region {
            let duration_ns = end_ns.unwrap_or(self.last_ns).saturating_sub(open.start_ns);
            builder.pass(self, region, open.start_ns, Some(duration_ns), end_ns.is_none());
        }
        let mut parent = self.open[..at].iter().rev().find_map(|open| open.region);
        for open in &mut self.open[at..] {
            let Some(region) = open.region else { continue };
            open.region = builder.tree.moved(region, parent, &mut builder.counts);
            parent = open.region.or(parent);
        }
        self.current = builder.tree.in_region(self.root, parent);
    }

    /// Places an outermost call, and those that were made inside it.
    #[inline]
    pub fn place(&mut self, builder: &mut TreeBuilder, outermost: TimedCall) {
        if outermost.duration_ns.is_some() {
            self.returned_ns = outermost.start_ns;
        }
        // Compiler-generated calls are of interest only for the driver calls that they make.
        if outermost.row.is_internal() && self.nested.is_empty() {
            return self.latest_outermost = self.current;
        }
        self.latest_outermost = builder.add_call(self.current, outermost);
        builder.around.clear();
        let outermost = self.latest_outermost.map(|node| (outermost, node));
        // Backwards, each call comes before those inside it, and after any that began later.
        while let Some(made) = self.nested.pop() {
            while builder.around.pop_if(|(outer, _)| outer.start_ns > made.start_ns).is_some() {}
            let parent =
                builder.around.last().copied().or(outermost.filter(|(outer, _)| outer.start_ns <= made.start_ns));
            // A function that only passes its arguments on to another of the same name.
            if parent.is_none_or(|(outer, _)| outer.row.name != made.row.name)
                && let Some(node) = builder.add_call(parent.map(|(_, node)| node), made)
                && !self.nested.is_empty()
            {
                builder.around.push((made, node));
            }
        }
    }
}
