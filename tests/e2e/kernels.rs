//! Names, streams, resources and occupancy of kernels, against NVIDIA's own tools and headers.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use gputrace::model::Occupancy;
use gputrace::probes::api::{self, Destination};
use gputrace::symbols::{Architecture, Resources};
use gputrace_testkit::kernels::{self, Flavour};
use gputrace_testkit::{Cuda, Linkage, Program, standins, tool, toolkit, workloads};
use serde_json::{Value, json};

use crate::harness::{self, Report, Trace, Tracer, assert_fields, frames, rows, text};

const V12: Linkage = Linkage::Shared(Cuda::V12);
const V13: Linkage = Linkage::Shared(Cuda::V13);
const NO_NVML: [&str; 2] = ["--nvml-lib", "/nonexistent/libnvidia-ml.so.1"];

/// The stand-in NVML has compute capability 8.0.
fn on_sm_80(trace: fn(&Program, &[&str]) -> Result<Trace>, program: &Program) -> Result<Trace> {
    trace(program, &["--nvml-lib", &standins(Cuda::V13)?.nvml.to_string_lossy()])
}

/// `cuobjdump -res-usage`, by symbol and architecture, in the report's words.
fn res_usage(file: &Path) -> Result<BTreeMap<String, BTreeMap<String, Value>>> {
    let listing = tool::run(kernels::cuobjdump()?.command().arg("-res-usage").arg(file))?;
    // A bare cubin is listed without its architecture.
    let (mut usage, mut architecture, mut symbol) = (BTreeMap::<_, BTreeMap<_, _>>::new(), "sm_80", "");
    for line in listing.lines().map(str::trim) {
        architecture = line.strip_prefix("arch = ").unwrap_or(architecture);
        symbol = line.strip_prefix("Function ").map_or(symbol, |name| name.trim_end_matches(':'));
        if line.starts_with("REG:") {
            let field = |name| line.split(' ').find_map(|field| field.strip_prefix(name)?.parse::<u64>().ok());
            let row = json!({"architecture": architecture, "registers": field("REG:"), "stack_bytes": field("STACK:"),
                             "static_shared_bytes": field("SHARED:"), "local_bytes": field("LOCAL:")});
            usage.entry(symbol.to_owned()).or_default().insert(architecture.to_owned(), row);
        }
    }
    Ok(usage)
}

#[track_caller]
fn launched_in<'a>(report: &'a Report, blocks: &Value) -> &'a Value {
    let row = rows(&report["kernels"]).iter().find(|row| row["grid"][0] == *blocks);
    row.unwrap_or_else(|| panic!("no grid of {blocks} in {:#}", report["kernels"]))
}

/// Every kernel has its name, shape and stream, the figures of each of its cubins, and those for `sm_80` as its own.
fn assert_kernels(Trace { report, totals, .. }: &Trace, program: &Program, architectures: usize) -> Result<()> {
    let usage = res_usage(&program.path)?;
    assert_eq!(rows(&totals["kernels"]).len(), 5);
    for kernel in rows(&totals["kernels"]) {
        let row = launched_in(report, &kernel["blocks"]);
        let streams = json!([{"pid": report["processes"][0]["pid"], "stream": totals["stream"], "count": 1}]);
        let launch = json!({"name": kernel["name"], "count": 1, "block": [kernel["threads"], 1, 1], "streams": streams,
                            "dynamic_shared_bytes": kernel["dynamic_shared_bytes"], "resources_note": null, "stack": null});
        assert_fields(row, &launch);
        // Relocatable code puts a prefix before the name of a static kernel.
        let (_, expected) =
            usage.iter().find(|(it, _)| it.ends_with(text(&kernel["symbol"]))).context("no such symbol")?;
        let cubins = rows(&row["cubins"]).iter().map(|it| (text(&it["architecture"]).to_owned(), it.clone()));
        assert_eq!((&cubins.collect::<BTreeMap<_, _>>(), expected.len()), (expected, architectures));
        assert_fields(row, &expected["sm_80"]);
    }
    // 164 KiB hold four blocks of 40,000 bytes and the reserved 1024. Each has four warps, of 64.
    let occupancy = json!({"percent": 25.0, "blocks_per_multiprocessor": 4, "limited_by": "shared_memory"});
    assert_eq!(launched_in(report, &json!(15))["occupancy"], occupancy);
    Ok(())
}

