//! Totals the samples of `--profile`, and joins those that find the same into stretches.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::saved::{MAX_STRETCHES, Profile, SampleKey, Samples, Stretch};
use crate::model::Merge;

#[derive(Default)]
pub struct OpenProfile {
    profile: Profile,
    /// Where each thread's latest stretch is in the timeline.
    latest: FxHashMap<u32, usize>,
}

impl OpenProfile {
    /// `time` counts from the start of the run.
    pub fn add(&mut self, key: SampleKey, time: Range<u64>) {
        let (Profile { totals, timeline }, ns) = (&mut self.profile, time.end.saturating_sub(time.start));
        totals.entry(key).or_default().absorb(&Samples { count: 1, total_ns: ns });
        let Some(thread) = key.thread else { return };
        let latest = self.latest.get(&thread).and_then(|at| timeline.get_mut(*at));
        if let Some(stretch) = latest.filter(|it| it.key == key && it.start_ns + it.duration_ns == time.start) {
            stretch.duration_ns += ns;
        } else if timeline.len() < MAX_STRETCHES {
            self.latest.insert(thread, timeline.len());
            timeline.push(Stretch { key, start_ns: time.start, duration_ns: ns });
        }
    }

    pub fn close(&mut self) -> Profile {
        std::mem::take(self).profile
    }
}
