//! Compares the memory that NVML says a process holds with the allocations that the probes saw.

use serde::Serialize;

use crate::{
    model::{Recording, Residency},
    report::{number_text, pid},
    target::{Pid, ProcessId},
    text,
    topics::processes::rows::counters::over_time,
};

/// What NVML says one process holds, and what that is made of.
#[derive(Clone, Debug, Serialize)]
pub struct Reconciliation {
    pub pid: Option<Pid>,
    /// NVML's indices of the devices that listed it.
    pub gpus: Vec<u32>,
    /// The figures at the last sample that could be compared with the ledger.
    #[serde(flatten)]
    pub balance: Balance,
    pub peak_nvml_bytes: Option<u64>,
    /// This is empty in a live report.
    pub over_time: Vec<BalancePoint>,
    /// NVML's last figure, even if it came too late to be compared with the ledger.
    #[serde(skip)]
    last_nvml_bytes: Option<u64>,
}

impl Reconciliation {
    /// Says why the balance is not that of the last sample, which the other tables show. Returns `None` if it is.
    pub(crate) fn nvml_note(&self) -> Option<String> {
        let last = self.last_nvml_bytes.filter(|last| Some(*last) != self.balance.nvml_bytes)?;
        Some(format!(
            "NVML's figure for pid {} is from an earlier sample, the latest that could be compared with the ledger. \
             Its last sample was {}.",
            number_text(self.pid),
            text::bytes(last)
        ))
    }
}

/// NVML's figure for a process, in parts: `nvml = traced + before_attach + unexplained - overcounted`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Balance {
    pub nvml_bytes: Option<u64>,
    pub traced_bytes: Option<u64>,
    pub before_attach_bytes: Option<u64>,
    pub unexplained_bytes: Option<u64>,
    pub overcounted_bytes: Option<u64>,
}

impl Balance {
    pub fn of(residency: &Residency) -> Self {
        let parts = residency.parts;
        // The last figure may be one that came too late to be set against the ledger.
        let split = parts.map(|parts| {
            let sum = parts.traced.last.saturating_add(parts.before_attach.last).saturating_add(parts.unexplained.last);
            sum.saturating_sub(parts.overcounted.last)
        });
        Self {
            nvml_bytes: split.or(residency.nvml.map(|level| level.last)),
            traced_bytes: parts.map(|parts| parts.traced.last),
            before_attach_bytes: parts.map(|parts| parts.before_attach.last),
            unexplained_bytes: parts.map(|parts| parts.unexplained.last),
            overcounted_bytes: parts.map(|parts| parts.overcounted.last),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct BalancePoint {
    pub at_ns: u64,
    #[serde(flatten)]
    pub balance: Balance,
}

pub(crate) fn reconciliation(recording: &Recording, with_points: bool) -> Vec<Reconciliation> {
    let points = |process: &ProcessId| {
        let points = over_time(recording, |interval| interval.residency.get(process).cloned());
        points.into_iter().map(|(at_ns, it)| BalancePoint { at_ns, balance: Balance::of(&it) }).collect()
    };
    let rows = recording.total.residency.iter().map(|(process, residency)| Reconciliation {
        pid: pid(recording, *process),
        gpus: residency.gpus.keys().copied().collect(),
        balance: Balance::of(residency),
        peak_nvml_bytes: residency.nvml.map(|level| level.high),
        last_nvml_bytes: residency.nvml.map(|level| level.last),
        over_time: if with_points { points(process) } else { Vec::new() },
    });
    rows.collect()
}
