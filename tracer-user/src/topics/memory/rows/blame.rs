//! Which line to name for sites that grow.
//!
//! That is usually the place of each. But a kept autograd graph makes every layer of a model grow, and the fault is then
//! in the line that ran the model.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use crate::{
    model::{Amount, LedgerKey, Merge, Recording, SiteId},
    report::{Frame, Place, Stack, StackCache, groups},
};

/// How many distinct operations must grow inside one call of a PyTorch module for that call to be blamed.
const MANY_OPERATIONS: usize = 3;
/// How many distinct places must grow under any other caller.
const MANY_PLACES: usize = 4;

/// A site that grows.
#[derive(Clone)]
pub(crate) struct Suspect {
    pub site: SiteId,
    pub stack: Option<Arc<Stack>>,
    pub held: Amount,
    pub bytes_per_second: f64,
}

/// The sites that one line is blamed for.
pub(crate) struct Culprit {
    /// The largest comes first.
    pub sites: Vec<Suspect>,
    /// The stack of the largest site, from the blamed line outwards if that line only called the one that allocated.
    pub stack: Option<Arc<Stack>>,
    pub is_caller: bool,
}

impl Culprit {
    fn new(mut sites: Vec<Suspect>) -> Self {
        sites.sort_by_key(|site| Reverse(site.held.bytes));
        Self { stack: sites[0].stack.clone(), sites, is_caller: false }
    }

    /// Blames the line `caller` for the sites. It must be in the stack of the largest site.
    fn at(sites: Vec<Suspect>, caller: &Place) -> Self {
        let culprit = Self::new(sites);
        let Some(stack) = culprit.stack.as_deref().filter(|stack| stack.place.as_deref() != Some(caller)) else {
            return Self { is_caller: true, ..culprit };
        };
        let outer = stack.frames.iter().skip_while(|frame| Place::of(frame) != *caller).cloned().collect();
        Self { stack: Some(Arc::new(Stack::new(outer, stack.cut))), is_caller: true, ..culprit }
    }

    pub fn held(&self) -> Amount {
        let mut sum = Amount::default();
        self.sites.iter().for_each(|site| sum.absorb(&site.held));
        sum
    }

    pub fn bytes_per_second(&self) -> f64 {
        self.sites.iter().map(|site| site.bytes_per_second).sum()
    }

    fn place(&self) -> Option<&Place> {
        self.stack.as_ref()?.place.as_deref()
    }

    /// Returns the user's lines that all of its sites pass through, innermost first.
    fn callers(&self) -> impl Iterator<Item = Place> {
        let lines = self.stack.iter().flat_map(|stack| stack.users_lines());
        lines.filter(|line| self.sites.iter().all(|site| site.stack.as_ref().is_some_and(|it| it.passes_through(line))))
    }
}

/// Finds the lines to blame for `sites`, which grow in one ledger at `now_ns`. The largest culprit comes first.
pub(crate) fn culprits(
    recording: &Recording,
    stacks: &mut StackCache,
    (ledger, now_ns): (LedgerKey, u64),
    sites: Vec<Suspect>,
) -> Vec<Culprit> {
    let has_lines = sites.iter().flat_map(|site| &site.stack).any(|stack| stack.users_lines().next().is_some());
    let steady_stacks = if has_lines { steady_stacks(recording, stacks, (ledger, now_ns), &sites) } else { Vec::new() };
    let (mut culprits, mut others) = (Vec::new(), Vec::new());
    let line = |stack: &Stack| model_caller(stack).or_else(|| stack.users_lines().next());
    for sites in groups(sites, |site| line(site.stack.as_deref()?)) {
        let caller = sites.iter().find_map(|site| model_caller(site.stack.as_deref()?));
        match caller.filter(|caller| keeps_the_model(caller, &sites, &steady_stacks)) {
            Some(caller) => culprits.push(Culprit::at(sites, &caller)),
            None => others.extend(sites),
        }
    }
    // Gradients come from many nodes, none of which is at fault, so the whole backward pass is one culprit.
    let key = |site: &Suspect| match site.stack.as_deref().filter(|stack| stack.is_named_by_line_or_node()) {
        Some(stack) if stack.is_backward() => Ok(None),
        Some(stack) => Ok(stack.place.clone()),
        None => Err(site.site),
    };
    culprits.extend(groups(others, |site| Some(key(site))).into_iter().map(Culprit::new));
    culprits.sort_by_cached_key(|culprit| Reverse(culprit.held().bytes));
    let mut culprits = with_neighbours(under_common_caller(culprits, &steady_stacks));
    culprits.sort_by_cached_key(|culprit| Reverse(culprit.held().bytes));
    culprits
}

