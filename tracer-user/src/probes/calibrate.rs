//! Measures what a probe costs here, by putting the real programs on functions of gputrace's own.

use std::hint::black_box;

use anyhow::{Context, Result};
use gputrace_ebpf::{
    control::{Cookie, MAX_PROCESSES, ProcessControl},
    record::Call,
};

use super::{Hazard, Links, ProbeCost, Program, Ring, Tracer, api};
use crate::target::clock::thread_cpu_ns;
use crate::{
    symbols::Elf,
    sys::asm::{emulated_call, emulated_entry, stepped_entry},
    target::{Process, ProcessId},
};

/// The process number of the calibration, which no traced process has.
pub const CALIBRATION: ProcessId = ProcessId(MAX_PROCESSES as u16 - 1);
const ROUNDS: usize = 15;
/// Few enough for the smallest buffer.
const CALLS: u64 = 40;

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
        while let Some(record) = ring.next() {
            let call: Call = gputrace_ebpf::record::read(&record);
            // A thread's first call also brings word of the thread.
            if call.header.kind == gputrace_ebpf::record::kind::CALL {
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
