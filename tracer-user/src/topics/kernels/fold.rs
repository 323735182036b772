//! Counts the kernel launches of the current interval, including those that graphs replay.

pub mod graphs;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use self::graphs::Contents;
use crate::{
    collect::event::KernelId,
    model::{Interval, KernelFacts, LaunchKey, Launches, Merge, Quality},
    target::ProcessId,
};

/// The most combinations of kernel, shape and stream that are kept. A job with dynamic shapes can launch any number.
const MAX_SHAPES: usize = 100_000;

/// A process, a stream, and the address of the contents that were replayed there.
type ReplayKey = (ProcessId, Option<u64>, usize);

#[derive(Default)]
pub struct OpenLaunches {
    launches: FxHashMap<LaunchKey, Launches>,
    shapes: FxHashSet<LaunchKey>,
    /// Replays become launches of kernels only when the interval ends, since a graph can have thousands of kernels.
    pub replays: FxHashMap<ReplayKey, (Arc<Contents>, u64)>,
    /// The size of `replays` after the latest sweep.
    swept: usize,
    pub facts: FxHashMap<KernelId, KernelFacts>,
}

impl OpenLaunches {
    pub fn count(&mut self, mut key: LaunchKey, launch: Launches, quality: &mut Quality) {
        if let Some(launches) = self.launches.get_mut(&key).filter(|_| key.shape.is_some()) {
            return launches.absorb(&launch);
        }
        if self.shapes.len() < MAX_SHAPES {
            self.shapes.insert(key);
        } else if !self.shapes.contains(&key) {
            quality.shapeless_launches.absorb(&(launch.count + launch.failed));
            (key.shape, key.stream) = (None, None);
        }
        self.launches.entry(key).or_default().absorb(&launch);
    }

    /// Counts and frees the contents that no graph has any more. A graph that is patched before each launch leaves
    /// many.
    pub fn sweep(&mut self, quality: &mut Quality) {
        if self.replays.len() > 2 * self.swept + 16 {
            self.multiply_out(quality, |contents| Arc::strong_count(contents) == 1);
        }
    }

    fn multiply_out(&mut self, quality: &mut Quality, is_due: impl Fn(&Arc<Contents>) -> bool) {
        let mut replays = std::mem::take(&mut self.replays);
        for ((process, stream, _), (contents, times)) in replays.extract_if(|_, (contents, _)| is_due(contents)) {
            for (&(kernel, shape), nodes) in &contents.kernels {
                let count = nodes.saturating_mul(times);
                let launch = Launches { count, failed: 0, replayed: count };
                self.count(LaunchKey { process, kernel, shape, stream }, launch, quality);
            }
        }
        (self.swept, self.replays) = (replays.len(), replays);
    }

    pub fn close(&mut self, interval: &mut Interval) {
        self.multiply_out(&mut interval.quality, |_| true);
        interval.launches.extend(self.launches.drain());
    }
}
