//! Checks a program that the machine's nvcc builds: its kernel's name and resources, and the line of its leak.

use super::*;

const SOURCE: &str = include_str!("../sources/selftest.cu");
const KERNEL: &str = "void selftest_shared<2048>(unsigned int*)";
/// From `sm_90` on, a cubin's shared memory can include this much that the driver leaves out.
const RESERVED_BYTES: u64 = 1024;

fn build(rig: &Rig) -> Result<Program> {
    let Some(nvcc) = &rig.toolkit.nvcc else { return absent("there is no nvcc on PATH or in /usr/local/cuda") };
    let (source, capability) = (rig.place("selftest.cu", SOURCE)?, &rig.machine["capability"]);
    let (binary, architecture) = (source.with_extension(""), format!("-arch=sm_{}{}", capability[0], capability[1]));
    let command = Program::new(nvcc).args(["-g", "-O1", "-allow-unsupported-compiler", &architecture, "-o"]);
    match rig.start(&command.args([&binary, &source])).and_then(|mut job| job.finish()) {
        Ok(()) => Ok(Program::new(binary)),
        Err(error) => absent(format!("{} cannot build for this GPU: {error:#}", nvcc.display())),
    }
}

pub fn check(table: &mut Table, rig: &Rig) -> Result<()> {
    let program = build(rig)?;
    let (mut alone, _) = rig.warm_up(&program)?;
    let known = alone.ask()?;
    alone.finish()?;
    table.note("its CUDA version", &known["version"]);
    table.note("the handle through which a kernel is launched", &known["handle"]);

    let Trace { known, report, .. } = rig.run(&program, NO_FLAGS)?;
    check_complete(table, &report);
    table.equal("errors, those at the exit included", 0, sum(&report["calls"], json!({}), "errors"));
    let kernel = first(&report["kernels"], json!({ "grid": known["grid"], "block": known["block"] }));
    table.equal("the kernel's name", KERNEL, &kernel["name"]);
    table.equal("its launches", &known["launches"], &kernel["count"]);
    table.equal("bytes never freed", &known["lost_bytes"], sum(&report["leaks"], json!({}), "bytes"));
    let own = all(&report["leaks"][0]["stack"]).find(|frame| shown(&frame["file"]).ends_with("selftest.cu"));
    table.equal("their line", &known["lost_line"], own.map(|frame| &frame["line"]));

    let check = "registers, shared memory and occupancy, by the driver";
    if known["threads"] == 0 {
        table.skip(check, NO_KERNEL_RAN);
    } else if kernel["architecture"].is_null() && !kernel["cubins"][0].is_null() {
        table.skip(check, &kernel["resources_note"]);
    } else {
        table.equal("registers, by the driver", &known["registers"], &kernel["registers"]);
        let (own, found) = (number(&known, "shared_bytes")?, &kernel["static_shared_bytes"]);
        let agrees = *found == own || *found == own + RESERVED_BYTES;
        table.holds("static shared bytes", format!("{own}, or {RESERVED_BYTES} more"), found, agrees);
        match &kernel["occupancy"]["blocks_per_multiprocessor"] {
            found if found.is_null() => table.skip("blocks on a multiprocessor", &kernel["resources_note"]),
            found => table.equal("blocks on a multiprocessor", &known["resident"], found),
        }
    }
    Ok(())
}
