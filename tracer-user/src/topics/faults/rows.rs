//! Page faults by line and by what they touched, and the counts of each thread.

use std::{cmp::Reverse, sync::Arc};

use serde::Serialize;

use super::saved::Access;
use crate::{
    model::{Recording, merge::widest, merge_fields},
    probes::api::Space,
    report::{Place, Stack, StackCache, joined, pid, place_text},
    symbols::Cut,
    target::Pid,
};

#[derive(Clone, Debug, Serialize)]
pub struct PageFaults {
    /// The row with the most faults comes first, here and in `threads`.
    pub sites: Vec<FaultSite>,
    pub threads: Vec<ThreadCounts>,
}

#[derive(Clone, Debug, Serialize)]
pub struct FaultSite {
    pub pid: Option<Pid>,
    pub access: Access,
    /// `first_touch`, `copy_on_write`, or `protection` for any other fault on a page that was there.
    pub kind: &'static str,
    /// An estimate, from `samples`.
    pub count: u64,
    pub samples: u64,
    /// The lowest and the highest address that was sampled.
    pub addresses: Option<(u64, u64)>,
    /// The address of the innermost frame of `stack`, which is the one with the most faults.
    pub instruction: u64,
    pub mapping: Option<Arc<str>>,
    pub block: Option<Block>,
    pub place: Option<Arc<Place>>,
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
}

/// The allocation of a traced block.
#[derive(Clone, Debug, Serialize)]
pub struct Block {
    pub space: Space,
    pub allocator: Arc<str>,
    pub place: Option<Arc<Place>>,
    pub stack: Option<Arc<Stack>>,
}

impl FaultSite {
    pub fn touched_text(&self) -> Option<String> {
        let block =
            |it: &Block| format!("{} memory from {}", it.space.name(), place_text(&it.allocator, it.stack.as_deref()));
        self.block.as_ref().map(block).or_else(|| self.mapping.as_deref().map(String::from))
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct ThreadCounts {
    pub pid: Option<Pid>,
    pub tid: Option<u32>,
    pub faults: u64,
    pub instructions: Option<u64>,
    pub cycles: Option<u64>,
}

/// Returns `None` if nothing was sampled.
pub fn page_faults(recording: &Recording, stacks: &mut StackCache) -> Option<PageFaults> {
    let saved = Some(&recording.total.faults).filter(|faults| !faults.threads.is_empty())?;
    let sites = saved.totals.iter().map(|(key, totals)| {
        let block = key.block.and_then(|id| recording.tables.sites.get(&id)).map(|site| {
            let stack = stacks.of(recording, site.stack);
            let place = stack.as_ref().and_then(|it| it.place.clone());
            Block { space: site.ledger.space, allocator: site.allocator.clone(), place, stack }
        });
        let stack = stacks.of(recording, key.stack);
        FaultSite {
            pid: pid(recording, key.process),
            access: key.access,
            kind: match (key.was_present, key.access) {
                (false, _) => "first_touch",
                (true, Access::Write) => "copy_on_write",
                (true, _) => "protection",
            },
            count: totals.faults,
            samples: totals.samples,
            addresses: totals.addresses,
            instruction: totals.instruction,
            mapping: key.mapping.clone(),
            block,
            place: stack.as_ref().and_then(|it| it.place.clone()),
            stack_end: stack.as_ref().and_then(|it| it.cut),
            stack,
        }
    });
    let mut sites: Vec<_> = sites.collect();
    sites.sort_by_key(|site| Reverse(site.count));
    let key = |it: &FaultSite| Some((it.pid, it.access, it.kind, it.place.clone(), it.touched_text()));
    let mut sites = joined(sites, key, |sum, site| {
        merge_fields!(sum, site: count, samples; ..);
        widest(&mut sum.addresses, &site.addresses);
    });
    sites.sort_by_key(|site| Reverse(site.count));
    let threads = saved.threads.iter().map(|(key, counts)| ThreadCounts {
        pid: pid(recording, key.process),
        tid: key.thread,
        faults: counts.faults,
        instructions: counts.instructions,
        cycles: counts.cycles,
    });
    let mut threads: Vec<_> = threads.collect();
    threads.sort_by_key(|thread| Reverse((thread.faults, thread.cycles)));
    Some(PageFaults { sites, threads })
}
