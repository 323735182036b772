//! Checks the machine's shared CUDA runtime: which of the driver's exports it calls, and how a trace of both layers
//! counts.

use std::ptr;

use super::{workload::breakpoints, *};
use crate::probes::api::{self, Layer};

const BYTES: u64 = 2 * MIB;
/// Calls of the runtime, each with the start of the name of the export that must do its work.
const SERVED_BY: [(&str, &str); 4] = [
    ("cudaMalloc", "cuMemAlloc"),
    ("cudaMemcpy", "cuMemcpy"),
    ("cudaDeviceSynchronize", "cuCtxSynchronize"),
    ("cudaFree", "cuMemFree"),
];

/// A workload that takes the runtimes to try as its arguments.
fn program(rig: &Rig, name: &str) -> Program {
    rig.own(name).args(rig.toolkit.library("libcudart")).args(rig.toolkit.sonames("libcudart"))
}

fn load(candidates: &[OsString]) -> Result<Cuda> {
    let runtime = candidates.iter().find_map(|name| Cuda::load(name).ok());
    runtime.map_or_else(|| absent("there is no libcudart that this driver runs. Put one on LD_LIBRARY_PATH"), Ok)
}

/// Makes each call through `step`, which is told its name. It leaves one block allocated.
fn call(runtime: &Cuda, mut step: impl FnMut(&str, &mut dyn FnMut() -> Result<()>) -> Result<()>) -> Result<()> {
    let (mut block, source) = (ptr::null_mut(), vec![0u8; BYTES as usize]);
    // SAFETY: both ends of the copy have `BYTES`, and the block is freed once.
    unsafe {
        step("cudaSetDevice", &mut || runtime.cudaSetDevice(0)).or_else(|error| match error.downcast_ref() {
            Some(Refusal { status, .. }) if *status == cudaErrorInsufficientDriver => {
                absent("the driver is too old for libcudart")
            }
            _ => Err(error),
        })?;
        step("cudaMalloc", &mut || runtime.cudaMalloc(&mut block, BYTES))?;
        step("cudaMemcpy", &mut || runtime.cudaMemcpy(block, source.as_ptr().cast(), BYTES, cudaMemcpyHostToDevice))?;
        step("cudaDeviceSynchronize", &mut || runtime.cudaDeviceSynchronize())?;
        step("cudaFree", &mut || runtime.cudaFree(block))?;
        runtime.cudaMalloc(&mut block, BYTES)
    }
}

pub fn work_watched(candidates: &[OsString]) -> Result<Value> {
    let (driver, runtime) = (Cuda::load_driver()?, load(candidates)?);
    let rows = api::rows().iter().filter(|row| row.layer == Layer::Driver);
    // SAFETY: these are the driver's functions, and it is never unloaded.
    unsafe { breakpoints::watch(rows.filter_map(|row| Some((row.symbol, driver.export(row.symbol)?)))) }?;
    workload::ready()?;
    let mut entered = json!({});
    call(&runtime, |name, call| breakpoints::entered_by(call).map(|names| entered[name] = json!(names)))?;
    Ok(json!({
        "library": runtime.export("cudaMalloc").and_then(cuda::locate).map(|(file, _)| file),
        // SAFETY: the call writes its result.
        "version": unsafe { out(|version| runtime.cudaRuntimeGetVersion(version)) }?,
        "entered": entered,
    }))
}

pub fn check_order(table: &mut Table, rig: &Rig) -> Result<()> {
    let known = rig.alone(&program(rig, "call-order"))?;
    let entered = &known["entered"];
    table.note("runtime", format!("{}, version {}", shown(&known["library"]), known["version"]));
    table.note("exports that the first call, cudaSetDevice, enters in order", &entered["cudaSetDevice"]);
    for (call, export) in SERVED_BY {
        let is_served = all(&entered[call]).any(|name| shown(name).starts_with(export));
        table.holds(&format!("those that {call} enters"), format!("{export}… among them"), &entered[call], is_served);
    }
    let start: Vec<_> = all(&entered["cudaSetDevice"]).chain(all(&entered["cudaMalloc"])).map(shown).collect();
    let [retained, current] =
        ["cuDevicePrimaryCtxRetain", "cuCtxSetCurrent"].map(|it| start.iter().position(|name| name == it));
    table.note("the context is retained before it is made current", retained.is_some() && retained < current);
    Ok(())
}

pub fn work(candidates: &[OsString]) -> Result<Value> {
    let (_driver, runtime) = (Cuda::load_driver()?, load(candidates)?);
    workload::ready()?;
    call(&runtime, |_, call| call())?;
    Ok(json!({ "calls": runtime.take_tally() }))
}

pub fn check(table: &mut Table, rig: &Rig) -> Result<()> {
    let program = program(rig, "runtime");
    let mut tracing = rig.attach_to(&program)?;
    let known = tracing.workload.ask()?;
    let mut trace = tracing.see_out(known)?;
    let calls = trace.report["calls"].take();
    // At the exit the runtime calls the driver with no call of the program's around it.
    let (own, teardown): (Vec<_>, Vec<_>) = all(&calls).partition(|row| row["layer"] == "runtime");
    table.note(
        "calls into the driver outside any of the runtime's",
        teardown.iter().map(|row| &row["name"]).collect::<Vec<_>>(),
    );
    table.equal("errors among those", 0, sum(&calls, json!({ "layer": "driver" }), "errors"));
    trace.report["calls"] = json!(own);
    check_calls(table, &trace);
    let device = &trace.report["memory"]["device"];
    table.equal("blocks allocated and freed, each once", [2, 1], [&device["allocs"], &device["frees"]]);
    let malloc =
        first(&first(&trace.report["tree"], json!({ "name": "main" }))["children"], json!({ "name": "cudaMalloc" }));
    table.equal("cuMemAlloc inside cudaMalloc", 2, sum(&malloc["children"], json!({ "name": "cuMemAlloc" }), "count"));

    // This is all that is seen of a runtime that is linked in and stripped.
    let report = rig.run(&program, &["--layers", "driver"])?.report;
    check_complete(table, &report);
    let on_first = sum(&report["ledgers"], json!({ "space": "device", "device": 0 }), "bytes_allocated");
    table.equal("bytes on device 0, by the driver's probes alone", 2 * BYTES, on_first);
    Ok(())
}
