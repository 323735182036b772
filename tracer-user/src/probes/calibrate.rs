//! Measures what a probe costs on this machine, by attaching the real BPF programs to three of gputrace's own
//! functions.

use std::hint::black_box;

use anyhow::{Context, Result};
use gputrace_ebpf::{
    control::{Cookie, MAX_PROCESSES, ProcessControl},
    record::{self, Call},
};
use serde::{Deserialize, Serialize};

use super::{Hazard, Links, Program, Ring, Tracer, api};
use crate::{
    symbols::Elf,
    sys::asm::{emulated_call, emulated_entry, stepped_entry},
    target::{Process, ProcessId, clock::thread_cpu_ns},
};

/// The process number of the calibration, which no traced process has.
pub const CALIBRATION: ProcessId = ProcessId(MAX_PROCESSES as u16 - 1);
const ROUNDS: usize = 15;
/// The calls in one round. Their records must fit in the smallest ring buffer.
const CALLS: u64 = 40;

/// Nanoseconds that tracing adds to one call, measured with the real programs on gputrace itself. Stack walks are extra.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbeCost {
    /// The cost of an entry probe alone, on an instruction that the kernel emulates.
    pub entry_ns: u64,
    /// The cost of an entry probe and a return probe. It is `None` if return probes are not safe in gputrace's own
    /// process.
    pub call_ns: Option<u64>,
    /// The part of `call_ns` that falls between the two timestamps, and so is in every latency.
    pub inside_ns: Option<u64>,
    /// What is added to each of these costs where the kernel single-steps the instruction.
    pub step_ns: u64,
}

type Subject = extern "C" fn(u64) -> i32;

/// Measures the cost. The probes that it used go into `links`, since detaching takes longer than measuring.
pub fn calibrate(tracer: &mut Tracer, ring: &mut Ring, links: &mut Links) -> Result<ProbeCost> {
    let myself = Process::myself()?;
    let here = emulated_entry as Subject as usize as u64;
    let mapping = myself.mappings().into_iter().flatten().find(|mapping| (mapping.start..mapping.end).contains(&here));
    let mapping = mapping.context("gputrace's own code is not among its mappings")?;
    let elf = Elf::open(myself.open_mapped(&mapping)?, "gputrace")?;
    let bias = elf.bias(&mapping).context("gputrace's own mapping does not match its file")?;
    let row = api::row_for_symbol(b"cudaFree").context("the API table lacks cudaFree")?.id;
    let point = |subject: Subject, flags| (subject as usize as u64 - bias, Cookie::call(CALIBRATION.0, row.0, flags));

    let mut entries = vec![point(emulated_entry, Cookie::ENTRY_ONLY), point(stepped_entry, Cookie::ENTRY_ONLY)];
    let returns_are_safe = Hazard::of_confinement(&myself, &tracer.kernel).is_none();
    if returns_are_safe {
        links.append(tracer.programs.attach(Program::Return, &elf, myself.pid(), &[point(emulated_call, 0)])?);
        entries.push(point(emulated_call, 0));
    }
    links.append(tracer.programs.attach(Program::Entry, &elf, myself.pid(), &entries)?);
    tracer.maps.control(CALIBRATION, ProcessControl { live: 1, ..ProcessControl::default() })?;

    let (entry_ns, _) = measure(emulated_entry, ring)?;
    let step_ns = measure(stepped_entry, ring)?.0.saturating_sub(entry_ns);
    let call = returns_are_safe.then(|| measure(emulated_call, ring)).transpose()?;
    Ok(ProbeCost { entry_ns, call_ns: call.map(|call| call.0), inside_ns: call.map(|call| call.1), step_ns })
}

/// The medians of the thread's CPU time per call, and of the latency that was recorded.
fn measure(subject: Subject, ring: &mut Ring) -> Result<(u64, u64)> {
    let (mut costs, mut latencies) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let start = thread_cpu_ns();
        for _ in 0..CALLS {
            black_box(subject)(0);
        }
        costs.push((thread_cpu_ns() - start) / CALLS);
        while let Some(bytes) = ring.next() {
            let call: Call = record::read(&bytes);
            // A thread's first call also sends a record with the thread's name.
            if call.header.kind == record::kind::CALL {
                latencies.push(call.end_ns - call.start_ns);
            }
        }
    }
    let median = |values: &mut Vec<u64>| {
        values.sort_unstable();
        values.get(values.len() / 2).copied().context("probes attach on this kernel, but do not fire")
    };
    Ok((median(&mut costs)?, median(&mut latencies)?))
}
