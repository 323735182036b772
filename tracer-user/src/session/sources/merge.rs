//! Holds the samplers' events in time order until the ring buffer has been folded up to their time.
//!
//! After a stall, batches of old records are still queued while the samplers have moved on. Folded as they arrive, all
//! samples of that stretch would land in its first interval, and the others would have none.

use std::collections::VecDeque;

use crate::{
    model::Fold,
    samplers::{GpuEvent, ProcEvent},
};

pub enum Sample {
    Gpu(GpuEvent),
    Proc(ProcEvent),
}

/// The samples that wait, each with its time, oldest first.
#[derive(Default)]
pub struct Merge(VecDeque<(u64, Sample)>);

impl Merge {
    /// Adds a sample behind those of the same time or earlier.
    pub fn push(&mut self, at_ns: u64, sample: Sample) {
        self.0.insert(self.0.partition_point(|(other_ns, _)| *other_ns <= at_ns), (at_ns, sample));
    }

    /// Folds the samples of `until_ns` and earlier. One that arrives after its time is folded by the next call.
    pub fn release(&mut self, until_ns: u64, fold: &mut Fold) {
        while let Some((_, sample)) = self.0.pop_front_if(|(at_ns, _)| *at_ns <= until_ns) {
            match sample {
                Sample::Gpu(event) => fold.gpu(event),
                Sample::Proc(event) => fold.proc(event),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        model::Run,
        samplers::{GpuSample, Metric},
    };

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Interval `n` ends at time `10 * n`. Each sample has a time, and arrives just before the end of some interval.
        #[test]
        fn a_sample_lands_in_the_interval_of_its_time_or_else_of_its_arrival(
            samples in prop::collection::vec((1..=80u64, 1..=8u64), 0..40)
        ) {
            let (mut merge, mut fold) = (Merge::default(), Fold::new(Run::default(), 0));
            for interval in 1..=8 {
                for (gpu, &(time_ns, _)) in (0..).zip(&samples).filter(|(_, (_, arrival))| *arrival == interval) {
                    let sample = GpuSample { time_ns, gpu, values: vec![(Metric::PowerWatts, 1.0)], processes: None };
                    merge.push(time_ns, Sample::Gpu(GpuEvent::Sample(sample)));
                }
                prop_assert!(merge.0.iter().is_sorted_by_key(|(at_ns, _)| at_ns));
                merge.release(10 * interval, &mut fold);
                let landed: Vec<_> = fold.tick(10 * interval).intervals[0].gpus.keys().map(|(gpu, _)| *gpu).collect();
                let due = (0..).zip(&samples).filter(|(_, (ns, arrival))| ns.div_ceil(10).max(*arrival) == interval);
                prop_assert_eq!(landed, due.map(|(gpu, _)| gpu).collect::<Vec<u32>>());
            }
        }
    }
}
