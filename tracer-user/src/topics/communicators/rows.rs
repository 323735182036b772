//! Each communicator with its ranks, and how their counts of collectives compare.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use super::saved::{KINDS, Member};
use crate::{
    model::{Process, Recording},
    target::{Pid, ProcessId},
};

/// How the ranks that are in the dump compare. What deserves the most attention comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The counts stood still, and some ranks have launched fewer collectives than others.
    Behind,
    /// The counts stood still and have one sum, but differ by kind.
    Mismatched,
    /// The counts stood still and differ, but were not watched at the same time.
    DifferentTimes,
    /// A rank is there twice, as when two dumps of one process are merged.
    Repeated,
    Unknown,
    Moving,
    Level,
}

#[derive(Clone, Debug, Serialize)]
pub struct Communicator {
    pub hash: String,
    pub size: u32,
    pub state: State,
    /// Empty unless the state is [`State::Behind`].
    pub behind: Vec<u32>,
    /// The first and the last of each run of ranks that the dump lacks.
    pub missing: Vec<(u32, u32)>,
    /// For how long all the ranks were watched at once.
    pub watched_ns: u64,
    pub ranks: Vec<Rank>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Rank {
    #[serde(skip)]
    pub process: ProcessId,
    /// Its rank in this communicator, which need not be its rank in the job.
    pub rank: u32,
    pub job_rank: Option<u32>,
    pub pid: Pid,
    pub hostname: Option<String>,
    pub collectives: Option<u64>,
    pub by_kind: Option<BTreeMap<&'static str, u64>>,
    pub moved: Option<bool>,
    pub layout: &'static str,
}

impl Rank {
    fn new(id: ProcessId, process: &Process, member: &Member) -> Self {
        let counts = member.counts.as_ref().map(|counts| counts.iter().copied());
        Self {
            process: id,
            rank: member.rank,
            job_rank: process.rank,
            pid: process.pid,
            hostname: process.hostname.clone(),
            collectives: counts.clone().map(|counts| counts.fold(0, u64::saturating_add)),
            moved: counts.is_some().then_some(!member.is_still),
            by_kind: counts.map(|counts| KINDS.into_iter().zip(counts).collect()),
            layout: if member.is_from_code { "code" } else { "dwarf" },
        }
    }
}

impl Communicator {
    fn new(hash: u64, size: u32, mut members: Vec<(Rank, &Member)>) -> Self {
        members.sort_by_key(|(rank, _)| rank.rank);
        let times = members.iter().map(|(_, member)| (member.first_ns, member.last_ns));
        let (from, until) = times.fold((0, u64::MAX), |(from, until), it| (it.0.max(from), it.1.min(until)));
        let ranks: Vec<_> = members.into_iter().map(|(rank, _)| rank).collect();
        let state = compare(&ranks, from < until);
        let most = ranks.iter().map(|it| it.collectives).max().flatten();
        let behind = ranks.iter().filter(|it| state == State::Behind && it.collectives < most).map(|it| it.rank);
        let present = || ranks.iter().map(|it| it.rank);
        let gaps = [0].into_iter().chain(present().map(|rank| rank.saturating_add(1))).zip(present().chain([size]));
        Self {
            hash: format!("{hash:#x}"),
            size,
            state,
            behind: behind.collect(),
            missing: gaps.filter(|(first, end)| first < end).map(|(first, end)| (first, end - 1)).collect(),
            watched_ns: until.saturating_sub(from),
            ranks,
        }
    }
}

/// Ranks are read one after another, so those of a running job differ. Counts only rise, though, so if they all stood
/// still over a common time, they had these values at one moment.
fn compare(ranks: &[Rank], have_common_time: bool) -> State {
    let any_pair = |test: fn(&Rank, &Rank) -> bool| ranks.windows(2).any(|pair| test(&pair[0], &pair[1]));
    if any_pair(|one, next| one.rank == next.rank) {
        State::Repeated
    } else if ranks.iter().any(|it| it.moved == Some(true)) {
        State::Moving
    } else if ranks.iter().any(|it| it.collectives.is_none()) {
        State::Unknown
    } else if !any_pair(|one, next| one.by_kind != next.by_kind) {
        State::Level
    } else if !have_common_time {
        State::DifferentTimes
    } else if any_pair(|one, next| one.collectives != next.collectives) {
        State::Behind
    } else {
        State::Mismatched
    }
}

/// Those in trouble come first, and then the largest.
pub fn communicators(recording: &Recording) -> Vec<Communicator> {
    let mut matched = BTreeMap::<_, Vec<_>>::new();
    for (id, members) in &recording.tables.communicators {
        let Some(process) = recording.meta.processes.get(id) else { continue };
        for member in members {
            matched.entry((member.hash, member.size)).or_default().push((Rank::new(*id, process, member), member));
        }
    }
    let mut rows: Vec<_> = matched.into_iter().map(|((hash, size), all)| Communicator::new(hash, size, all)).collect();
    rows.sort_by_key(|row| (row.state, Reverse(row.size)));
    rows
}
