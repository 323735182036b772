//! Keeps resolved stacks from one report of a run to the next, so that a live view works out only what is new.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    model::{Churn, Recording, Site, SiteId, Tables},
    report::{Class, Frame, Stack, Suppressions},
    symbols::{self, Location, LocationId, StackId},
};

/// Stacks with their frames resolved. Each keeps what it was made from, because a later delta can replace any entry of
/// the tables.
#[derive(Debug, Default)]
pub struct StackCache {
    locations: FxHashMap<LocationId, (Option<Location>, Vec<Arc<Frame>>)>,
    stacks: FxHashMap<StackId, (Option<symbols::Stack>, Arc<Stack>)>,
    /// Whether the tables no longer change, so that it need keep no copy of what a stack was made from.
    is_final: bool,
    /// Whether its report is only for a summary, so the rows of single sites need not be kept for scripts.
    pub(crate) is_for_summary: bool,
    /// Whether it keeps [abridged](Stack::abridged) stacks.
    abridges: bool,
    pub(crate) suppressions: Suppressions,
    matches: FxHashMap<Allocation, Arc<[usize]>>,
    churn: FxHashMap<SiteId, Arc<Churn>>,
}

/// A stack, and the allocator that it called.
type Allocation = (Option<StackId>, Arc<str>);

impl StackCache {
    pub fn new(suppressions: Suppressions) -> Self {
        Self { suppressions, ..Self::default() }
    }

    pub(crate) fn for_one_report(suppressions: Suppressions) -> Self {
        Self { is_final: true, ..Self::new(suppressions) }
    }

    /// Makes a cache that drops the frames that a summary does not need, since with very many stacks those take more
    /// memory than all else. If there are suppressions it keeps them all, as a rule can match any frame.
    pub(crate) fn for_summary(suppressions: Suppressions) -> Self {
        Self { is_for_summary: true, abridges: !suppressions.has_rules(), ..Self::for_one_report(suppressions) }
    }

    /// Returns the first of the user's suppressions that covers what `function` made when called from `stack`.
    /// [`Self::get`] must have been called for that stack.
    pub(crate) fn suppression(&mut self, stack: Option<StackId>, function: &Arc<str>, class: Class) -> Option<usize> {
        if !self.suppressions.has_rules() {
            return None;
        }
        let stack = stack.and_then(|id| Some((id, &*self.stacks.get(&id)?.1)));
        let known = self.matches.entry((stack.map(|(id, _)| id), function.clone()));
        let matching = known.or_insert_with(|| self.suppressions.matching(function, stack.map(|(_, it)| it)));
        self.suppressions.first_covering(matching, class)
    }

    /// Returns a site's histograms. They are copied only if they have changed since the last report.
    pub(crate) fn churn(&mut self, id: SiteId, site: &Site) -> Arc<Churn> {
        let known = self.churn.entry(id).or_default();
        if **known != site.churn {
            *known = Arc::new(site.churn.clone());
        }
        known.clone()
    }

    pub(crate) fn update(&mut self, tables: &Tables) {
        let before = self.locations.len();
        self.locations.retain(|id, (source, _)| source.as_ref() == tables.locations.get(id));
        if self.locations.len() != before {
            self.stacks.clear();
            self.matches.clear();
        }
    }

    /// Returns the stack with this id, if the row has one and the recording knows it.
    pub(crate) fn of(&mut self, recording: &Recording, id: Option<StackId>) -> Option<Arc<Stack>> {
        self.get(&recording.tables, id?)
    }

    pub fn get(&mut self, tables: &Tables, id: StackId) -> Option<Arc<Stack>> {
        let source = tables.stacks.get(&id)?;
        if let Some((_, stack)) =
            self.stacks.get(&id).filter(|(cached, _)| cached.as_ref().is_none_or(|it| it == source))
        {
            return Some(stack.clone());
        }
        let mut frames = Vec::with_capacity(source.locations.len());
        for id in &source.locations {
            let (_, expanded) = self.locations.entry(*id).or_insert_with(|| {
                let location = tables.locations.get(id);
                (location.cloned(), expand(location))
            });
            frames.extend_from_slice(expanded);
        }
        let stack = Stack::new(frames, source.cut);
        let stack = Arc::new(if self.abridges { stack.abridged() } else { stack });
        if self.stacks.insert(id, ((!self.is_final).then(|| source.clone()), stack.clone())).is_some() {
            self.matches.clear();
        }
        Some(stack)
    }
}

fn expand(location: Option<&Location>) -> Vec<Arc<Frame>> {
    let Some(location) = location else {
        return vec![Arc::default()];
    };
    let nameless = [symbols::Frame::default()];
    let frames = if location.frames.is_empty() { &nameless[..] } else { &location.frames };
    frames.iter().enumerate().map(|(at, frame)| Arc::new(Frame::new(location, frame, at + 1 < frames.len()))).collect()
}
