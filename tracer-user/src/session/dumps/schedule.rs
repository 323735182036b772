//! Decides when a trace takes a dump by itself: when the job has fallen silent, and when its tensors grow.

use std::collections::BTreeMap;

use crate::{
    model::SiteId,
    target::ProcessId,
    topics::{
        census::{findings::CURRENT_PART, fold::Coverage},
        memory::rows::blame::LEAST_GROWTH_BYTES,
    },
};

const SECOND: u64 = 1_000_000_000;
/// How long a job must have done no work. One that has done none since the attach may have hung long before.
const SILENCE_NS: u64 = 10 * SECOND;
const SILENCE_AFTER_ATTACH_NS: u64 = 3 * SECOND;
/// The least time between the dumps of two silences, as those of a server between requests.
const BETWEEN_SILENCES_NS: u64 = 60 * SECOND;
/// A dump is taken again when the silence, or a growing site, is this many times what it was.
const AGAIN: u64 = 4;
/// A census is also taken again when a site is this many times what it saw, before a finding would drop its holder.
const OUTGROWN: u64 = CURRENT_PART / 2;
/// How often the sites are looked at.
const GROWTH_CHECK_NS: u64 = SECOND;
/// After a census, this many times its length passes before the next.
const REST: u64 = 20;
const MAX_MISSES: u32 = 5;

/// All its times are those of the run.
#[derive(Default)]
pub struct Schedule {
    /// When the threads were last dumped.
    dumped_ns: Option<u64>,
    next_census_ns: u64,
    /// How many censuses in a row have named no holder, or seen too little of a site. Each doubles the rest.
    misses: u32,
    /// Whether the dump that is being folded has done so in any process. It is `None` if that has no census.
    has_missed: Option<bool>,
    /// The bytes below which each growing site needs no further census.
    explained: BTreeMap<ProcessId, BTreeMap<SiteId, u64>>,
}

impl Schedule {
    /// `worked_ns` is when the job last worked, if it has. `is_late` says that it was running before the trace.
    pub fn is_silence_due(&self, now_ns: u64, worked_ns: Option<u64>, is_late: bool) -> bool {
        let since_ns = worked_ns.unwrap_or(0);
        let first_ns = since_ns + if is_late && worked_ns.is_none() { SILENCE_AFTER_ATTACH_NS } else { SILENCE_NS };
        let again_ns = self.dumped_ns.map(|dumped_ns| match dumped_ns.checked_sub(since_ns) {
            Some(silent_ns) => since_ns + silent_ns * AGAIN,
            None => dumped_ns + BETWEEN_SILENCES_NS,
        });
        now_ns >= first_ns.max(again_ns.unwrap_or(0))
    }

    /// Returns whether the threads have never been dumped before.
    pub fn dump_threads(&mut self, now_ns: u64) -> bool {
        self.dumped_ns.replace(now_ns).is_none()
    }

    pub fn may_check_growth(&mut self, now_ns: u64) -> bool {
        let may = now_ns >= self.next_census_ns;
        if may {
            self.next_census_ns = now_ns + GROWTH_CHECK_NS;
        }
        may
    }

    /// Whether enough of the bytes of a process's growing sites have no known holder.
    pub fn is_census_due(&self, process: ProcessId, growing: &BTreeMap<SiteId, u64>) -> bool {
        let known = |site| self.explained.get(&process).and_then(|sites| sites.get(site)).copied().unwrap_or(0);
        let unexplained = growing.iter().filter(|(site, bytes)| **bytes >= known(*site));
        unexplained.map(|(_, bytes)| *bytes).fold(0, u64::saturating_add) >= LEAST_GROWTH_BYTES
    }

    pub fn explain(&mut self, process: ProcessId, sites: BTreeMap<SiteId, Coverage>) {
        let limit = |it: &Coverage| it.held.saturating_mul(AGAIN).min(it.seen.saturating_mul(OUTGROWN));
        let outgrown = sites.values().filter(|it| it.held >= limit(it)).map(|it| it.held).fold(0, u64::saturating_add);
        *self.has_missed.get_or_insert_default() |= sites.is_empty() || outgrown >= LEAST_GROWTH_BYTES;
        self.explained.insert(process, sites.iter().map(|(site, coverage)| (*site, limit(coverage))).collect());
    }

