//! What a tracer could leave behind: breakpoints in its target, and BPF objects in the kernel.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// How `fdinfo` names each kind of object, and the command that lists that kind.
const KINDS: [(&str, u32); 3] = [("prog_id", 11), ("map_id", 12), ("link_id", 31)];

/// A BPF program, map or link. The kernel does not reuse their ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BpfObject {
    kind: (&'static str, u32),
    id: u32,
}

impl BpfObject {
    /// Those that a process holds now.
    pub fn held_by(pid: u32) -> BTreeSet<Self> {
        let infos = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
        let infos: String = infos.filter_map(|info| fs::read_to_string(info.path()).ok()).collect();
        let object = |line: &str| {
            let (name, id) = line.split_once(':')?;
            Some(Self { kind: *KINDS.iter().find(|kind| kind.0 == name)?, id: id.trim().parse().ok()? })
        };
        infos.lines().filter_map(object).collect()
    }

    /// Whether the kernel still has it, held or pinned by anyone.
    pub fn exists(self) -> Result<bool> {
        let mut after_and_next = [self.id - 1, 0u32];
        // SAFETY: the command reads the first word, and writes the second.
        if unsafe { libc::syscall(libc::SYS_bpf, self.kind.1, &raw mut after_and_next, size_of::<[u32; 2]>()) } != 0 {
            let error = io::Error::last_os_error();
            ensure!(error.kind() == io::ErrorKind::NotFound, "cannot list BPF objects: {error}");
        }
        Ok(after_and_next[1] == self.id)
    }
}

/// The PID of the `probe-holder` of the gputrace that had `path` as an argument.
pub fn holder_of(path: &Path) -> Option<u32> {
    let mut pids = fs::read_dir("/proc").ok()?.flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    pids.find(|pid| {
        let read = |name| fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
        read("comm") == b"probe-holder\n"
            && read("cmdline").split(|byte| *byte == 0).any(|it| it == path.as_os_str().as_bytes())
    })
}

/// Whether the code of a function in a process differs from that in its library, as it does under a probe.
pub fn is_probed(pid: u32, library: &Path, function: &str) -> Result<bool> {
    let symbols = crate::tool::run(
        std::process::Command::new("nm").args(["-DS", "--defined-only", "--without-symbol-versions"]).arg(library),
    )?;
    let line =
        symbols.lines().map(|line| line.split(' ').collect::<Vec<_>>()).find(|line| line.last() == Some(&function));
    let (line, hex) = (line.with_context(|| format!("there is no {function}"))?, |text| u64::from_str_radix(text, 16));
    let (address, mut stored) = (hex(line[0])?, vec![0; hex(line[1])? as usize]);
    let (maps, path) = (fs::read_to_string(format!("/proc/{pid}/maps"))?, library.canonicalize()?);
    let first =
        maps.lines().find(|line| line.ends_with(&*path.to_string_lossy())).and_then(|line| line.split_once('-'));
    let (base, mut mapped) = (hex(first.context("the library is not mapped")?.0)?, stored.clone());
    // In a library from the usual linkers, code has the same address as offset.
    File::open(library)?.read_exact_at(&mut stored, address)?;
    File::open(format!("/proc/{pid}/mem"))?.read_exact_at(&mut mapped, base + address)?;
    Ok(stored != mapped)
}

/// How many breakpoints a process's code has that its files lack, in the files whose path contains `name`.
pub fn breakpoints(pid: u32, name: &str) -> Result<usize> {
    const BYTES: usize = if cfg!(target_arch = "aarch64") { 4 } else { 1 };
    let (memory, mut count) = (File::open(format!("/proc/{pid}/mem"))?, 0);
    for line in fs::read_to_string(format!("/proc/{pid}/maps"))?.lines() {
        let [range, "r-xp", offset, _, _, path] = line.split_whitespace().collect::<Vec<_>>()[..] else { continue };
        if !path.starts_with('/') || !path.contains(name) {
            continue;
        }
        let hex = |text| u64::from_str_radix(text, 16);
        let (start, end) = range.split_once('-').context("a mapping has no range")?;
        let mut stored = vec![0; (hex(end)? - hex(start)?) as usize];
        let length = File::open(path)?.read_at(&mut stored, hex(offset)?)?;
        let mut mapped = vec![0; length];
        memory.read_exact_at(&mut mapped, hex(start)?)?;
        for (stored, mapped) in stored.chunks(1024).zip(mapped.chunks(1024)).filter(|(one, other)| one != other) {
            count += stored.chunks(BYTES).zip(mapped.chunks(BYTES)).filter(|(one, other)| one != other).count();
        }
    }
    Ok(count)
}
