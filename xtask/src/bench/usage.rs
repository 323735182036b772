//! What a tracer itself takes, read from `/proc`.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The number after `name:` in a file of `/proc`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next()?.parse().ok())
}

/// The peak of its resident set, plus its BPF maps. The ring buffer is in both, and is mapped twice.
pub fn memory_bytes(pid: u32) -> Result<u64> {
    let resident = field(&fs::read_to_string(format!("/proc/{pid}/status"))?, "VmHWM").context("it has exited")?;
    let infos =
        fs::read_dir(format!("/proc/{pid}/fdinfo"))?.flatten().filter_map(|fd| fs::read_to_string(fd.path()).ok());
    let maps: BTreeMap<u64, u64> =
        infos.filter_map(|info| Some((field(&info, "map_id")?, field(&info, "memlock")?))).collect();
    Ok(resident * 1024 + maps.values().sum::<u64>())
}

/// Of the threads that it has now.
pub fn cpu_ns(pid: u32) -> Result<u64> {
    threads_cpu_ns(pid, |_| true)
}

/// Of those whose name is wanted.
pub fn threads_cpu_ns(pid: u32, is_wanted: fn(&str) -> bool) -> Result<u64> {
    let is_named =
        |thread: &fs::DirEntry| fs::read_to_string(thread.path().join("comm")).is_ok_and(|it| is_wanted(it.trim_end()));
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten().filter(is_named);
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    Ok(stats.filter_map(|stat| stat.split_whitespace().next()?.parse::<u64>().ok()).sum())
}

/// A process and its descendants.
pub fn family(pid: u32) -> Vec<u32> {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    children.split_whitespace().flat_map(str::parse).flat_map(family).chain([pid]).collect()
}

/// Runs a command, and returns the peak of its resident set.
pub fn peak_bytes(command: &mut Command) -> Result<i64> {
    // A child begins with the peak of the process that started it, so that is brought down first.
    // SAFETY: it only gives free memory back to the kernel.
    unsafe { libc::malloc_trim(0) };
    fs::write("/proc/self/clear_refs", "5")?;
    let (pid, mut status) = (command.spawn()?.id().try_into()?, 0);
    // SAFETY: `rusage` is all integers, and both pointers are to locals.
    let (reaped, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(pid, &raw mut status, 0, &raw mut usage), usage)
    };
    ensure!(reaped == pid && status == 0, "{command:?} failed");
    Ok(usage.ru_maxrss * 1024)
}