    /// Call it once all the processes of a dump are explained.
    pub fn rest_after_census(&mut self, now_ns: u64, took_ns: u64) {
        if let Some(has_missed) = self.has_missed.take() {
            self.misses = if has_missed { (self.misses + 1).min(MAX_MISSES) } else { 0 };
        }
        self.next_census_ns = now_ns + ((took_ns * REST) << self.misses);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which the threads are dumped in ten minutes, if the job works in those that `works` accepts.
    fn dumps(is_late: bool, works: impl Fn(u64) -> bool) -> Vec<u64> {
        let (mut schedule, mut worked_ns) = (Schedule::default(), None);
        let due = (1..600).filter(|second| {
            worked_ns = works(*second).then_some(second * SECOND).or(worked_ns);
            let is_due = schedule.is_silence_due(second * SECOND, worked_ns, is_late);
            is_due.then(|| schedule.dump_threads(second * SECOND)).is_some()
        });
        due.collect()
    }

    #[test]
    fn a_silence_is_dumped_ever_more_rarely_and_work_never() {
        assert_eq!(dumps(true, |_| false), [3, 12, 48, 192]);
        assert_eq!(dumps(false, |_| false), [10, 40, 160]);
        assert_eq!(dumps(true, |second| second <= 100), [110, 140, 260]);
        assert_eq!(dumps(true, |second| second % 9 == 1), [0; 0]);
        assert!(dumps(true, |second| second % 15 == 1).windows(2).map(|pair| pair[1] - pair[0]).eq([60; 9]));
    }

    #[test]
    fn a_census_is_due_for_a_new_site_and_for_one_that_has_grown_fourfold() {
        let (mut schedule, process) = (Schedule::default(), ProcessId(0));
        let sites = |kib: &[u64]| (0..).map(SiteId).zip(kib.iter().map(|kib| kib << 10)).collect();
        assert!(
            !schedule.is_census_due(process, &sites(&[1023])) && schedule.is_census_due(process, &sites(&[512, 512]))
        );
        schedule.explain(process, [(SiteId(0), Coverage { held: 1 << 20, seen: 1 << 20 })].into());
        let due = [&[4095][..], &[4096], &[1024, 1024]].map(|kib| schedule.is_census_due(process, &sites(kib)));
        assert_eq!(due, [false, true, true]);
    }

    /// A queue that grows frees its oldest blocks, so few of them outlast a slow census.
    #[test]
    fn a_census_that_saw_little_is_taken_again_before_a_finding_drops_its_holder() {
        const MIB: u64 = 1 << 20;
        for seen in (1..=40).map(|mib| mib * MIB) {
            let (mut schedule, process) = (Schedule::default(), ProcessId(0));
            let whole = Coverage { held: MIB, seen: MIB };
            schedule.explain(process, [(SiteId(0), Coverage { held: 40 * MIB, seen }), (SiteId(1), whole)].into());
            let is_due = |bytes: u64| schedule.is_census_due(process, &[(SiteId(0), bytes)].into());
            assert!(is_due((seen * CURRENT_PART).max(40 * MIB)), "{seen}");
            let is_enough = seen > 5 * MIB;
            assert_eq!((is_due(40 * MIB), schedule.has_missed), (!is_enough, Some(!is_enough)), "{seen}");
        }
    }

    #[test]
    fn a_dump_that_misses_in_any_rank_doubles_the_rest_once_and_a_good_one_ends_that() {
        let mut schedule = Schedule::default();
        let mut rest_after = |ranks: &[(u64, u64)]| {
            for (id, &(held, seen)) in (0..).zip(ranks) {
                schedule.explain(ProcessId(id), [(SiteId(0), Coverage { held, seen })].into());
            }
            schedule.rest_after_census(0, 1);
            schedule.next_census_ns
        };
        let (good, missed, trivial) = ((1 << 30, 1 << 30), (1 << 30, 1), (4096, 1));
        let dumps = [&[missed, missed, good][..], &[missed], &[], &[good, trivial]];
        assert_eq!(dumps.map(&mut rest_after), [40, 80, 80, 20]);
    }
}
