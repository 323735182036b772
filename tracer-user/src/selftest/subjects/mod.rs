//! The subjects of the selftest. Each file has a workload, and the checks that compare its own account with gputrace's
//! report. They share the imports of this module.

/// Returns the command that runs one of the embedded scripts, if the machine's Python has these packages.
macro_rules! script {
    ($rig:expr, $packages:expr, $name:literal) => {
        $rig.toolkit.script($rig, &$packages, $name, include_str!(concat!("../sources/", $name)))
    };
}

mod assumptions;
mod devices;
mod dump;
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
    ffi::{OsStr, OsString},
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

type Check = fn(&mut Table, &Rig) -> Result<()>;

pub struct Subject {
    pub name: &'static str,
    /// Whether any of its checks needs BPF.
    pub traces: bool,
    /// Its workload, which has the same name. A subject that runs a script or a compiled program has none.
    work: Option<Workload>,
    pub check: Check,
}

const fn untraced(name: &'static str, work: Option<Workload>, check: Check) -> Subject {
    Subject { name, traces: false, work, check }
}

const fn traced(name: &'static str, work: Option<Workload>, check: Check) -> Subject {
    Subject { name, traces: true, work, check }
}

pub const SUBJECTS: &[Subject] = &[
    untraced("driver", Some(assumptions::work), assumptions::check),
    untraced("nvml", Some(nvml::work), nvml::check),
    untraced("call-order", Some(runtime::work_watched), runtime::check_order),
    traced("memory", Some(memory::work), memory::check),
    traced("pools", Some(pools::work_pools), pools::check_pools),
    traced("virtual-memory", Some(pools::work_virtual), pools::check_virtual),
    traced("kernels", Some(launches::work_kernels), launches::check_kernels),
    traced("graphs", Some(launches::work_graphs), launches::check_graphs),
    traced("devices", Some(devices::work), devices::check),
    traced("waits", Some(waits::work_waits), waits::check_waits),
    traced("hang", Some(waits::work_hang), waits::check_hang),
    traced("scan", Some(scan::work), scan::check),
    traced("gpu-timing", Some(timing::work), timing::check),
    traced("runtime", Some(runtime::work), runtime::check),
    traced("nvcc", None, nvcc::check),
    traced("pytorch", None, frameworks::check_pytorch),
    traced("pytorch-expandable", None, frameworks::check_expandable),
    traced("nccl", None, frameworks::check_nccl),
    untraced("census", None, dump::check_census),
    untraced("communicators", None, dump::check_communicators),
    traced("triton", None, frameworks::check_triton),
    traced("jax", None, frameworks::check_jax),
    traced("cupy", None, frameworks::check_cupy),
    traced("cuda-bindings", None, frameworks::check_bindings),
];

pub fn find_workload(name: &OsStr) -> Option<Workload> {
    if name == "machine" { Some(machine::work) } else { SUBJECTS.iter().find(|subject| name == subject.name)?.work }
}

const NO_FLAGS: &[&str] = &[];
/// Why a comparison with what the device did cannot be made.
const NO_KERNEL_RAN: &str = "the device ran no kernel: its counter stayed 0";

/// Checks that the report is complete, except for a child that ran before it had probes. The driver starts
/// `nvidia-modprobe`, and a framework its compiler, and the report then rightly says so.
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

/// Checks that the report is complete, and has exactly the calls and the errors that the workload counted.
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
