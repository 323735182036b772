//! What is checked. Each file has a workload, and beside it the comparisons of that workload's report.

mod assumptions;
mod devices;
mod frameworks;
mod launches;
pub mod machine;
mod memory;
mod nvcc;
mod nvml;
mod pools;
mod runtime;
mod scan;
mod timing;
mod waits;

use std::{
    collections::BTreeSet,
    ffi::OsString,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    MIB, Table, absent,
    query::{all, first, launches_of, matching, number, shown, sum},
    rig::{Program, Rig, Trace},
    workload::{
        self, Workload,
        cuda::{self, *},
        kernels::{COUNT, Kernels, SPIN},
    },
};
use crate::text;

pub struct Subject {
    pub name: &'static str,
    /// Some of it needs BPF.
    pub traces: bool,
    pub check: fn(&mut Table, &Rig) -> Result<()>,
}

const fn untraced(name: &'static str, check: fn(&mut Table, &Rig) -> Result<()>) -> Subject {
    Subject { name, traces: false, check }
}

const fn traced(name: &'static str, check: fn(&mut Table, &Rig) -> Result<()>) -> Subject {
    Subject { name, traces: true, check }
}

pub const SUBJECTS: &[Subject] = &[
    untraced("driver", assumptions::check),
    untraced("nvml", nvml::check),
    untraced("call-order", runtime::check_order),
    traced("memory", memory::check),
    traced("pools", pools::check_pools),
    traced("virtual-memory", pools::check_virtual),
    traced("kernels", launches::check_kernels),
    traced("graphs", launches::check_graphs),
    traced("devices", devices::check),
    traced("waits", waits::check_waits),
    traced("hang", waits::check_hang),
    traced("scan", scan::check),
    traced("gpu-timing", timing::check),
    traced("runtime", runtime::check),
    traced("nvcc", nvcc::check),
    traced("pytorch", frameworks::check_pytorch),
    traced("pytorch-expandable", frameworks::check_expandable),
    traced("nccl", frameworks::check_nccl),
    traced("triton", frameworks::check_triton),
    traced("jax", frameworks::check_jax),
    traced("cupy", frameworks::check_cupy),
    traced("cuda-bindings", frameworks::check_bindings),
];

pub const WORKLOADS: &[(&str, Workload)] = &[
    ("machine", machine::work),
    ("assumptions", assumptions::work),
    ("nvml", nvml::work),
    ("call-order", runtime::work_watched),
    ("memory", memory::work),
    ("pools", pools::work_pools),
    ("virtual-memory", pools::work_virtual),
    ("kernels", launches::work_kernels),
    ("graphs", launches::work_graphs),
    ("devices", devices::work),
    ("waits", waits::work_waits),
    ("hang", waits::work_hang),
    ("scan", scan::work),
    ("gpu-timing", timing::work),
    ("runtime", runtime::work),
];

const NO_FLAGS: &[&str] = &[];
/// Why a comparison with what the device did cannot be made.
const NO_KERNEL_RAN: &str = "the device ran no kernel: its counter stayed 0";

/// The report must be complete, but for a child that ran before it had probes. The driver starts `nvidia-modprobe`, and
/// a framework its compiler, and the report then rightly says so.
fn check_complete(table: &mut Table, report: &Value) {
    if let Some(children @ 1..) = report["children"]["doubtful"]["count"].as_u64() {
        let quality = &report["quality"];
        table.note("child processes that ran before they had probes", children);
        table.note("the notes of that incomplete report", &quality["notes"]);
        let missed = ["lost_events", "unreadable_allocs", "missed_frees"].map(|counter| quality[counter].clone());
        return table.equal("calls lost, allocations unread, and frees missed", json!([0, 0, 0]), json!(missed));
    }
    let is_complete = report["quality"]["complete"] == true;
    let found = if is_complete { "none".into() } else { format!("some: {}", shown(&report["quality"]["notes"])) };
    table.holds("calls that may have been missed", "none", found, is_complete);
}

/// Traces a built-in workload under `run`, and checks the report's counts of calls.
fn run_counted(table: &mut Table, rig: &Rig, workload: &str) -> Result<Trace> {
    rig.run(&rig.own(workload), NO_FLAGS).inspect(|trace| check_calls(table, trace))
}

/// It must also have exactly the calls and the errors of the workload's tally.
fn check_calls(table: &mut Table, Trace { known, report, .. }: &Trace) {
    check_complete(table, report);
    let made = known["calls"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    let names: BTreeSet<_> = made.chain(all(&report["calls"]).filter_map(|row| row["name"].as_str())).collect();
    let differences = names.iter().filter_map(|name| {
        let row = first(&report["calls"], json!({ "name": name }));
        let (made, seen) = (&known["calls"][name], json!([row["count"], row["errors"]]));
        (*made != seen).then(|| format!("{name} has {} and not {}", shown(&seen), shown(made)))
    });
    let differences: Vec<_> = differences.collect();
    let passed = differences.is_empty() && !names.is_empty();
    let check = format!("of {} functions, those whose calls or errors differ", names.len());
    table.holds(&check, "none", differences, passed);
}
