//! What a capture keeps of NCCL's calls on one communicator of one process.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::model::{edit::time, plain, saved};

/// How many arrivals are kept from all over the run, and how many from its end.
const SAMPLED: usize = 128;
const LATEST: usize = 16;

/// What tells a communicator across processes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub hash: u64,
    pub rank: u32,
    pub size: u32,
    /// How far the machine's clock may be from the true time, if it is synchronised.
    pub clock_error_ns: Option<u64>,
}

/// What every rank must give a collective alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Arguments {
    pub function: Arc<str>,
    pub count: u64,
    pub datatype: Option<u32>,
    pub reduction: Option<u32>,
    pub root: Option<u32>,
}
plain!(Identity, Arguments);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    pub at_ns: u64,
    pub arguments: Arguments,
}
saved! { Arrival { at_ns as time, arguments } weight = 10; }

/// The calls of one function that did not fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub count: u64,
    /// The counts of elements, times their sizes.
    pub bytes: u64,
    /// The calls whose type of element is unknown, so that `bytes` lacks them.
    pub unsized_calls: u64,
    pub total_ns: Option<u64>,
}
saved! { Usage: Merge { count, bytes, unsized_calls, total_ns } weight = 5; }

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Collectives {
    pub identity: Option<Identity>,
    pub functions: BTreeMap<Arc<str>, Usage>,
    /// Some of the collectives, by their number since the communicator was made.
    pub arrivals: BTreeMap<u64, Arrival>,
}
saved! { Collectives: Merge { identity merged_by known, functions, arrivals merged_by sample } }

fn known(identity: &mut Option<Identity>, later: &Option<Identity>) {
    *identity = later.or(*identity);
}

fn sample(arrivals: &mut BTreeMap<u64, Arrival>, later: &BTreeMap<u64, Arrival>) {
    arrivals.extend(later.iter().map(|(number, arrival)| (*number, arrival.clone())));
    thin(arrivals);
}

/// Keeps the latest arrivals, and those whose numbers have the least hashes. So every rank keeps the same ones,
/// whichever tracer saw it.
pub fn thin(arrivals: &mut BTreeMap<u64, Arrival>) {
    let hash = |number: &u64| gputrace_ebpf::unwind::mix(0x9e37_79b9_7f4a_7c15, *number);
    let mut hashes: Vec<_> = arrivals.keys().map(hash).collect();
    let Some(latest) = arrivals.keys().nth_back(LATEST - 1).copied().filter(|_| hashes.len() > SAMPLED) else { return };
    let limit = *hashes.select_nth_unstable(SAMPLED).1;
    arrivals.retain(|number, _| *number >= latest || hash(number) < limit);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded() })]

        #[test]
        fn ranks_keep_the_same_arrivals_wherever_their_intervals_end(total in 1..3000u64, lengths in [1..500usize, 1..500usize]) {
            let arguments = Arguments { function: "".into(), count: 0, datatype: None, reduction: None, root: None };
            let [one, other] = lengths.map(|length| {
                let mut kept = BTreeMap::new();
                for interval in Vec::from_iter(0..total).chunks(length) {
                    let mut own = interval.iter().map(|it| (*it, Arrival { at_ns: 0, arguments: arguments.clone() })).collect();
                    thin(&mut own);
                    sample(&mut kept, &own);
                }
                Vec::from_iter(kept.into_keys())
            });
            prop_assert!(one.len() <= SAMPLED + LATEST && one.last() == Some(&(total - 1)));
            prop_assert!(total < 1000 || one.iter().filter(|number| **number < total / 2).count() > SAMPLED / 4);
            prop_assert_eq!(one, other);
        }
    }
}
