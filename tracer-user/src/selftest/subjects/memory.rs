//! Checks blocks in each memory space, a context that takes its block with it, calls that fail, and copies.

use super::*;

const KEPT_BYTES: u64 = 6 * MIB;
const SCRATCH_BYTES: u64 = 10 * MIB;
const SCRATCH_BLOCKS: u64 = 5;
const RELEASED_BYTES: u64 = 4 * MIB;
const MANAGED_BYTES: u64 = 2 * MIB;
const COPY_BYTES: u64 = MIB;
const PINNED_COPIES: u64 = 4;
const ROWS: u64 = 100;
const TOO_MANY_BYTES: u64 = 1 << 42;

pub fn work(_: &[OsString]) -> Result<Value> {
    let cuda = Cuda::driver()?;
    workload::ready()?;
    let (device, sent) = (cuda.device(0)?, vec![0x5au8; COPY_BYTES as usize]);
    let mut returned = vec![0u8; sent.len()];
    // SAFETY: each call writes its results, and each end of a copy has `COPY_BYTES`. The driver refuses the second free.
    unsafe {
        // This context ends before the primary one begins, since each takes much memory.
        let context = out(|context| cuda.cuCtxCreate_v2(context, 0, device))?;
        cuda.allocate(RELEASED_BYTES)?;
        cuda.cuCtxDestroy_v2(context)?;

        cuda.enter(0)?;
        let kept = cuda.allocate(KEPT_BYTES)?;
        let pitch = out(|pitch| cuda.cuMemAllocPitch_v2(&mut 0, pitch, 1000, ROWS, 4))?;
        let mut scratch = 0;
        for _ in 0..SCRATCH_BLOCKS {
            scratch = cuda.allocate(SCRATCH_BYTES)?;
            cuda.cuMemFree_v2(scratch)?;
        }
        let status = |result: Result<()>| result.err().and_then(|it| it.downcast::<Refusal>().ok()).map(|it| it.status);
        let second_free = status(cuda.cuMemFree_v2(scratch));
        let too_large = status(cuda.allocate(TOO_MANY_BYTES).map(drop));
        let has_managed = cuda.attribute(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY)? != 0;
        if has_managed {
            cuda.cuMemAllocManaged(&mut 0, MANAGED_BYTES, CU_MEM_ATTACH_GLOBAL)?;
        }

        let pinned = out(|pointer| cuda.cuMemAllocHost_v2(pointer, COPY_BYTES))?;
        for _ in 0..PINNED_COPIES {
            cuda.cuMemcpyHtoD_v2(kept, pinned, COPY_BYTES)?;
        }
        cuda.cuMemcpyHtoD_v2(kept, sent.as_ptr().cast(), COPY_BYTES)?;
        cuda.cuMemcpyDtoD_v2(kept + COPY_BYTES, kept, COPY_BYTES)?;
        cuda.cuMemcpy(returned.as_mut_ptr() as u64, kept + COPY_BYTES, COPY_BYTES)?;
        ensure!(returned == sent, "what was copied to the device came back changed");
        Ok(json!({
            "kept_bytes": out(|bytes| cuda.cuMemGetAddressRange_v2(&mut 0, bytes, kept))?,
            "pitched_bytes": pitch * ROWS,
            "has_managed": has_managed,
            "second_free": second_free,
            "too_large": too_large,
            "calls": cuda.take_tally(),
        }))
    }
}

pub fn check(table: &mut Table, rig: &Rig) -> Result<()> {
    let trace = run_counted(table, rig, "memory")?;
    let Trace { known, report, .. } = &trace;
    let (memory, leaks) = (&report["memory"], &report["leaks"]);
    let pitched = number(known, "pitched_bytes")?;
    let live = number(known, "kept_bytes")? + pitched;
    table.equal("live device bytes, by the driver", live, &memory["device"]["live_bytes"]);
    table.equal("their peak", KEPT_BYTES + pitched + SCRATCH_BYTES, &memory["device"]["peak_bytes"]);
    table.equal("device blocks freed", SCRATCH_BLOCKS, &memory["device"]["frees"]);
    table.equal("bytes that went with their context", RELEASED_BYTES, &memory["device"]["released_bytes"]);
    table.equal("pinned bytes never freed", COPY_BYTES, sum(leaks, json!({ "space": "pinned" }), "bytes"));
    match known["has_managed"] == true {
        true => table.equal("managed bytes never freed", MANAGED_BYTES, &memory["managed"]["live_bytes"]),
        false => table.skip("managed memory", "the device has none"),
    }
    let whole = all(leaks).filter(|leak| leak["stack_end"].is_null() && all(&leak["stack"]).count() > 1);
    table.equal("leaks with a whole stack", 4 + usize::from(known["has_managed"] == true), whole.count());

    match known["too_large"] == CUDA_ERROR_OUT_OF_MEMORY {
        true => table.equal("bytes that were refused", TOO_MANY_BYTES, &report["out_of_memory"][0]["requested_bytes"]),
        false => table.skip("running out of memory", format!("the driver's error was {}", known["too_large"])),
    }
    match known["second_free"].is_null() {
        false => table.equal("a second free is called", "double", &report["bad_frees"][0]["kind"]),
        true => table.skip("a second free", "the driver took it"),
    }

    for (direction, host_memory, copies) in [
        ("HtoD", Some("pinned"), PINNED_COPIES),
        ("HtoD", Some("pageable"), 1),
        ("DtoD", None, 1),
        ("DtoH", Some("pageable"), 1),
    ] {
        let row = first(&report["transfers"], json!({ "direction": direction, "host_memory": host_memory }));
        let kind = [direction].into_iter().chain(host_memory).collect::<Vec<_>>().join(", ");
        table.equal(&format!("bytes copied: {kind}"), copies * COPY_BYTES, &row["bytes"]);
    }
    Ok(())
}