#[test]
fn resources_are_those_that_cuobjdump_prints() -> Result<()> {
    for (flavour, linkage, architectures) in [
        (Flavour::Cuda12, V12, 4),
        (Flavour::Cuda13, V13, 4),
        (Flavour::Cuda13, Linkage::StaticStripped, 4),
        (Flavour::Relocatable, V13, 1),
    ] {
        eprintln!("{flavour:?}, {linkage:?}");
        let program = kernels::kernel_shapes(flavour, linkage, linkage == Linkage::StaticStripped)?;
        let trace = on_sm_80(harness::run, &program)?;
        assert_kernels(&trace, &program, architectures)?;
        assert_eq!(launched_in(&trace.report, &json!(1))["streams"][0]["stream"], "default");
        assert_eq!(trace.report["call_stacks"], json!([]));
    }
    Ok(())
}

#[test]
fn a_late_attach_finds_names_and_resources_with_and_without_symbols() -> Result<()> {
    for (flavour, linkage) in [(Flavour::Cuda12, V12), (Flavour::Cuda13, V13)] {
        for stripped in [false, true] {
            eprintln!("{flavour:?}, stripped: {stripped}");
            let program = kernels::kernel_shapes(flavour, linkage, stripped)?;
            assert_kernels(&on_sm_80(harness::attach, &program)?, &program, 4)?;
        }
    }
    Ok(())
}

#[test]
fn a_kernel_whose_name_cannot_be_had_has_an_id_and_its_stack() -> Result<()> {
    let program = kernels::kernel_shapes(Flavour::Cuda13, Linkage::StaticStripped, true)?;
    let trace = harness::attach(&program, &[])?;
    let by_name: BTreeMap<_, _> = rows(&trace.report["kernels"]).iter().map(|row| (text(&row["name"]), row)).collect();
    assert_eq!(by_name.len(), 5);
    for (name, row) in by_name {
        assert!(name.starts_with("[unnamed kernel, handle 0x"), "{name}");
        assert_fields(row, &json!({"count": 1, "registers": null, "occupancy": null, "stack_end": null}));
        assert!(frames(row).iter().filter(|frame| frame["module"] == "kernel_shapes").count() >= 3, "{row}");
    }
    let printed = harness::output(harness::gputrace().arg("report").arg(&trace.capture))?.success()?.stdout;
    assert!(printed.contains("Kernels without a name"), "{printed}");
    Ok(())
}

#[test]
fn an_unknown_or_assumed_architecture_is_said() -> Result<()> {
    for (flavour, has_registers, note) in [
        (Flavour::Cuda13, false, "there are cubins for several"),
        (Flavour::Relocatable, true, "assume sm_80"),
        (Flavour::PtxOnly, false, "compiles its PTX"),
    ] {
        let trace = harness::run(&kernels::kernel_shapes(flavour, V13, false)?, &NO_NVML)?;
        let row = launched_in(&trace.report, &json!(12));
        assert_eq!([row["registers"].is_u64(), row["occupancy"].is_object()], [has_registers; 2], "{row}");
        assert!(text(&row["resources_note"]).contains(note), "{row}");
        let printed = harness::output(harness::gputrace().arg("report").arg(&trace.capture))?.success()?.stdout;
        assert!(printed.split_whitespace().collect::<Vec<_>>().join(" ").contains(note), "{printed}");
    }
    Ok(())
}

