//! Checks kernels' names and shapes, and graphs. The device counts the threads that it runs, which a report must add up
//! to.

use std::ptr;

use super::*;

/// The grid, the block, the dynamic shared bytes, and how often each is launched.
const SHAPES: [([u32; 3], [u32; 3], u32, u64); 3] =
    [([7, 1, 1], [64, 1, 1], 0, 100), ([2, 3, 4], [8, 4, 2], 512, 3), ([1, 1, 1], [256, 1, 1], 4096, 1)];
const BLOCK: [u32; 3] = [32, 1, 1];
const CAPTURED_GRID: [u32; 3] = [3, 1, 1];
const BUILT_GRID: [u32; 3] = [5, 1, 1];
const PATCHED_GRID: [u32; 3] = [9, 1, 1];
const CAPTURED_LAUNCHES: u64 = 2;
const REPLAYS: u64 = 6;
const COPY_BYTES: u64 = 4096;

pub fn work_kernels(_: &[OsString]) -> Result<Value> {
    let cuda = Cuda::in_context()?;
    let kernels = Kernels::load(&cuda)?;
    workload::ready()?;
    for (grid, block, shared_bytes, launches) in SHAPES {
        (0..launches).try_for_each(|_| kernels.count(grid, block, shared_bytes))?;
    }
    let stream = format!("{:#x}", kernels.stream as usize);
    Ok(json!({ "threads": kernels.threads()?, "stream": stream, "calls": cuda.take_tally() }))
}

pub fn check_kernels(table: &mut Table, rig: &Rig) -> Result<()> {
    let trace = run_counted(table, rig, "kernels")?;
    let rows = &trace.report["kernels"];
    table.equal("name", COUNT, &rows[0]["name"]);
    table.equal("stream", &trace.known["stream"], &rows[0]["streams"][0]["stream"]);
    let handles = ["stream", "module"].map(|kind| sum(&trace.report["handles"], json!({ "kind": kind }), "count"));
    table.equal("streams and modules never destroyed", [1, 1], handles);
    for (grid, block, shared_bytes, launches) in SHAPES {
        let shape = json!({ "name": COUNT, "grid": grid, "block": block, "dynamic_shared_bytes": shared_bytes });
        let check = format!("launches of {grid:?} blocks of {block:?}, with {shared_bytes} shared bytes");
        table.equal(&check, launches, &first(rows, shape)["count"]);
    }
    check_threads(table, &trace);
    Ok(())
}

/// Replays a graph that it has captured, and one that it has built by hand, before and after it changes that one as XLA does.
pub fn work_graphs(_: &[OsString]) -> Result<Value> {
    let cuda = Cuda::in_context()?;
    let kernels = Kernels::load(&cuda)?;
    workload::ready()?;
    let (stream, buffer) = (kernels.stream, cuda.allocate(COPY_BYTES)?);
    // SAFETY: each call writes its result, the handles are fresh, and both ends of the copy have `COPY_BYTES`.
    unsafe {
        let pinned = out(|pointer| cuda.cuMemAllocHost_v2(pointer, COPY_BYTES))?;
        cuda.cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        cuda.cuMemcpyHtoDAsync_v2(buffer, pinned, COPY_BYTES, stream)?;
        (0..CAPTURED_LAUNCHES).try_for_each(|_| kernels.count(CAPTURED_GRID, BLOCK, 0))?;
        let captured = out(|graph| cuda.cuStreamEndCapture(stream, graph))?;

        let built = out(|graph| cuda.cuGraphCreate(graph, 0))?;
        let add = |kernel: &_| out(|node| cuda.cuGraphAddKernelNode(node, built, ptr::null(), 0, kernel));
        let node = kernels.as_node(BUILT_GRID, BLOCK, add)?;
        let instantiate = |graph| out(|executable| cuda.cuGraphInstantiateWithFlags(executable, graph, 0));
        let replay = |executable| (0..REPLAYS).try_for_each(|_| cuda.cuGraphLaunch(executable, stream));
        let (captured, built) = (instantiate(captured)?, instantiate(built)?);
        replay(captured)?;
        replay(built)?;
        kernels.as_node(PATCHED_GRID, BLOCK, |kernel| cuda.cuGraphExecKernelNodeSetParams(built, node, kernel))?;
        replay(built)?;
    }
    Ok(json!({ "threads": kernels.threads()?, "calls": cuda.take_tally() }))
}

pub fn check_graphs(table: &mut Table, rig: &Rig) -> Result<()> {
    let trace = run_counted(table, rig, "graphs")?;
    let report = &trace.report;
    let launches = |grid| sum(&report["kernels"], json!({ "name": COUNT, "grid": grid }), "count");
    table.equal("replays", 3 * REPLAYS, sum(&report["graphs"], json!({ "unknown_replays": 0 }), "replays"));
    table.equal("kernels of the captured graph", CAPTURED_LAUNCHES * REPLAYS, launches(CAPTURED_GRID));
    let copied = sum(&report["copies"], json!({ "direction": "HtoD" }), "bytes");
    table.equal("bytes that it copied", REPLAYS * COPY_BYTES, copied);
    table.equal("kernels of the graph that was built by hand", REPLAYS, launches(BUILT_GRID));
    table.equal("those after its node was given another shape", REPLAYS, launches(PATCHED_GRID));
    check_threads(table, &trace);
    Ok(())
}

fn check_threads(table: &mut Table, Trace { known, report, .. }: &Trace) {
    let threads = matching(&report["kernels"], json!({ "name": COUNT })).map(|row| {
        let factors = all(&row["grid"]).chain(all(&row["block"])).chain([&row["count"]]);
        factors.map(|factor| factor.as_u64().unwrap_or(0)).product::<u64>()
    });
    match known["threads"] == 0 {
        true => table.skip("threads, as the device counted them", NO_KERNEL_RAN),
        false => table.equal("threads, as the device counted them", &known["threads"], threads.sum::<u64>()),
    }
}
