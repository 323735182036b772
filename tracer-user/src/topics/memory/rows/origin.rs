//! Where blocks were allocated, and how the sites that share a place are joined.

use std::{cmp::Reverse, hash::Hash, sync::Arc};

use serde::Serialize;

use crate::{
    model::{Amount, LedgerKey, Recording, Site, SiteId, merge_fields},
    probes::api::Space,
    report::{Place, Stack, StackCache, joined, pid, place_text},
    symbols::Cut,
    target::Pid,
};

/// Where and by whom a site's blocks were allocated.
#[derive(Clone, Debug, Serialize)]
pub struct Origin {
    #[serde(skip)]
    pub(crate) ledger: LedgerKey,
    pub place: Option<Arc<Place>>,
    pub pid: Option<Pid>,
    pub space: Space,
    pub device: Option<u32>,
    pub allocator: Arc<str>,
    pub owner: Option<Arc<str>>,
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
}

impl Origin {
    pub(crate) fn new(recording: &Recording, site: &Site, stacks: &mut StackCache) -> Self {
        let stack = stacks.of(recording, site.stack);
        Self {
            ledger: site.ledger,
            place: stack.as_ref().and_then(|stack| stack.place.clone()),
            pid: pid(recording, site.ledger.process),
            space: site.ledger.space,
            device: site.ledger.device,
            allocator: site.allocator.clone(),
            owner: stack.as_ref().and_then(|stack| stack.owner_name()),
            stack_end: stack.as_ref().and_then(|stack| stack.cut),
            stack,
        }
    }

    pub(crate) fn of_site(recording: &Recording, site: SiteId, stacks: &mut StackCache) -> Option<Self> {
        Some(Self::new(recording, recording.tables.sites.get(&site)?, stacks))
    }

    pub fn place_text(&self) -> String {
        place_text(&self.allocator, self.stack.as_deref())
    }

    /// Returns what the sites of one place have in common, or `None` if such sites are not joined.
    pub(crate) fn place_key(&self) -> Option<impl Eq + Hash + use<>> {
        is_joined(self.space, self.stack.as_deref()).then(|| (self.ledger, self.place.clone()))
    }

    /// Returns what the sites whose stacks differ only in addresses have in common.
    pub(crate) fn lines_key(&self) -> Option<impl Eq + Hash + use<>> {
        Some((self.ledger, self.allocator.clone(), self.stack.as_ref()?.lines_hash))
    }

    /// Says whether the row of a place, whose origin this is, includes that of one stack.
    pub(crate) fn includes(&self, stack: &Self) -> bool {
        (self.ledger, &self.place) == (stack.ledger, &stack.place)
    }
}

/// Says whether the sites of one place make one row. Native places are not joined outside PyTorch's allocator, as one
/// is often a wrapper that a whole program shares.
pub(crate) fn is_joined(space: Space, stack: Option<&Stack>) -> bool {
    space == Space::Tensor || stack.is_some_and(Stack::is_named_by_line_or_node)
}

#[derive(Clone, Debug, Serialize)]
pub struct Holder {
    pub bytes: u64,
    pub blocks: u64,
    #[serde(flatten)]
    pub origin: Origin,
}

impl Holder {
    pub(crate) fn new(recording: &Recording, stacks: &mut StackCache, (site, held): (SiteId, Amount)) -> Option<Self> {
        Some(Self { bytes: held.bytes, blocks: held.blocks, origin: Origin::of_site(recording, site, stacks)? })
    }
}

/// Joins the sites that have one place. They must come largest first.
pub(crate) fn join_holders(sites: impl IntoIterator<Item = Holder>) -> Vec<Holder> {
    let add = |sum: &mut Holder, site: Holder| {
        merge_fields!(sum, site: bytes, blocks; ..);
    };
    let mut places = joined(sites, |site| site.origin.place_key(), add);
    places.sort_by_key(|place| Reverse(place.bytes));
    places
}
