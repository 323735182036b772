//! NCCL's calls by communicator, with the ranks set against each other.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::saved::{self, Arguments, Identity};
use crate::{
    model::Recording,
    probes::api,
    report::{groups, known_bytes, median, pid},
    target::{Pid, ProcessId},
    text,
    topics::threads::rows::listed,
};

const MAX_MISMATCHES: usize = 5;

#[derive(Clone, Debug, Serialize)]
pub struct Collectives {
    /// This and the size are `None` if the communicator could not be read. Its ranks are then rows of their own.
    pub hash: Option<String>,
    pub size: Option<u32>,
    pub functions: Vec<Usage>,
    /// How many collectives were matched across all the ranks that were traced.
    pub compared: u64,
    /// The rank that was most often the last to arrive.
    pub straggler: Option<Straggler>,
    /// How far the machines' clocks may be apart: 0 on one machine, and `None` if one is not synchronised.
    pub clock_error_ns: Option<u64>,
    pub mismatches: Vec<Mismatch>,
    #[serde(skip)]
    pub ranks: BTreeMap<u32, ProcessId>,
}

/// One rank's calls of one function.
#[derive(Clone, Debug, Serialize)]
pub struct Usage {
    pub pid: Option<Pid>,
    /// Its rank in the communicator.
    pub rank: Option<u32>,
    pub name: Arc<str>,
    pub count: u64,
    pub bytes: Option<u64>,
    pub total_ns: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Straggler {
    #[serde(skip)]
    pub process: ProcessId,
    pub pid: Option<Pid>,
    pub rank: u32,
    /// At how many of the compared collectives it was the last.
    pub last: u64,
    /// The median over those of how long it came after the middle one of the others.
    pub late_ns: u64,
}

/// A collective whose arguments differ between ranks.
#[derive(Clone, Debug, Serialize)]
pub struct Mismatch {
    /// How many collectives the communicator had before it.
    pub number: u64,
    /// The rarest comes first.
    pub calls: Vec<Variant>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Variant {
    pub ranks: Vec<u32>,
    /// Such as `ncclAllReduce(1,024 float32, sum)`.
    pub call: String,
}

impl Mismatch {
    pub fn text(&self) -> String {
        let calls =
            self.calls.iter().take(3).map(|it| format!("{} in {}", it.call, listed("rank", it.ranks.iter().copied())));
        calls.collect::<Vec<_>>().join(", but ")
    }
}

/// Two calls agree if this is the same.
fn call_text(Arguments { function, count, datatype, reduction, root }: &Arguments) -> String {
    let name = if &**function == "ncclBcast" { "ncclBroadcast" } else { function };
    let kind = datatype.map(|code| api::datatype(code).map_or(format!("of type {code}"), |(name, _)| name.into()));
    let elements = format!("{} {}", text::count(*count), kind.unwrap_or_default());
    let others = [reduction.map(|code| api::reduction_name(code).into()), root.map(|root| format!("root {root}"))];
    format!("{name}({})", [elements].into_iter().chain(others.into_iter().flatten()).collect::<Vec<_>>().join(", "))
}

type Member<'a> = (ProcessId, &'a saved::Collectives);

/// The communicator with the most calls comes first.
pub fn collectives(recording: &Recording) -> Vec<Collectives> {
    let used = recording.total.collectives.iter().filter(|(_, it)| !it.functions.is_empty());
    let members = used.map(|((process, _), own)| (*process, own));
    let all = groups(members, |(_, own)| own.identity.map(|it| (it.hash, it.size)));
    let mut rows: Vec<_> = all.iter().map(|members| row(recording, members)).collect();
    rows.sort_by_cached_key(|row| Reverse(row.functions.iter().map(|it| it.count).fold(0, u64::saturating_add)));
    rows
}

fn row(recording: &Recording, members: &[Member]) -> Collectives {
    let functions = members.iter().flat_map(|(process, own)| {
        own.functions.iter().map(|(name, it)| Usage {
            pid: pid(recording, *process),
            rank: own.identity.map(|it| it.rank),
            name: name.clone(),
            count: it.count,
            bytes: known_bytes(Some(it.bytes), it.unsized_calls),
            total_ns: it.total_ns,
        })
    });
    let mut functions: Vec<_> = functions.collect();
    functions.sort_by_key(|it| (it.name.clone(), it.rank));
    let known: Vec<(Identity, Member)> = members.iter().filter_map(|it| Some((it.1.identity?, *it))).collect();
    let ranks: BTreeMap<_, _> = known.iter().map(|(identity, (process, _))| (identity.rank, *process)).collect();
    // A rank that is there twice is of another run.
    let numbered: Vec<_> =
        known.iter().filter(|(_, (_, own))| !own.arrivals.is_empty() && ranks.len() == known.len()).collect();
    let arrivals = |number: &u64| {
        let each = numbered.iter().map(|(identity, (_, own))| Some((identity.rank, own.arrivals.get(number)?)));
        Some((*number, each.collect::<Option<Vec<_>>>().filter(|all| all.len() > 1)?))
    };
    let matched: Vec<_> =
        numbered.iter().take(1).flat_map(|(_, (_, own))| own.arrivals.keys()).filter_map(arrivals).collect();

    let mut lateness = BTreeMap::<u32, Vec<u64>>::new();
    for (_, all) in &matched {
        let Some((last, arrival)) = all.iter().max_by_key(|(_, it)| it.at_ns) else { continue };
        let usual_ns = median(all.iter().filter(|(rank, _)| rank != last).map(|(_, it)| it.at_ns));
        lateness.entry(*last).or_default().push(arrival.at_ns - usual_ns);
    }
    let straggler = lateness.into_iter().max_by_key(|(_, times)| times.len()).map(|(rank, times)| {
        let process = ranks[&rank];
        Straggler { process, pid: pid(recording, process), rank, last: times.len() as u64, late_ns: median(times) }
    });
    let mismatches = matched.iter().filter(|(_, all)| all.iter().any(|(_, it)| it.arguments != all[0].1.arguments));
    let mismatches = mismatches.filter_map(|(number, all)| {
        let alike =
            groups(all.iter().map(|(rank, it)| (*rank, call_text(&it.arguments))), |(_, call)| Some(call.clone()));
        let variant =
            |own: Vec<(u32, String)>| Variant { call: own[0].1.clone(), ranks: own.iter().map(|it| it.0).collect() };
        let mut calls: Vec<_> = alike.into_iter().map(variant).collect();
        calls.sort_by_key(|variant| variant.ranks.len());
        (calls.len() > 1).then_some(Mismatch { number: *number, calls })
    });
    Collectives {
        hash: known.first().map(|(identity, _)| format!("{:#x}", identity.hash)),
        size: known.first().map(|(identity, _)| identity.size),
        functions,
        compared: matched.len() as u64,
        straggler,
        clock_error_ns: clock_error_ns(recording, &known),
        mismatches: mismatches.take(MAX_MISMATCHES).collect(),
        ranks,
    }
}

fn clock_error_ns(recording: &Recording, members: &[(Identity, Member)]) -> Option<u64> {
    let machine = |process: &ProcessId| recording.meta.processes.get(process).and_then(|it| it.hostname.as_deref());
    let errors: BTreeMap<_, _> =
        members.iter().map(|(it, (process, _))| (machine(process), it.clock_error_ns)).collect();
    if errors.len() <= 1 {
        return Some(0);
    }
    let mut errors: Vec<_> = errors.into_values().collect::<Option<_>>()?;
    errors.sort_unstable();
    Some(errors.into_iter().rev().take(2).fold(0, u64::saturating_add))
}
