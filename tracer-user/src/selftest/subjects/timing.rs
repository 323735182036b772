//! Checks `run --gpu-timing`, on kernels that take a known time.

use super::*;

/// How long each kernel takes, how often it runs, and the call that launches it.
const LAUNCHED: (Duration, u64, &str) = (Duration::from_millis(4), 5, "cuLaunchKernel");
const REPLAYED: (Duration, u64, &str) = (Duration::from_millis(6), 3, "cuGraphLaunch");
const BYTES: u64 = 8 * MIB;
const COPIES: u64 = 4;

pub fn work(_: &[OsString]) -> Result<Value> {
    let cuda = Cuda::in_context()?;
    let mut kernels = Kernels::load(&cuda)?;
    workload::ready()?;
    let (stream, buffer) = (kernels.stream, cuda.allocate(BYTES)?);
    (0..LAUNCHED.1).try_for_each(|_| kernels.spin(LAUNCHED.0))?;
    // SAFETY: each call writes its result, the handles are fresh, and every block is as large as what is done to it.
    unsafe {
        cuda.cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        kernels.spin(REPLAYED.0)?;
        let graph = out(|graph| cuda.cuStreamEndCapture(stream, graph))?;
        let executable = out(|executable| cuda.cuGraphInstantiateWithFlags(executable, graph, 0))?;
        (0..REPLAYED.1).try_for_each(|_| cuda.cuGraphLaunch(executable, stream))?;

        let pinned = out(|pointer| cuda.cuMemAllocHost_v2(pointer, BYTES))?;
        (0..COPIES).try_for_each(|_| cuda.cuMemcpyHtoDAsync_v2(buffer, pinned, BYTES, stream))?;
        kernels.wait()?;
        // The CPU touches a managed page first, so that the kernel's touch is a fault.
        if cuda.attribute(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY)? != 0 {
            kernels.counter = out(|address| cuda.cuMemAllocManaged(address, MIB, CU_MEM_ATTACH_GLOBAL))?;
            (kernels.counter as *mut u32).write_volatile(0);
            kernels.count([1; 3], [1; 3], 0)?;
        }
        cuda.cuCtxSynchronize()?;
    }
    Ok(json!({}))
}

pub fn check(table: &mut Table, rig: &Rig) -> Result<()> {
    let library = rig.options.cupti_library.clone().or_else(|| rig.toolkit.library("libcupti"));
    let mut flags = vec![OsStr::new("--gpu-timing")];
    flags.extend(library.iter().flat_map(|path| ["--cupti-lib".as_ref(), path.as_os_str()]));
    let report = rig.run(&rig.own("gpu-timing"), &flags)?.report;
    let (timing, notes) = (&report["gpu_timing"], &report["quality"]["notes"]);
    let note = |words: &str| all(notes).map(shown).find(|note| note.contains(words));
    if all(&timing["pids"]).count() == 0 {
        // The helper gives a reason when CUPTI is missing or taken. Silence means that the driver did not load it.
        ensure!(note("was heard from").is_none(), "the driver did not load the helper");
        return absent(note("no GPU timing").unwrap_or_else(|| shown(notes)));
    }
    table.note("CUPTI", library.map_or("from the library path".into(), |path| path.display().to_string()));
    check_complete(table, &report);
    table.equal("records lost", 0, &timing["lost_records"]);
    table.equal("CUPTI was flushed at the exit", true, note("The last GPU work").is_none());
    for (time, count, call) in [LAUNCHED, REPLAYED] {
        let (grid, known_ns) = ([time.as_micros() as u64, 1, 1], count * time.as_nanos() as u64);
        let found = first(&report["kernels"], json!({ "name": SPIN, "grid": grid }))["gpu_total_ns"].as_u64();
        table.near(&format!("ns on the GPU of {count} kernels of {time:?}"), known_ns, known_ns / 10, found);
        let row = first(&timing["work"], json!({ "grid": grid, "launched_by": call }));
        table.equal(&format!("those joined to {call}"), count, &row["count"]);
        let delays = ["start_delay_ns", "queue_delay_ns", "submit_delay_ns"].map(|name| &row[name]);
        table.note("their mean ns since the call, queued and submitted", delays);
    }
    let copies = first(&timing["work"], json!({ "direction": "HtoD", "launched_by": "cuMemcpyHtoDAsync" }));
    table.equal("bytes of copies joined to cuMemcpyHtoDAsync", COPIES * BYTES, &copies["bytes"]);
    let rate = copies["bytes_per_second"].as_f64().unwrap_or(0.0) / 1e9;
    table.holds("their GB/s", "0.1 to 10,000", format!("{rate:.1}"), (0.1..1e4).contains(&rate));
    match note("Unified-memory") {
        Some(refusal) => table.skip("unified memory", refusal),
        None => {
            let counts = ["gpu_fault", "migration"].map(|kind| sum(&timing["work"], json!({ "kind": kind }), "count"));
            table.note("faults and migrations of unified memory", counts);
        }
    }
    Ok(())
}
