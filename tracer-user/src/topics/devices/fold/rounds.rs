//! Groups NVML's lists of processes into rounds. A round has one list from each GPU, and so shows the whole machine.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{model::collections::push_bounded, target::Pid};

/// The most rounds that wait for the events to catch up. Past this, the oldest is dropped.
const MAX_WAITING: usize = 1024;

pub type List = Vec<(Pid, Option<u64>)>;

/// One list from each device that gave any.
#[derive(Default)]
pub struct Round {
    /// When the latest list was sampled.
    pub time_ns: u64,
    pub lists: BTreeMap<u32, List>,
}

impl Round {
    /// Returns a process's bytes on each GPU that lists it. Several entries on one GPU, as with MIG, are added up.
    pub fn find(&self, pid: Pid) -> BTreeMap<u32, Option<u64>> {
        let on_device = |list: &List| {
            let entries = list.iter().filter(|(listed, _)| *listed == pid).map(|(_, bytes)| *bytes);
            entries.reduce(|sum, bytes| Some(sum?.saturating_add(bytes?)))
        };
        self.lists.iter().filter_map(|(gpu, list)| Some((*gpu, on_device(list)?))).collect()
    }
}

#[derive(Default)]
pub struct Rounds {
    /// The devices that answered last time. The round is whole when they all have.
    expected: BTreeSet<u32>,
    open: Round,
    whole: VecDeque<Round>,
}

impl Rounds {
    pub fn expect(&mut self, gpus: impl Iterator<Item = u32>) {
        self.expected = gpus.collect();
    }

    pub fn add(&mut self, time_ns: u64, gpu: u32, list: List) {
        // A device that answers twice shows that the others are not going to.
        if self.open.lists.contains_key(&gpu) {
            self.expected = self.open.lists.keys().copied().collect();
            self.close();
        }
        self.expected.insert(gpu);
        self.open.time_ns = self.open.time_ns.max(time_ns);
        self.open.lists.insert(gpu, list);
        if self.open.lists.len() == self.expected.len() {
            self.close();
        }
    }

    fn close(&mut self) {
        push_bounded(&mut self.whole, MAX_WAITING, std::mem::take(&mut self.open));
    }

    /// Returns the time of the oldest whole round.
    pub fn due_ns(&self) -> Option<u64> {
        self.whole.front().map(|round| round.time_ns)
    }

    pub fn take_until(&mut self, now_ns: u64) -> Option<Round> {
        self.whole.pop_front_if(|round| round.time_ns <= now_ns)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn whichever_devices_fall_silent_every_list_is_in_one_round_in_order(
            answers in prop::collection::vec(0..4u32, 0..60)
        ) {
            let mut rounds = Rounds::default();
            rounds.expect(0..4);
            for (time, gpu) in (0..).zip(&answers) {
                rounds.add(time, *gpu, vec![(Pid(1), Some(time))]);
            }
            let mut times = Vec::new();
            for round in std::iter::from_fn(|| rounds.take_until(u64::MAX)) {
                let own: BTreeSet<_> = round.find(Pid(1)).into_values().flatten().collect();
                prop_assert_eq!(own.last(), Some(&round.time_ns));
                times.extend(own);
            }
            prop_assert!(times.iter().copied().eq(0..times.len() as u64) && answers.len() - times.len() < 4);
        }
    }
}
