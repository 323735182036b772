//! The handle ledger: the streams, events, modules, graphs and the like that a process has created and not destroyed.
//!
//! Handles of virtual memory count as blocks, and are in `pools/fold/virtual_memory.rs`.

#[cfg(test)]
mod tests;

use std::mem;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    collect::event::{HandleCall, Outcome, ThreadId},
    model::{Caller, Current, Function, HandleSite, HandleStats, Interval, Level, Merge, ReleasedHandles},
    probes::api::{DEINITIALIZED, GraphOp, HandleKind, HandleOp, HandleUse, Kind, Layer, Row},
    symbols::StackId,
    target::ProcessId,
    topics::memory::fold::ledger::Survival,
};

/// Bounds what waits for a call that may never come, such as the end of a capture that fails, and the sites that one
/// destruction is counted for.
const MAX_REMEMBERED: usize = 4096;

/// A function's name, and the stack and the device of its calls.
type SiteKey = (&'static str, Option<StackId>, Option<u32>);

#[derive(Default)]
pub struct HandleLedger {
    live: FxHashMap<(HandleKind, u64), Live>,
    by_key: FxHashMap<SiteKey, usize>,
    sites: Vec<OpenSite>,
    changed: Vec<usize>,
    /// The graphs that open captures add to.
    captured_into: FxHashSet<u64>,
    /// The destruction of a handle of each kind may have been lost at any time up to this.
    uncertain_until_ns: FxHashMap<HandleKind, u64>,
    /// The destruction of a handle of any kind may have been lost at any time up to this.
    all_uncertain_until_ns: u64,
    /// The handle that a nested call of each thread destroyed last. The call around it then names one that is gone.
    destroyed_inside: FxHashMap<ThreadId, u64>,
}

struct Live {
    site: usize,
    /// When its creation returned.
    born_ns: u64,
    /// How many sites there were by then. Those from this index on are younger.
    sites_at_birth: usize,
    references: u64,
    /// The context whose end destroys it, if there is one.
    owner: Option<Current>,
    image: Option<u64>,
    is_uncertain: bool,
}

struct OpenSite {
    key: SiteKey,
    function: Function,
    kind: HandleKind,
    stats: HandleStats,
    /// How many live handles each image has.
    images: FxHashMap<u64, u64>,
    /// The handles of its kind that are older than its first, and have been destroyed since that was created.
    earlier_destroyed: u64,
    is_changed: bool,
}

impl OpenSite {
    fn add(&mut self, handle: &Live) {
        handle.image.into_iter().for_each(|image| *self.images.entry(image).or_default() += 1);
        self.stats.uncertain += u64::from(handle.is_uncertain);
        self.set_live(self.stats.live.last + 1);
    }

    fn remove(&mut self, handle: &Live) {
        if let Some(image) = handle.image {
            match self.images.get_mut(&image) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = self.images.remove(&image),
            }
        }
        self.stats.uncertain -= u64::from(handle.is_uncertain);
        self.set_live(self.stats.live.last - 1);
    }

    fn set_live(&mut self, count: u64) {
        self.stats.live.absorb(&Level::flat(count));
        self.stats.images.absorb(&Level::flat(self.images.len() as u64));
    }
}

impl HandleLedger {
    /// Applies a call that creates, retains or releases a handle. `current` is the context of the calling thread.
    pub fn apply(&mut self, call: &HandleCall, current: Current) {
        let Some(HandleUse { kind, op, .. }) = call.row.handle else { return };
        let key = (kind, call.handle);
        // A handle that was born after the call began is a later one with the same value.
        let named = self.live.get_mut(&key).filter(|live| live.born_ns <= call.start_ns);
        match (op, call.outcome, named) {
            // A library that makes a handle inside a traced call, as the runtime does, has to destroy it itself.
            (HandleOp::Create | HandleOp::CaptureInto, ..) if call.nested => {}
            (HandleOp::Create, Outcome::Returned { status: 0, end_ns }, _) => self.create(call, kind, end_ns, current),
            (HandleOp::CaptureInto, Outcome::Returned { status: 0, .. }, _) => {
                if self.captured_into.len() >= MAX_REMEMBERED {
                    self.captured_into.clear();
                }
                self.captured_into.insert(call.handle);
            }
            (HandleOp::Retain, Outcome::Returned { status: 0, .. }, Some(live)) => live.references += 1,
            // A destructor that runs after the driver has shut down has done what it could.
            (HandleOp::Release, Outcome::Returned { status: 0 | DEINITIALIZED, .. }, Some(live)) => {
                live.references -= 1;
                if live.references == 0 {
                    self.destroy(key);
                    if call.nested {
                        self.note_destroyed_inside(call);
                    }
                }
            }
            // Calls that are not traced make OpenCL's handles too, so an unknown one of those need not be old.
            (HandleOp::Release, Outcome::Returned { status: 0, .. }, None) if call.row.layer != Layer::OpenCl => {
                let is_counted = call.nested || self.destroyed_inside.remove(&call.thread) == Some(call.handle);
                if !is_counted && !self.live.contains_key(&key) {
                    self.count_earlier(kind, 0);
                }
            }
            (HandleOp::Release, Outcome::Abandoned | Outcome::Unobserved, Some(live)) => {
                mark_uncertain(live, &mut self.sites, &mut self.changed)
            }
            _ => {}
        }
    }

    fn note_destroyed_inside(&mut self, call: &HandleCall) {
        if self.destroyed_inside.len() >= MAX_REMEMBERED {
            self.destroyed_inside.clear();
        }
        self.destroyed_inside.insert(call.thread, call.handle);
    }