/// Returns the stacks with lines of the user's that do not grow, and that were still freeing blocks in the later half
/// of the run.
fn steady_stacks(
    recording: &Recording,
    stacks: &mut StackCache,
    (ledger, now_ns): (LedgerKey, u64),
    suspects: &[Suspect],
) -> Vec<Arc<Stack>> {
    let suspects: BTreeSet<_> = suspects.iter().map(|suspect| suspect.site).collect();
    let own = || recording.tables.sites.iter().filter(|(_, site)| site.ledger == ledger);
    let first_ns = own().filter_map(|(_, site)| Some(site.history.until(now_ns)?.birth().0)).min().unwrap_or(0);
    let working = own().filter(|(id, site)| {
        let is_active =
            site.history.until(now_ns).is_some_and(|it| it.part(first_ns.midpoint(now_ns), now_ns).stretches != 0);
        is_active && site.totals.freed.blocks != 0 && !suspects.contains(id)
    });
    let all = working.filter_map(|(_, site)| stacks.get(&recording.tables, site.stack?));
    all.filter(|stack| stack.users_lines().next().is_some()).collect()
}

/// Says whether the call of a model is to blame for the sites under it: they are many operations, or ones that do not
/// grow where another line calls the model.
fn keeps_the_model(caller: &Place, sites: &[Suspect], steady_stacks: &[Arc<Stack>]) -> bool {
    let operations: BTreeSet<_> = sites.iter().flat_map(|site| &site.stack).map(|stack| operation(stack)).collect();
    let is_twin = |stack: &Arc<Stack>| {
        model_caller(stack).is_some_and(|other| other != *caller) && operations.contains(&operation(stack))
    };
    operations.len() >= MANY_OPERATIONS || steady_stacks.iter().any(is_twin)
}

/// Returns the user's line that made the outermost call of a `torch.nn.Module`.
pub(crate) fn model_caller(stack: &Stack) -> Option<Place> {
    let is_module_call =
        |frame: &Arc<Frame>| frame.file.as_ref().is_some_and(|it| it.ends_with("nn/modules/module.py"));
    let outer = &stack.frames[stack.frames.iter().rposition(is_module_call)?..];
    outer.iter().find(|frame| frame.is_users_line()).map(|frame| Place::of(frame))
}

/// Returns the lines from the allocation out to its place.
fn operation(stack: &Stack) -> Vec<Place> {
    stack.frames[..=stack.place_index].iter().filter(|frame| frame.is_python()).map(|frame| Place::of(frame)).collect()
}

/// Joins many culprits under the innermost line that leads to them, as when a model is plain functions. A line that all
/// of the program's work passes through, such as the call of `main`, says nothing.
fn under_common_caller(culprits: Vec<Culprit>, steady_stacks: &[Arc<Stack>]) -> Vec<Culprit> {
    let callers: Vec<Vec<_>> = culprits.iter().map(|culprit| culprit.callers().collect()).collect();
    let leads_to_many = |line: &&Place| callers.iter().filter(|lines| lines.contains(line)).count() >= MANY_PLACES;
    let is_informative = |line: &&Place| steady_stacks.iter().any(|stack| !stack.passes_through(line));
    let Some(caller) = callers.first().and_then(|lines| lines.iter().find(leads_to_many)).filter(is_informative) else {
        return culprits;
    };
    let (under, others): (Vec<_>, Vec<_>) = culprits.into_iter().zip(&callers).partition(|(_, it)| it.contains(caller));
    let sites = under.into_iter().flat_map(|(culprit, _)| culprit.sites).collect();
    [Culprit::at(sites, caller)].into_iter().chain(others.into_iter().map(|(culprit, _)| culprit)).collect()
}

/// An autograd graph also keeps its inputs and its loss, which are allocated a line or two from the call of the model.
/// So smaller culprits in the function of such a caller go with it.
fn with_neighbours(culprits: Vec<Culprit>) -> Vec<Culprit> {
    let mut joined = Vec::<Culprit>::new();
    for culprit in culprits {
        let is_beside = |caller: &&mut Culprit| {
            let places = caller.place().zip(culprit.place()).filter(|_| caller.is_caller && !culprit.is_caller);
            places.is_some_and(|(one, other)| (&one.function, &one.file) == (&other.function, &other.file))
        };
        match joined.iter_mut().find(is_beside) {
            Some(caller) => {
                caller.sites.extend(culprit.sites);
                caller.sites.sort_by_key(|site| Reverse(site.held.bytes));
            }
            None => joined.push(culprit),
        }
    }
    joined
}

/// Memory that has grown to less than this is no finding.
pub(crate) const LEAST_GROWTH_BYTES: u64 = 1 << 20;
