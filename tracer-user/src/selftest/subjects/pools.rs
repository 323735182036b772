//! Checks stream-ordered pools and virtual memory.

use super::*;

const POOL_BLOCKS: [u64; 4] = [2 * MIB, 4 * MIB, 6 * MIB, 8 * MIB];
/// Granules that are reserved, and those of them that get memory.
const RESERVED: u64 = 8;
const CREATED: u64 = 4;

pub fn work_pools(_: &[OsString]) -> Result<Value> {
    let cuda = Cuda::in_context()?;
    if cuda.attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
        return absent("the device has no pools");
    }
    workload::ready()?;
    let device = cuda.device(0)?;
    // SAFETY: each call writes its result, the handles are fresh, and both attributes have 64 bits.
    unsafe {
        let stream = out(|stream| cuda.cuStreamCreate(stream, 0))?;
        let pool = out(|pool| cuda.cuDeviceGetDefaultMemPool(pool, device))?;
        let blocks = POOL_BLOCKS.map(|bytes| out(|address| cuda.cuMemAllocAsync(address, bytes, stream)));
        cuda.cuStreamSynchronize(stream)?;
        for (number, block) in blocks.into_iter().enumerate() {
            let block = block?;
            if number % 2 == 0 {
                cuda.cuMemFreeAsync(block, stream)?;
            }
        }
        cuda.cuStreamSynchronize(stream)?;
        let figure = |attribute| out(|bytes: *mut u64| cuda.cuMemPoolGetAttribute(pool, attribute, bytes.cast()));
        Ok(json!({
            "used": figure(CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?,
            "most_used": figure(CU_MEMPOOL_ATTR_USED_MEM_HIGH)?,
            "calls": cuda.take_tally(),
        }))
    }
}

pub fn check_pools(table: &mut Table, rig: &Rig) -> Result<()> {
    let trace = run_counted(table, rig, "pools")?;
    let (known, pool) = (&trace.known, &trace.report["pools"][0]);
    table.equal("the pool, and its device", json!(["default", 0]), [&pool["origin"], &pool["device"]]);
    table.equal("live bytes, by the driver", &known["used"], &pool["live_bytes"]);
    table.equal("their peak, by the driver", &known["most_used"], &pool["peak_bytes"]);
    Ok(())
}

/// Of the granules that it maps, the first is given back, the second is kept by its mapping alone, and the others stay.
pub fn work_virtual(_: &[OsString]) -> Result<Value> {
    let cuda = Cuda::in_context()?;
    if cuda.attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)? == 0 {
        return absent("the device has no virtual memory management");
    }
    workload::ready()?;
    let location = Location { kind: CU_MEM_LOCATION_TYPE_DEVICE, id: 0 };
    let properties = AllocationProperties { kind: CU_MEM_ALLOCATION_TYPE_PINNED, location, ..Default::default() };
    let free_before = cuda.free_bytes()?;
    // SAFETY: each call writes its result, and every range lies inside the reservation.
    unsafe {
        let granule = out(|it| cuda.cuMemGetAllocationGranularity(it, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM))?;
        let start = out(|address| cuda.cuMemAddressReserve(address, RESERVED * granule, 0, 0, 0))?;
        for number in 0..CREATED {
            let (handle, at) = (out(|it| cuda.cuMemCreate(it, granule, &properties, 0))?, start + number * granule);
            cuda.cuMemMap(at, granule, 0, handle, 0)?;
            cuda.cuMemSetAccess(at, granule, &Access { location, flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE }, 1)?;
            if number < 2 {
                cuda.cuMemRelease(handle)?;
            }
        }
        cuda.cuMemUnmap(start, granule)?;
        let taken = free_before as i64 - cuda.free_bytes()? as i64;
        Ok(json!({ "granule": granule, "taken": taken, "calls": cuda.take_tally() }))
    }
}

pub fn check_virtual(table: &mut Table, rig: &Rig) -> Result<()> {
    let trace = run_counted(table, rig, "virtual-memory")?;
    let Trace { known, report, .. } = &trace;
    let (granule, totals) = (number(known, "granule")?, &report["virtual_memory"][0]);
    table.equal("reserved bytes", RESERVED * granule, &totals["reserved_bytes"]);
    table.equal("mapped bytes", (CREATED - 1) * granule, &totals["mapped_bytes"]);
    table.equal("bytes that only a mapping keeps", granule, &totals["kept_by_mapping_bytes"]);
    table.equal("live device bytes", (CREATED - 1) * granule, &report["memory"]["device"]["live_bytes"]);
    table.note("fall in the device's free bytes, other processes included", &known["taken"]);
    Ok(())
}
