//! Counts calls anew from the single calls, since intervals do not hold them by thread or region.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    model::{CallStats, Merge, Recording, TimeSpent},
    probes::api,
    topics::calls::saved::latency::bucket_of,
};

impl Recording {
    pub(super) fn recount_calls(&mut self) {
        let mut intervals: Vec<_> = self.intervals.drain(..).map(Arc::unwrap_or_clone).collect();
        let mut buckets = BTreeMap::<_, BTreeMap<u64, u64>>::new();
        // A call that the whole run does not count is one that gputrace probes for its own sake.
        let (counted, by_stack) = (&self.total.calls, &self.total.call_stacks);
        for interval in &mut intervals {
            (interval.calls, interval.call_stacks) = Default::default();
        }
        for call in self.calls.iter().filter(|call| !call.nested) {
            let Some(key) = self.tables.functions.get(&call.function).map(|name| (call.process, name.clone())) else {
                continue;
            };
            let at = intervals.partition_point(|it| it.end_ns < call.end_ns()).min(intervals.len().saturating_sub(1));
            let (Some(whole), Some(interval)) = (counted.get(&key), intervals.get_mut(at)) else { continue };
            let (ns, status) = call.returned.unzip();
            let answer = status.filter(|status| api::is_answer(key.1.layer, *status));
            let failure = status.filter(|status| *status != 0 && answer.is_none());
            interval.calls.entry(key.clone()).or_default().absorb(&CallStats {
                count: 1,
                returned: ns.is_some().into(),
                errors: failure.is_some().into(),
                error_codes: failure.map(|status| (status, 1)).into_iter().collect(),
                answers: answer.map(|status| (status, 1)).into_iter().collect(),
                bytes: whole.bytes.map(|_| call.bytes.unwrap_or(0)),
                failed_bytes: failure.and(call.bytes).unwrap_or(0),
                unsized_calls: (whole.bytes.is_some() && call.bytes.is_none()).into(),
                total_ns: ns.unwrap_or(0),
                probe_ns: ns.unwrap_or(0).min(whole.probe_ns / whole.returned.max(1)),
                range_ns: ns.map(|ns| (ns, ns)),
                ..CallStats::default()
            });
            let stack_key = call.stack.map(|stack| (key.0, key.1.clone(), stack));
            if let Some(key) = stack_key.filter(|key| by_stack.contains_key(key)) {
                interval.call_stacks.entry(key).or_default().absorb(&TimeSpent { count: 1, total_ns: ns });
            }
            if let Some(ns) = ns {
                *buckets.entry((at, key)).or_default().entry(bucket_of(ns)).or_default() += 1;
            }
        }
        for ((at, key), counts) in buckets {
            intervals[at].calls.entry(key).or_default().latency = counts.into_iter().collect();
        }
        self.set_intervals(intervals.into_iter().map(Arc::new).collect());
    }
}