#[test]
fn a_cubin_is_read_from_its_file_or_from_memory_that_is_intact() -> Result<()> {
    let cubin = kernels::cubin()?;
    let mut workload = kernels::loaded_cubin()?.arg(&cubin).arg("_Z5tiledPf").spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &NO_NVML)?;
    harness::work(&mut workload)?;
    let report = tracer.stop()?.report;
    for blocks in [1, 2] {
        assert_fields(launched_in(&report, &json!(blocks)), &res_usage(&cubin)?["_Z5tiledPf"]["sm_80"]);
    }
    let overwritten = launched_in(&report, &json!(3));
    assert_fields(overwritten, &json!({"name": "tiled(float*)", "registers": null}));
    assert!(text(&overwritten["resources_note"]).contains("has been freed"), "{overwritten}");
    Ok(())
}

#[test]
fn occupancy_is_that_of_nvidias_calculator() -> Result<()> {
    let listing = tool::run(&mut kernels::occupancy_oracle()?.command())?;
    assert!(listing.lines().count() > 30_000);
    for line in listing.lines() {
        let fields = line.split(' ').map(str::parse).collect::<Result<Vec<u32>, _>>()?;
        let [major, minor, registers, shared, barriers, threads, dynamic, blocks, max_warps] = fields[..] else {
            panic!("{line}")
        };
        // As `cuobjdump` shows in the test above, these cubins add the reserved kibibyte.
        let shared_bytes = u64::from(shared) + if major >= 9 && shared != 0 { 1024 } else { 0 };
        let architecture = Architecture { major, minor, specific: false };
        let uses = Resources { architecture, registers, shared_bytes, stack_bytes: None, local_bytes: 0, barriers };
        let found = Occupancy::of((major, minor), &uses, threads.into(), dynamic.into()).context("no occupancy")?;
        let percent = 100.0 * f64::from(blocks * threads.div_ceil(32)) / f64::from(max_warps);
        assert_eq!((found.blocks_per_multiprocessor, found.percent), (blocks.into(), percent), "{line}");
    }
    Ok(())
}

/// The word that holds a function's stream, by the System V convention or the AAPCS64.
fn stream_word(parameters: &str) -> Option<u64> {
    let (limit, by_pointer) = if cfg!(target_arch = "aarch64") { (8, true) } else { (6, false) };
    let (mut registers, mut stack) = (0, limit);
    for parameter in parameters.split(',').map(str::trim) {
        let by_value = |name: &str| parameter.starts_with(name) && !parameter.contains('*');
        let sizes = [("dim3 ", 2), ("struct cudaExtent ", 3), ("struct cudaPitchedPtr ", 4)];
        let words = sizes.into_iter().find(|(name, _)| by_value(name)).map_or(1, |(_, words)| words);
        let words = if words > 2 && by_pointer { 1 } else { words };
        let next = if words <= 2 && registers + words <= limit { &mut registers } else { &mut stack };
        if by_value("cudaStream_t ") || by_value("CUstream ") {
            return Some(*next);
        }
        *next += words;
    }
    None
}

#[test]
fn all_queued_work_has_its_stream_read_where_the_headers_put_it() -> Result<()> {
    let mut checked = 0;
    for cuda in Cuda::ALL {
        let mut gcc = Command::new("gcc");
        gcc.args(["-E", "-P", "-D__CUDA_API_VERSION_INTERNAL", "-include", "cuda.h", "-include", "cuda_runtime_api.h"]);
        let source = tool::run(gcc.arg("-isystem").arg(toolkit(cuda)?.include).args(["-xc", "/dev/null"]))?;
        for (head, parameters) in source.split(';').filter_map(|declaration| declaration.rsplit_once('(')) {
            let Some(row) = head.split_whitespace().last().and_then(|name| api::row_for_symbol(name.as_bytes())) else {
                continue;
            };
            let Some(word) = stream_word(parameters) else { continue };
            let fetch =
                row.arguments.iter().map(|it| it.fetch).find(|fetch| fetch.slot == gputrace_ebpf::plan::slot::STREAM);
            match row.destination {
                Some(Destination::Stream) => assert_eq!(fetch.map(|it| it.word.into()), Some(word), "{}", row.symbol),
                None => assert!(!row.has_size() && row.releases().is_none(), "{} has no stream", row.symbol),
                other => assert_eq!(other, Some(Destination::UnreadStream), "{}", row.symbol),
            }
            checked += u32::from(fetch.is_some());
        }
    }
    assert!(checked > 300, "only {checked} declarations were understood");
    Ok(())
}

