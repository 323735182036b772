//! `gputrace doctor`: says what works on this machine, and what would be probed in a process.

use std::{
    collections::BTreeSet,
    fmt::Write as _,
    io::{self, Write as _},
    path::PathBuf,
};

use anyhow::Result;

use super::ignore_closed_pipe;
use crate::{
    collect::ahead,
    probes::{self, Hazard, Kernel, Links, Placement, ProbePlan, Tracer},
    samplers,
    symbols::{AddressSpace, Elf, ElfCache},
    target::{Pid, Process, Ptracer},
    text::{self, printable},
};

/// Prints every finding, and then fails if tracing would.
pub fn doctor(pid: Option<u32>, host: bool, nvml_library: Option<PathBuf>) -> Result<()> {
    let process = pid.map(|pid| Process::open(Pid(pid))).transpose()?;
    let mut page = Page::default();
    page.line("gputrace", env!("CARGO_PKG_VERSION"));
    page.line("kernel", probes::kernel::release());
    let tracing = check_tracing(&mut page);
    if tracing.is_err() {
        page.line("tracing", "does not work here; the reason is at the end");
        page.line("dump", "needs no BPF, only the right to ptrace the process");
    }
    match samplers::survey_nvml(nvml_library) {
        Ok(gpus) => {
            for (gpu, shares_memory) in gpus {
                let [name, uuid] = [gpu.name, gpu.uuid].map(|text| text.unwrap_or("n/a".into()));
                page.line("NVML", format_args!("GPU {}: {name}, {uuid}", gpu.index));
                if shares_memory {
                    page.line("", "shares the host's memory, so no report says how full it is or will be");
                }
            }
        }
        Err(reason) => page.line("NVML", format_args!("absent, which tracing does not mind. {reason}")),
    }
    page.line("reports", "work without root or a GPU");
    if let Some(process) = process {
        check_process(&mut page, &process, host);
    }
    ignore_closed_pipe(io::stdout().write_all(page.0.as_bytes()))?;
    tracing
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn line(&mut self, topic: &str, finding: impl ToString) {
        let _ = writeln!(self.0, "{topic:<15}{}", printable(&finding.to_string()));
    }
}

/// Loads the real programs, and fires them on gputrace itself.
fn check_tracing(page: &mut Page) -> Result<()> {
    let (mut tracer, mut ring) = Tracer::load(probes::Options::default())?;
    let cost = probes::calibrate(&mut tracer, &mut ring, &mut Links::default())?;
    page.line("tracing", "works: the BPF programs load, and probes fire");
    page.line(
        "links",
        match tracer.programs.link_kind() {
            probes::LinkKind::Perf => {
                "perf: detaching goes on after gputrace exits, and Linux 6.6 or later makes it quick"
            }
            kind => kind.name(),
        },
    );
    page.line("programs", tracer.programs.object().name());
    tracer.shortcomings().into_iter().for_each(|sentence| page.line("limit", sentence));
    let mut costs = vec![format!("entry {}", text::duration(cost.entry_ns))];
    costs.extend(cost.call_ns.map(|ns| format!("entry and return {}", text::duration(ns))));
    costs.push(format!("{} more where stepped", text::duration(cost.step_ns)));
    page.line("probe cost", costs.join(", "));
    Ok(())
}

fn check_process(page: &mut Page, process: &Process, host: bool) {
    page.0.push('\n');
    page.line("process", format_args!("{}: {}", process.pid(), process.command().unwrap_or_default()));
    let options = &probes::Options { host, host_copies: host.then_some(0), ..probes::Options::default() };
    let (mut space, mut files) = (AddressSpace::default(), ElfCache::default());
    for (mapping, error) in space.update(process, process.mappings().unwrap_or_default(), &mut files) {
        page.line("unreadable", format_args!("{}: {error}", mapping.path.display()));
    }
    let plans: Vec<_> = space.modules().map(|module| (&module.elf, ProbePlan::of(&module.elf, options))).collect();
    let hazard = Kernel::inspect().map(|kernel| Hazard::of(process, plans.iter().map(|(_, plan)| plan), &kernel));
    page.line(
        "return probes",
        match hazard {
            Ok(None) => "no hazard found".into(),
            Ok(Some(hazard)) => format!("not used: {}", hazard.reason()),
            Err(error) => format!("unknown: {error}"),
        },
    );
    if let Some(debugger) = Ptracer::of(process.pid()).filter(Ptracer::is_debugger) {
        page.line("debugger", format_args!("{debugger}: attach would set no probe until it detaches"));
    }
    let is_program = |elf: &Elf| process.executable().is_some_and(|program| program.as_os_str() == &*elf.path);
    let movers = plans.iter().filter(|(elf, _)| probes::copied::moves_itself(elf, is_program(elf)));
    for path in movers.map(|(elf, _)| &elf.path).collect::<BTreeSet<_>>() {
        page.line("copied code", format_args!("{path} can move its code, and gets no probes until it has"));
    }
    if plans.iter().all(|(_, plan)| plan.sites.is_empty()) {
        page.line("CUDA", "no library with CUDA functions is loaded yet; attach would wait for one");
    }
    for (elf, plan) in &plans {
        list_sites(page, elf, plan, "");
    }
    for elf in ahead::expected(process, &space, &mut files) {
        list_sites(page, &elf, &ProbePlan::of(&elf, options), ", not loaded yet and probed ahead");
    }
}

fn list_sites(page: &mut Page, elf: &Elf, plan: &ProbePlan, remark: &str) {
    if !plan.has_sites() && plan.uncovered.is_empty() {
        return;
    }
    let sites: Vec<_> = plan.sites.iter().chain(&plan.host_sites).collect();
    let stepped = sites.iter().filter(|site| site.is_stepped()).count();
    let functions = text::counted(sites.len() as u64, "function");
    let _ = writeln!(page.0, "\n{}{remark}: {functions}, {stepped} stepped", printable(&elf.path));
    let mut rows: Vec<_> =
        sites.iter().flat_map(|site| site.symbols.iter().map(move |symbol| (symbol, site))).collect();
    for function in &plan.uncovered {
        let _ = writeln!(page.0, "  {function:<42}not covered: its code cannot be followed or probed");
    }
    rows.sort_by_key(|(symbol, _)| *symbol);
    for (symbol, site) in rows {
        let (offset, how) = match site.placement {
            Placement::Emulated(offset) => (format!("+{offset}"), "emulated".into()),
            Placement::Stepped(obstacle) => ("+0".into(), format!("stepped: {}", obstacle.reason())),
            Placement::Forwarded => (String::new(), format!("counted at {}, to which it jumps", site.row.name)),
        };
        let _ = writeln!(page.0, "  {symbol:<42}{:<9}{:>#10x}{offset:<5}{how}", site.row.layer.name(), site.address);
    }
}
