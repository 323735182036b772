//! Finds processes by name, by cgroup, by descent, and by their use of CUDA.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;

use super::{Pid, Process};

const CGROUP_ROOT: &str = "/sys/fs/cgroup";

/// Lists every process with its parent, except gputrace and its own children.
pub fn with_parents() -> Vec<(Pid, Pid)> {
    let stats = procfs::process::all_processes().into_iter().flatten().flatten().filter_map(|found| found.stat().ok());
    let all = stats.map(|stat| (Pid(stat.pid as u32), Pid(stat.ppid as u32)));
    all.filter(|(pid, parent)| ![pid.0, parent.0].contains(&std::process::id())).collect()
}

/// Lists a process and its ancestors, nearest first.
pub(crate) fn lineage(pid: Pid) -> impl Iterator<Item = Pid> {
    let above = |pid: &Pid| Some(Pid(procfs::process::Process::new(pid.0 as i32).ok()?.stat().ok()?.ppid as u32));
    std::iter::successors(Some(pid), above)
}

/// The processes that can be traced and that `wanted` accepts. Each is opened before it is tested, so that a reused PID
/// cannot put another in its place.
fn matching(wanted: impl Fn(&Process) -> bool) -> Vec<Process> {
    with_parents().into_iter().filter_map(|(pid, _)| Process::open(pid).ok()).filter(wanted).collect()
}

/// Finds the processes whose name or command line matches. The shell and the `sudo` above gputrace have the pattern in
/// their command lines too, and are left out.
pub fn by_name(pattern: &Regex) -> Result<Vec<Process>> {
    let own = Process::myself()?;
    let ancestors: Vec<_> = lineage(own.pid()).collect();
    let found = matching(|process| {
        !ancestors.contains(&process.pid())
            && [process.name(), process.command()].iter().flatten().any(|text| pattern.is_match(text))
            && process.executable() != own.executable()
    });
    ensure!(
        !found.is_empty(),
        "no process has `{pattern}` in its name or command line. `gputrace attach` alone lists those that use CUDA"
    );
    Ok(found)
}

/// Finds the processes of a cgroup and of the cgroups below it. The path is a folder, or is as `/proc/PID/cgroup` shows
/// it.
pub fn in_cgroup(path: &Path) -> Result<Vec<Process>> {
    let mounted = Path::new(CGROUP_ROOT).join(path.strip_prefix("/").unwrap_or(path));
    let folder = [path, &mounted].into_iter().find(|folder| folder.join("cgroup.procs").is_file());
    let folder = folder.with_context(|| {
        format!("{} is no cgroup. Give a folder under {CGROUP_ROOT}, or the path in /proc/PID/cgroup", path.display())
    })?;
    let opened: Vec<_> = members(folder).into_iter().filter_map(|pid| Process::open(pid).ok()).collect();
    // A PID may have changed hands between the listing and the opening.
    let members = members(folder);
    let is_member = |process: &Process| members.contains(&process.pid()) && !process.has_exited();
    let found: Vec<_> = opened.into_iter().filter(is_member).collect();
    ensure!(!found.is_empty(), "the cgroup {} holds no process that gputrace can see", folder.display());
    Ok(found)
}

fn members(cgroup: &Path) -> Vec<Pid> {
    let (mut pids, mut folders) = (Vec::new(), vec![PathBuf::from(cgroup)]);
    while let Some(folder) = folders.pop() {
        let listed = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        pids.extend(listed.lines().flat_map(str::parse).filter(|pid| *pid != std::process::id()).map(Pid));
        let is_folder = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
        folders.extend(fs::read_dir(folder).into_iter().flatten().flatten().filter(is_folder).map(|it| it.path()));
    }
    pids
}

/// Finds the processes that have mapped the driver or a shared runtime. A static runtime loads the driver at its first
/// call.
pub fn using_cuda() -> Vec<Process> {
    matching(has_loaded_cuda)
}

pub(crate) fn has_loaded_cuda(process: &Process) -> bool {
    let is_cuda = |name: &[u8]| name.starts_with(b"libcuda.so") || name.starts_with(b"libcudart");
    let mappings = process.mappings().unwrap_or_default();
    mappings.iter().filter_map(|mapping| mapping.path.file_name()).any(|name| is_cuda(name.as_bytes()))
}