/// The code of a library's function, as it is in a process's memory.
fn code_of(pid: u32, library: &str, function: &str) -> Result<Vec<u8>> {
    let hex = |text: &str| u64::from_str_radix(text, 16);
    let maps = fs::read_to_string(format!("/proc/{pid}/maps"))?;
    let first = maps.lines().find(|line| line.contains(library)).with_context(|| format!("no {library} in {maps}"))?;
    let (base, path) = first.split('-').next().zip(first.split(' ').next_back()).context("a mapping has no range")?;
    let listing = tool::run(Command::new("nm").args(["--dynamic", "--defined-only", "--portability", path]))?;
    let mut symbols = listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let symbol = symbols.find(|words| words[0].split('@').next() == Some(function)).context("no such function")?;
    let mut code = vec![0; hex(symbol[3])? as usize];
    File::open(format!("/proc/{pid}/mem"))?.read_exact_at(&mut code, hex(base)? + hex(symbol[2])?)?;
    Ok(code)
}

#[test]
fn no_launches_leaves_launches_without_a_breakpoint_and_the_rest_exact() -> Result<()> {
    let mut workload = workloads::vector(V13)?.args(["--warm", "--leak"]).spawn()?;
    let pid = workload.pid();
    let functions = [
        ("/libcudart.so", "cudaLaunchKernel"),
        ("/libcuda.so", "cuLaunchKernel"),
        ("/libcuda.so", "cuLibraryGetKernel"),
        ("/libcudart.so", "cudaMalloc"),
    ];
    let code = || functions.iter().map(|(library, name)| code_of(pid, library, name)).collect::<Result<Vec<_>>>();
    let before = code()?;
    let tracer = Tracer::attach(&[pid], &["--no-launches"])?;
    let is_probed: Vec<_> = code()?.iter().zip(&before).map(|(now, before)| now != before).collect();
    assert_eq!(is_probed, [false, false, false, true]);
    harness::work(&mut workload)?;

    let report = tracer.stop()?.report;
    report.assert_complete();
    // Two rounds, each with three blocks of 200,000 bytes: two are copied in, and one out.
    let device = json!({"allocs": 6, "frees": 5, "bytes_allocated": 1_200_000});
    assert_fields(&report, &json!({"run": {"no_launches": true}, "kernels": [], "memory": {"device": device}}));
    assert_eq!(report.copies(), [("HtoD", (4, 800_000)), ("DtoH", (2, 400_000))].into());
    assert!(report.notes("--no-launches") && !report.counts().keys().any(|name| name.contains("Launch")));
    Ok(())
}

#[test]
fn no_launches_still_replays_the_memory_and_copies_of_graphs() -> Result<()> {
    let [all, report] = [&[][..], &["--no-launches"]].map(|flags| harness::run(&kernels::graphs(V13)?, flags));
    let (all, report) = (all?.report, report?.report);
    assert_eq!(report.copies(), [("HtoD", (100, 100_000)), ("DtoH", (1, 32))].into());
    assert_eq!(report["memory"], all["memory"]);
    assert_fields(&report, &json!({"kernels": [], "stream_captures": {"count": 4, "recorded": {"kernels": null}}}));
    assert_fields(&report["graphs"][0], &json!({"replays": 100, "copies": 100}));
    assert!(rows(&report["graphs"]).iter().all(|graph| graph["kernels"].is_null()), "{}", report["graphs"]);
    Ok(())
}
