//! Decides what can be compared between runs that had different probes. A function without a probe would otherwise
//! seem not to have been called.

use crate::{
    probes::{
        Layers,
        api::{self, Kind, Layer, Row},
    },
    report::{Frame, Run, Stack, run::NO_LAUNCHES},
};

/// Why a function is not compared.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mismatch {
    Launches,
    Layers,
    Heap,
    HostCopies,
}

impl Mismatch {
    pub fn of(name: &str, layer: Layer, [one, other]: [&Run; 2]) -> Option<Self> {
        let row = api::row_for_symbol(name.as_bytes());
        let has_runtime = |run: &Run| run.layers.is_some_and(|layers| layers.includes(Layer::Runtime));
        match layer {
            _ if (one.no_launches || other.no_launches) && row.is_some_and(Row::serves_launches) => {
                Some(Self::Launches)
            }
            Layer::Runtime => (!has_runtime(one) || !has_runtime(other)).then_some(Self::Layers),
            // The driver calls that the runtime makes are counted only where the runtime has no probes.
            Layer::Driver => (!have_same_layers([one, other])).then_some(Self::Layers),
            Layer::Host if row.is_some_and(|row| row.kind == Kind::HostCopy) => {
                (one.host_copies_min != other.host_copies_min).then_some(Self::HostCopies)
            }
            Layer::Host => (one.host != other.host).then_some(Self::Heap),
            _ => None,
        }
    }

    pub fn note(self) -> String {
        let cause = match self {
            Self::Launches => "A run had --no-launches",
            Self::Layers => "The runs differ in --layers",
            Self::Heap => "The runs differ in --host",
            Self::HostCopies => "The runs differ in --host-copies",
        };
        format!("{cause}, so the functions that were not counted alike in both are left out.")
    }
}

pub(super) fn have_same_layers([one, other]: [&Run; 2]) -> bool {
    one.layers.is_some() && one.layers == other.layers
}

/// Returns the notes that say what a side leaves out on purpose.
pub(super) fn omissions(run: &Run) -> Vec<String> {
    let flags = [run.layers.and_then(Layers::caveat), run.no_launches.then_some(NO_LAUNCHES)];
    run.filters.iter().cloned().chain(flags.into_iter().flatten().map(String::from)).collect()
}

/// Returns what a site is matched by, given the function that it called. With probes on the runtime a line calls
/// `cudaMalloc`, and without them it calls `cuMemAlloc` through that, so across layers only the frames outside CUDA
/// count.
pub(super) fn site_key<'a>(
    function: &'a str,
    stack: Option<&'a Stack>,
    across_layers: bool,
) -> (Option<&'a str>, Vec<&'a str>) {
    let frames = stack.map_or(&[][..], |stack| &stack.frames);
    let is_cuda = |frame: &Frame| frame.owner.as_ref().is_some_and(|owner| owner.is_cuda);
    let inside = across_layers.then(|| frames.iter().rposition(|frame| is_cuda(frame))).flatten();
    let names = frames[inside.map_or(0, |last| last + 1)..].iter().map(|frame| super::name(frame));
    ((!across_layers).then_some(function), names.collect())
}

/// Says whether a run had a probe on the way to `function` from this stack.
pub(super) fn would_see(run: &Run, function: &str, stack: Option<&Stack>) -> bool {
    let is_drivers = || api::row_named(function).is_some_and(|row| row.layer == Layer::Driver);
    let mut owners = stack.iter().flat_map(|stack| &stack.frames).filter_map(|frame| frame.owner.as_ref());
    run.layers != Some(Layers::Runtime) || !is_drivers() || owners.any(|owner| owner.is_cuda_runtime())
}
