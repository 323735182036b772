//! The ranks of a job side by side, and the one that stands out.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    model::{Merge, Recording},
    probes::api::{Layer, Space},
    report::number_text,
    target::{Pid, ProcessId},
    text,
};

/// A rank stands out if it is this many times above or below the median of the others, and the difference matters.
const FACTOR: f64 = 1.5;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Ranks {
    /// This is empty unless there are two or more ranks.
    pub rows: Vec<Rank>,
    /// The ranks that stand out, at most one for each measure.
    pub standouts: Vec<Standout>,
}

/// A rank's process together with its children. Where no process has a rank, each is a row.
#[derive(Clone, Debug, Serialize)]
pub struct Rank {
    pub rank: Option<u32>,
    pub pid: Pid,
    pub hostname: Option<String>,
    pub calls: u64,
    /// This and the next two are unknown without return probes.
    pub errors: Option<u64>,
    /// Host time in CUDA calls.
    pub call_ns: Option<u64>,
    /// The live bytes in every space but the host's heap and mappings.
    pub outstanding_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Standout {
    pub rank: Option<u32>,
    pub pid: Pid,
    /// A field of [`Rank`].
    pub measure: &'static str,
    pub value: u64,
    /// The median of the other ranks.
    pub median: u64,
    pub message: String,
}

struct Measure {
    field: &'static str,
    words: &'static str,
    of: fn(&Rank) -> Option<u64>,
    show: fn(u64) -> String,
    least_difference: u64,
}

const MEASURES: [Measure; 4] = [
    Measure {
        field: "outstanding_bytes",
        words: "outstanding",
        of: |rank| rank.outstanding_bytes,
        show: text::bytes,
        least_difference: 1 << 20,
    },
    Measure { field: "errors", words: "failed calls", of: |rank| rank.errors, show: text::count, least_difference: 1 },
    Measure {
        field: "call_ns",
        words: "in CUDA calls",
        of: |rank| rank.call_ns,
        show: text::duration,
        least_difference: 250_000_000,
    },
    Measure { field: "calls", words: "calls", of: |rank| Some(rank.calls), show: text::count, least_difference: 100 },
];

impl Ranks {
    pub(crate) fn new(recording: &Recording) -> Self {
        let mut totals = BTreeMap::<ProcessId, [u64; 4]>::new();
        let calls = recording.total.calls.iter().filter(|((_, function), _)| function.layer != Layer::Host);
        for ((process, _), stats) in calls {
            let [calls, errors, call_ns, _] = totals.entry(*process).or_default();
            calls.absorb(&stats.count);
            errors.absorb(&stats.errors);
            call_ns.absorb(&stats.total_ns);
        }
        let is_counted = |space: Space| !space.is_host() && space != Space::Tensor;
        for (ledger, held) in recording.tables.ledgers.iter().filter(|(ledger, _)| is_counted(ledger.space)) {
            totals.entry(ledger.process).or_default()[3].absorb(&held.live().bytes);
        }
        // A launcher makes no call, and is no rank, even if it has been given the variables of one.
        let workers = recording.meta.processes.iter().filter(|(_, process)| !process.libraries.is_empty());
        let has_ranks = workers.clone().any(|(_, process)| process.rank.is_some());
        let mut rows = BTreeMap::new();
        for (id, process) in workers.filter(|(_, process)| process.rank.is_some() == has_ranks) {
            let row = rows.entry((process.rank, (!has_ranks).then_some(*id))).or_insert_with(|| Rank {
                rank: process.rank,
                pid: process.pid,
                hostname: process.hostname.clone(),
                calls: 0,
                errors: Some(0),
                call_ns: Some(0),
                outstanding_bytes: Some(0),
            });
            let [calls, rest @ ..] = totals.get(id).copied().unwrap_or_default();
            row.calls.absorb(&calls);
            for (sum, part) in [&mut row.errors, &mut row.call_ns, &mut row.outstanding_bytes].into_iter().zip(rest) {
                *sum = sum.filter(|_| !process.entry_only).map(|sum| sum.saturating_add(part));
            }
        }
        if rows.len() < 2 {
            return Self::default();
        }
        let rows: Vec<_> = rows.into_values().collect();
        // Processes without ranks need not be doing the same work.
        let standouts = MEASURES.iter().filter(|_| has_ranks).filter_map(|measure| standout(&rows, measure)).collect();
        Self { rows, standouts }
    }
}

fn standout(rows: &[Rank], measure: &Measure) -> Option<Standout> {
    let mut known: Vec<_> = rows.iter().filter_map(|row| Some(((measure.of)(row)?, row))).collect();
    known.sort_by_key(|(value, _)| *value);
    let ((highest, below), (lowest, above)) = (known.split_last()?, known.split_first()?);
    let median =
        |others: &[(u64, &Rank)]| Some(others.get(others.len() / 2)?.0.midpoint(others[(others.len() - 1) / 2].0));
    // Of two ranks, only the higher is named.
    let low = median(above).filter(|_| above.len() > 1).map(|median| (lowest, median));
    let candidates = low.into_iter().chain(median(below).map(|median| (highest, median)));
    let ((value, row), median) = candidates.max_by_key(|((value, _), median)| value.abs_diff(*median))?;
    let (less, more) = (median.min(*value), median.max(*value));
    (more - less >= measure.least_difference && more as f64 >= FACTOR * less as f64).then(|| Standout {
        rank: row.rank,
        pid: row.pid,
        measure: measure.field,
        value: *value,
        median,
        message: format!(
            "Rank {} (pid {}) stands out: {} {}, against a median of {} in the others.",
            number_text(row.rank),
            row.pid,
            (measure.show)(*value),
            measure.words,
            (measure.show)(median)
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn who_stands_out(calls: &[u64]) -> Option<(u32, u64)> {
        let row = |(rank, calls): (u32, &u64)| Rank {
            rank: Some(rank),
            pid: Pid(rank),
            hostname: None,
            calls: *calls,
            errors: None,
            call_ns: None,
            outstanding_bytes: None,
        };
        let found = standout(&(0..).zip(calls).map(row).collect::<Vec<_>>(), &MEASURES[3])?;
        Some((found.rank?, found.median))
    }

    #[test]
    fn a_rank_stands_out_above_or_below_the_others() {
        assert_eq!(who_stands_out(&[1000, 1010, 4000, 990]), Some((2, 1000)));
        assert_eq!(who_stands_out(&[1000, 10, 1010, 990]), Some((1, 1000)));
        assert_eq!(who_stands_out(&[1000, 3000]), Some((1, 1000)));
        assert_eq!(who_stands_out(&[1000, 1200, 4000]), Some((2, 1100)));
    }

    #[test]
    fn small_differences_single_nobody_out() {
        assert_eq!(who_stands_out(&[1000, 1400, 1100]), None);
        assert_eq!(who_stands_out(&[1, 50, 2]), None);
    }
}
