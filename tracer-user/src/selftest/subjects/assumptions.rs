//! Checks what gputrace assumes of the driver, and NVIDIA does not document.

use std::{
    ffi::CString,
    fs::File,
    io,
    os::{fd::AsRawFd, unix::fs::FileExt},
    ptr,
};

use procfs::process::{MMapPath, Process};

use super::*;
use crate::probes::api::{self, Layer};

pub fn work(_: &[OsString]) -> Result<Value> {
    let cuda = Cuda::in_context()?;
    workload::ready()?;
    let block = cuda.allocate(2 * MIB)?;
    Ok(json!({
        "copies_in_heap": copies_in_heap(block).ok(),
        "is_readable": is_readable(block)?,
        "lookups": look_up(&cuda).unwrap_or_else(|error| json!({ "refused": format!("{error:#}") })),
    }))
}

pub fn check(table: &mut Table, rig: &Rig) -> Result<()> {
    let known = rig.alone(&rig.own("driver"))?;
    table.equal("the CPU can read device memory", false, &known["is_readable"]);
    table.note("words in the main heap that hold a device block's address", &known["copies_in_heap"]);
    let lookups = &known["lookups"];
    if let Some(reason) = lookups.get("refused") {
        table.skip("cuGetProcAddress after cuInit", reason);
        return Ok(());
    }
    table.at_least("answers of cuGetProcAddress after cuInit", 1, number(lookups, "answers")?);
    table.equal("those that are no export", json!([]), &lookups["private"]);
    table.equal("those that are an export which gputrace does not know", json!([]), &lookups["unknown"]);
    Ok(())
}

/// Asks for each traced function as a runtime would. A probe on an export sees the call only if that is the answer.
fn look_up(cuda: &Cuda) -> Result<Value> {
    let rows = || api::rows().iter().filter(|row| row.layer == Layer::Driver);
    let symbols = rows().flat_map(|row| ["", "_ptds", "_ptsz"].map(|ending| format!("{}{ending}", row.symbol)));
    let probed: BTreeSet<_> = symbols.filter_map(|symbol| cuda.export(&symbol)).collect();
    let (mut answers, mut private, mut unknown) = (0, BTreeSet::new(), BTreeSet::new());
    // SAFETY: the call writes its result.
    let version = unsafe { out(|version| cuda.cuDriverGetVersion(version)) }?;
    for name in rows().map(|row| row.name).collect::<BTreeSet<_>>() {
        for flags in [CU_GET_PROC_ADDRESS_LEGACY_STREAM, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM] {
            let (symbol, mut function) = (CString::new(name)?, ptr::null_mut());
            // SAFETY: the name is terminated, and the call writes both results.
            match unsafe { cuda.cuGetProcAddress_v2(symbol.as_ptr(), &mut function, version, flags.into(), &mut 0) } {
                Err(error) if !error.is::<Refusal>() => return Err(error),
                // This driver is older than the function.
                _ if function.is_null() => continue,
                _ => answers += 1,
            }
            match cuda::locate(function).and_then(|(_, symbol)| symbol) {
                _ if probed.contains(&function) => {}
                Some(symbol) => drop(unknown.insert(symbol)),
                None => drop(private.insert(name)),
            }
        }
    }
    Ok(json!({ "answers": answers, "private": private, "unknown": unknown }))
}

/// Whether the CPU can read an address. The kernel does the reading, so a bad address is an error and not a signal.
fn is_readable(address: u64) -> Result<bool> {
    let (_reader, writer) = io::pipe()?;
    // SAFETY: `write` checks the address, and the pipe has room for a byte.
    Ok(unsafe { libc::write(writer.as_raw_fd(), address as *const _, 1) } == 1)
}

/// Counts the words of the heap that hold `address`. The workload keeps it on its stack alone, so any copy is the
/// driver's.
fn copies_in_heap(address: u64) -> Result<usize> {
    let (memory, mut page, mut copies) = (File::open("/proc/self/mem")?, [0; 4096], 0);
    for map in Process::myself()?.maps()?.into_iter().filter(|map| map.pathname == MMapPath::Heap) {
        for at in (map.address.0..map.address.1).step_by(page.len()) {
            if memory.read_exact_at(&mut page, at).is_ok() {
                copies += page.as_chunks().0.iter().filter(|word| u64::from_ne_bytes(**word) == address).count();
            }
        }
    }
    Ok(copies)
}