    fn create(&mut self, call: &HandleCall, kind: HandleKind, born_ns: u64, current: Current) {
        let ends_capture = call.row.kind == Kind::Graph(GraphOp::EndCapture);
        if kind == HandleKind::Graph && self.captured_into.remove(&call.handle) && ends_capture {
            return;
        }
        // As the documentation of `cuCtxDestroy` lists them. Libraries and graphs belong to no context.
        let in_context = matches!(kind, HandleKind::Stream | HandleKind::Event | HandleKind::Module);
        let owner = (in_context && call.row.layer != Layer::OpenCl).then_some(current);
        let key = (call.row.name, call.stack, owner.and_then(|owner| owner.device));
        let site = *self.by_key.entry(key).or_insert_with(|| {
            let (function, stats, images) = (Function::of(call.row), HandleStats::default(), FxHashMap::default());
            self.sites.push(OpenSite { key, function, kind, stats, images, earlier_destroyed: 0, is_changed: false });
            self.sites.len() - 1
        });
        // The call that destroyed the last handle with this value may not have returned yet.
        self.destroy((kind, call.handle));
        let is_uncertain =
            born_ns <= self.all_uncertain_until_ns.max(*self.uncertain_until_ns.get(&kind).unwrap_or(&0));
        let sites_at_birth = self.sites.len();
        let live = Live { site, born_ns, sites_at_birth, references: 1, owner, image: call.image, is_uncertain };
        let site = touch(site, &mut self.sites, &mut self.changed);
        site.stats.created += 1;
        site.stats.earlier_destroyed = site.earlier_destroyed;
        site.add(&live);
        self.live.insert((kind, call.handle), live);
    }

    fn destroy(&mut self, key @ (kind, _): (HandleKind, u64)) {
        let Some(handle) = self.live.remove(&key) else { return };
        let site = touch(handle.site, &mut self.sites, &mut self.changed);
        site.stats.destroyed += 1;
        site.remove(&handle);
        self.count_earlier(kind, handle.sites_at_birth);
    }

    /// Counts a destroyed handle for each site from `first_site` on, since one of their handles may replace it.
    fn count_earlier(&mut self, kind: HandleKind, first_site: usize) {
        let younger = self.sites[first_site..].iter_mut().take(MAX_REMEMBERED);
        younger.filter(|site| site.kind == kind).for_each(|site| site.earlier_destroyed += 1);
    }

    /// Ends the handles that go with a context or a program. `survival` is given a handle's context, if it has one.
    pub fn release(&mut self, by: &str, survival: impl Fn(Option<Current>) -> Survival) {
        let mut before = FxHashMap::<usize, HandleStats>::default();
        self.live.retain(|_, live| {
            let survival = survival(live.owner);
            match survival {
                Survival::Stays => {}
                Survival::Unsure => mark_uncertain(live, &mut self.sites, &mut self.changed),
                Survival::Goes => {
                    let site = touch(live.site, &mut self.sites, &mut self.changed);
                    before.entry(live.site).or_insert_with(|| site.stats.carried_over());
                    site.remove(live);
                }
            }
            !matches!(survival, Survival::Goes)
        });
        for (site, before) in before {
            let stats = &mut self.sites[site].stats;
            stats.released.absorb(&Some(ReleasedHandles {
                by: by.into(),
                count: before.live.last - stats.live.last,
                images: before.images.last - stats.images.last,
                // Those that stay may have come into doubt meanwhile.
                uncertain: before.uncertain.saturating_sub(stats.uncertain),
            }));
        }
    }

    /// Notes that calls of a function, or of any, were lost or never returned, the last of them at `until_ns`.
    pub fn lose(&mut self, row: Option<&Row>, until_ns: u64) {
        let kind = match row.map(|row| (row.kind, row.handle)) {
            Some((_, Some(HandleUse { kind, op: HandleOp::Release | HandleOp::CaptureInto, .. }))) => Some(kind),
            None | Some((Kind::Reset | Kind::DestroyContext, _)) => None,
            Some(_) => return,
        };
        let known_ns =
            kind.map_or(&mut self.all_uncertain_until_ns, |kind| self.uncertain_until_ns.entry(kind).or_default());
        *known_ns = until_ns.max(*known_ns);
        for ((of, _), live) in &mut self.live {
            if kind.is_none_or(|kind| kind == *of) && live.born_ns <= until_ns {
                mark_uncertain(live, &mut self.sites, &mut self.changed);
            }
        }
    }

    /// Notes the process's exit. The handles that it left stay in the ledger, as never destroyed.
    pub fn exit(&mut self) {
        for site in 0..self.sites.len() {
            touch(site, &mut self.sites, &mut self.changed).stats.has_exited = true;
        }
    }

    /// Writes out the sites that changed in the interval.
    pub fn close(&mut self, process: ProcessId, interval: &mut Interval) {
        for site in self.changed.drain(..) {
            let OpenSite { key: (_, stack, device), function, kind, stats, is_changed, .. } = &mut self.sites[site];
            let (caller, next) = (Caller { process, function: function.clone(), stack: *stack }, stats.carried_over());
            interval.handles.insert(HandleSite { caller, kind: *kind, device: *device }, mem::replace(stats, next));
            *is_changed = false;
        }
    }
}

fn touch<'a>(site: usize, sites: &'a mut [OpenSite], changed: &mut Vec<usize>) -> &'a mut OpenSite {
    if !mem::replace(&mut sites[site].is_changed, true) {
        changed.push(site);
    }
    &mut sites[site]
}

/// Notes that the handle's destruction may have been missed.
fn mark_uncertain(handle: &mut Live, sites: &mut [OpenSite], changed: &mut Vec<usize>) {
    if !mem::replace(&mut handle.is_uncertain, true) {
        touch(handle.site, sites, changed).stats.uncertain += 1;
    }
}
