//! A handle on a running process, through which its `/proc` files, mappings and memory are read. It keeps referring to
//! that process even if the PID is reused.

use std::{
    ffi::OsString,
    fs::File,
    io,
    ops::Range,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::{
            ffi::OsStringExt,
            fs::{FileExt, MetadataExt},
        },
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use procfs::{
    ProcError,
    process::{MMPermissions, MMapPath, MemoryMaps},
};
use rustix::{
    fs::{Dir, Mode, OFlags, ResolveFlags},
    process::PidfdFlags,
};

use super::{Pid, proc_file, rank};
use crate::arch::{Arch, Native};

/// The most entries that are read from one folder.
const MAX_LISTED: usize = 50_000;

pub struct Process {
    pid: Pid,
    pub(super) proc: procfs::process::Process,
    pidfd: Option<OwnedFd>,
    /// Its root directory, which stays usable after it has exited.
    root: File,
}

/// Code that is mapped from a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub inode: u64,
    pub path: PathBuf,
}

impl Mapping {
    /// If it maps any of the ELF segment with this file offset, size and address, what was added to that address.
    pub(crate) fn bias(&self, (offset, size): (u64, u64), address: u64) -> Option<u64> {
        let end = self.file_offset.saturating_add(self.end - self.start);
        let overlaps = offset < end && self.file_offset < offset.saturating_add(size);
        overlaps.then(|| self.start.wrapping_sub(self.file_offset).wrapping_add(offset).wrapping_sub(address))
    }
}

/// What decides whether return probes are safe in a process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Confinement {
    pub seccomp: bool,
    pub shadow_stack: bool,
}

impl Process {
    /// Opens a process by its id, or by the id of one of its threads.
    pub fn open(id: Pid) -> Result<Self> {
        let missing = || anyhow!("no process has PID {id}. Find the PID with `nvidia-smi` or `pgrep -a NAME`");
        let refused =
            || anyhow!("no permission to inspect PID {id}. Run gputrace with sudo, or grant it CAP_SYS_PTRACE");
        let explain = |error| match error {
            ProcError::NotFound(_) => missing(),
            ProcError::PermissionDenied(_) => refused(),
            error => anyhow!("cannot read /proc/{id}: {error}"),
        };
        let thread = procfs::process::Process::new(id.0.try_into().map_err(|_| missing())?).map_err(explain)?;
        let leader = ids(&thread, "Tgid").map_err(explain)?.first().copied().ok_or_else(missing)? as i32;
        let raw_pid = rustix::process::Pid::from_raw(leader).ok_or_else(missing)?;
        let pidfd = match rustix::process::pidfd_open(raw_pid, PidfdFlags::empty()) {
            Err(rustix::io::Errno::SRCH) => return Err(missing()),
            // A sandbox may lack the call. Nothing can be traced there, but a dump must still work.
            Err(rustix::io::Errno::NOSYS | rustix::io::Errno::PERM | rustix::io::Errno::ACCESS) => None,
            pidfd => Some(pidfd.with_context(|| format!("cannot open PID {id}"))?),
        };
        let proc = procfs::process::Process::new(leader).map_err(explain)?;
        let stat = proc.stat().map_err(explain)?;
        const KERNEL_THREAD: u32 = 0x0020_0000;
        if stat.flags & KERNEL_THREAD != 0 {
            bail!("PID {id} is a kernel thread. Give the PID of a program that uses CUDA");
        }
        if stat.state == 'Z' {
            bail!("PID {id} has exited, or its main thread has, and the kernel ties probes to that thread");
        }
        let root = proc.open_relative_flags("root", OFlags::PATH | OFlags::CLOEXEC).map_err(explain)?;
        Ok(Self { pid: Pid(leader as u32), proc, pidfd, root })
    }

    pub fn myself() -> Result<Self> {
        require_own_proc()?;
        Self::open(Pid(std::process::id()))
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Becomes readable when the process has exited. Without `pidfd_open`, which tracing requires, it cannot be polled.
    pub fn exit_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_ref().map_or(self.root.as_fd(), OwnedFd::as_fd)
    }

    pub fn has_exited(&self) -> bool {
        let Some(pidfd) = &self.pidfd else { return !self.proc.stat().is_ok_and(|stat| stat.state != 'Z') };
        let mut fds = [rustix::event::PollFd::new(pidfd, rustix::event::PollFlags::IN)];
        rustix::event::poll(&mut fds, Some(&Default::default())).is_ok_and(|ready| ready != 0)
    }

    /// The CPU time of all its threads, or `None` once it has exited.
    pub(crate) fn cpu_ns(&self) -> Option<u64> {
        crate::sys::time::process_cpu_ns(self.pid.0).filter(|_| !self.has_exited())
    }

    /// Whether it is a child of gputrace's that has exited with status 0. It is not reaped.
    pub(crate) fn has_succeeded(&self) -> bool {
        use rustix::process::{WaitId, WaitIdOptions, waitid};
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::PidFd(self.exit_fd()), options).ok().flatten().is_some_and(|it| it.exit_status() == Some(0))
    }

    /// Its command line, or `None` once it has exited.
    pub fn command(&self) -> Option<String> {
        let line = self.command_line()?;
        let line = String::from_utf8_lossy(&line).trim_end_matches('\0').replace('\0', " ");
        (!line.is_empty()).then_some(line)
    }

    /// A variable of the environment that it was started with, or of the present one if that has been overwritten.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        self.environment().remove(std::ffi::OsStr::new(name))
    }

    /// One of its small files in `/proc`, such as `status`.
    pub fn proc_text(&self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&proc_file::bytes(&self.proc, name, 1 << 20).ok()?).into_owned())
    }

    /// `CUDA_VISIBLE_DEVICES` as it was started with it, cut to 1,000 characters.
    pub fn visible_devices(&self) -> Option<String> {
        Some(self.variable("CUDA_VISIBLE_DEVICES")?.to_string_lossy().chars().take(1000).collect())
    }

    pub fn executable(&self) -> Option<PathBuf> {
        self.proc.exe().ok()
    }

    fn command_line(&self) -> Option<Vec<u8>> {
        proc_file::bytes(&self.proc, "cmdline", 4096).ok()
    }

    pub fn first_argument(&self) -> Option<OsString> {
        let mut line = self.command_line()?;
        line.truncate(memchr::memchr(0, &line)?);
        Some(OsString::from_vec(line))
    }

    /// The kernel's short name for it.
    pub fn name(&self) -> Option<String> {
        Some(self.proc.stat().ok()?.comm)
    }

    pub fn parent(&self) -> Option<Pid> {
        Some(Pid(self.proc.stat().ok()?.ppid as u32))
    }

    /// Whether it has children, or the kernel does not say.
    pub(crate) fn may_have_children(&self) -> bool {
        let has_some =
            |thread: &u32| self.proc_text(&format!("task/{thread}/children")).is_none_or(|it| !it.is_empty());
        self.thread_ids().iter().any(has_some)
    }

    /// The PID that it knows itself by, if it is in a PID namespace below gputrace's.
    pub fn namespace_pid(&self) -> Option<Pid> {
        Some(Pid(*ids(&self.proc, "NSpid").ok()?.get(1..)?.last()?))
    }

    pub(crate) fn may_have_swapped_memory(&self) -> bool {
        proc_file::may_have_swapped_memory(&self.proc)
    }

    /// The clock ticks of CPU time of the children that it has waited for.
    pub(crate) fn reaped_ticks(&self) -> i64 {
        self.proc.stat().map_or(0, |stat| stat.cutime + stat.cstime)
    }

    pub fn rank(&self) -> Option<u32> {
        rank::rank(&self.environment())
    }

    /// Reads its seccomp and shadow stack status. Filters are per thread, so every thread is looked at.
    pub fn confinement(&self) -> Confinement {
        let mut confinement = Confinement::default();
        for status in self.thread_ids().iter().filter_map(|thread| self.proc_text(&format!("task/{thread}/status"))) {
            confinement.seccomp |= proc_file::field(&status, "Seccomp").is_some_and(|mode| mode != "0");
            confinement.shadow_stack |= Native::SHADOW_STACK_STATUS.is_some_and(|(line, word)| {
                proc_file::field(&status, line).is_some_and(|features| features.contains(word))
            });
        }
        confinement
    }

    /// Its executable file mappings, in order of address. `None` once it has exited.
    pub fn mappings(&self) -> Option<Vec<Mapping>> {
        let maps: MemoryMaps = proc_file::parse(&self.proc, "maps").ok()?;
        let any = !maps.0.is_empty();
        let code = maps.into_iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE)).filter_map(|map| {
            let MMapPath::Path(path) = map.pathname else { return None };
            let path = path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or(path.clone(), Into::into);
            Some(Mapping { start: map.address.0, end: map.address.1, file_offset: map.offset, inode: map.inode, path })
        });
        any.then(|| code.collect())
    }

    /// Lists every mapping in order of address, with its file or a name such as `[heap]`. Returns `None` once the
    /// process has exited.
    pub(crate) fn named_mappings(&self) -> Option<Vec<(Range<u64>, String)>> {
        let named = |line: &str| {
            let mut fields = line.splitn(6, ' ');
            let (start, end) = fields.next()?.split_once('-')?;
            let name = Some(fields.nth(4)?.trim_start()).filter(|name| !name.is_empty()).unwrap_or("[anonymous]");
            Some((u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?, name.into()))
        };
        Some(self.proc_text("maps").filter(|text| !text.is_empty())?.lines().filter_map(named).collect())
    }

    /// The ranges of its code in which the kernel sets no breakpoint, because they are shared, anonymous or on
    /// hugetlbfs. See `valid_vma` in <https://github.com/gregkh/linux/blob/v6.12.122/kernel/events/uprobes.c>.
    pub fn unprobeable_code(&self) -> Vec<Range<u64>> {
        let is_huge = |&(start, end): &(u64, u64)| {
            let handle = self.mapped_handle(start, end);
            handle.is_ok_and(|it| rustix::fs::fstatfs(it).is_ok_and(|system| system.f_type == libc::HUGETLBFS_MAGIC))
        };
        let maps = proc_file::parse::<MemoryMaps>(&self.proc, "maps").into_iter().flatten();
        maps.filter(|map| map.perms.contains(MMPermissions::EXECUTE))
            .filter(|map| {
                map.perms.contains(MMPermissions::SHARED)
                    || !matches!(map.pathname, MMapPath::Path(_))
                    || is_huge(&map.address)
            })
            .map(|map| map.address.0..map.address.1)
            .collect()
    }

    fn mapped_handle(&self, start: u64, end: u64) -> procfs::ProcResult<File> {
        self.proc.open_relative_flags(format!("map_files/{start:x}-{end:x}"), OFlags::PATH | OFlags::CLOEXEC)
    }

    /// Opens the very file that is mapped, even if it has been deleted or replaced.
    pub fn open_mapped(&self, mapping: &Mapping) -> io::Result<File> {
        if let Ok(handle) = self.mapped_handle(mapping.start, mapping.end) {
            return reopen_regular(handle.as_fd());
        }
        // `map_files` needs `CAP_CHECKPOINT_RESTORE` or `CAP_SYS_ADMIN`, and its entry goes with the mapping. See
        // `proc_map_files_get_link` in <https://github.com/gregkh/linux/blob/v6.12.122/fs/proc/base.c>.
        let file = self.open_path(&mapping.path)?;
        if file.metadata()?.ino() != mapping.inode {
            return Err(io::Error::other("it has been replaced since it was mapped"));
        }
        Ok(file)
    }

    /// Opens a regular file by the path that the process would use. No link leads out of its root.
    pub fn open_path(&self, path: &Path) -> io::Result<File> {
        reopen_regular(self.resolve(path, OFlags::PATH)?.as_fd())
    }

    /// The names in a folder, found as by [`Self::open_path`]. None if there is no such folder.
    pub fn list(&self, folder: &Path) -> Vec<OsString> {
        let entries = self.resolve(folder, OFlags::DIRECTORY).ok().and_then(|folder| Dir::new(folder).ok());
        let names = entries.into_iter().flatten().map_while(Result::ok).take(MAX_LISTED);
        let names = names.map(|entry| OsString::from_vec(entry.file_name().to_bytes().into()));
        names.filter(|name| name != "." && name != "..").collect()
    }

    fn resolve(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let mut path = PathBuf::from(path);
        if path.is_relative() {
            let cwd = self.proc.cwd().map_err(io::Error::other)?;
            // After a chroot, both are shown from outside.
            let inside = self.proc.root().ok().and_then(|root| cwd.strip_prefix(root).ok());
            path = Path::new("/").join(inside.unwrap_or(&cwd)).join(path);
        }
        // A container's first process changes its root after it has started.
        let current = self.proc.open_relative_flags("root", OFlags::PATH | OFlags::CLOEXEC);
        let (root, resolve) =
            (current.as_ref().unwrap_or(&self.root), ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS);
        let identity = |folder: io::Result<std::fs::Metadata>| folder.ok().map(|it| (it.dev(), it.ino()));
        let has_own_root = || identity(root.metadata()).is_some_and(|it| Some(it) == identity(std::fs::metadata("/")));
        Ok(match rustix::fs::openat2(root, &path, flags | OFlags::CLOEXEC, Mode::empty(), resolve) {
            // gVisor lacks the call. No link can lead out of a root that is gputrace's too.
            Err(rustix::io::Errno::NOSYS) if has_own_root() => {
                rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty())
            }
            opened => opened,
        }?)
    }

    pub fn memory(&self) -> Option<Memory> {
        self.proc.mem().ok().map(Memory)
    }
}

/// Read access to a process's memory, which does not stop it.
pub struct Memory(File);

impl Memory {
    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_ne_bytes(bytes))
    }

    pub fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    pub fn string(&self, address: u64, max_bytes: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; max_bytes];
        let read = self.0.read_at(&mut bytes, address).ok()?;
        bytes.truncate(memchr::memchr(0, &bytes[..read])?);
        Some(bytes)
    }
}

/// The ids in a line of its status. The file is not parsed as a whole, since a sandbox's lacks many lines.
fn ids(process: &procfs::process::Process, line: &str) -> procfs::ProcResult<Vec<u32>> {
    let status = String::from_utf8_lossy(&proc_file::bytes(process, "status", 1 << 20)?).into_owned();
    Ok(proc_file::field(&status, line).unwrap_or_default().split_whitespace().flat_map(str::parse).collect())
}

/// Fails unless `/proc` belongs to gputrace's PID namespace. PIDs are looked up there and then given to the kernel, so
/// both must mean the same process.
pub fn require_own_proc() -> Result<()> {
    let is_own = procfs::process::Process::myself()
        .and_then(|myself| Ok(ids(&myself, "Tgid")? == [std::process::id()] && ids(&myself, "NSpid")?.len() <= 1));
    ensure!(
        is_own.unwrap_or(false),
        "/proc is missing, or belongs to another PID namespace, so a PID could name the wrong process. \
         Mount this namespace's: mount -t proc proc /proc"
    );
    Ok(())
}

/// A path to an open file, for calls that take no descriptor.
pub fn path_of(file: BorrowedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Opening a FIFO would block, and opening a device can have effects, so the type is checked on a bare handle first.
fn reopen_regular(handle: BorrowedFd) -> io::Result<File> {
    if !rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(handle)?.st_mode).is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
    }
    File::open(path_of(handle))
}

#[cfg(test)]
mod tests {
    use memmap2::MmapOptions;

    use super::*;

    #[test]
    fn only_private_code_from_a_file_takes_probes() {
        let shared = crate::sys::testing::map_own_file_as_shared_code();
        let anonymous = MmapOptions::new().len(4096).map_anon().unwrap().make_exec().unwrap();
        let code = Process::myself().unwrap().unprobeable_code();
        let addresses = [shared.as_ptr(), anonymous.as_ptr(), path_of as *const u8];
        assert_eq!(addresses.map(|at| code.iter().any(|range| range.contains(&(at as u64)))), [true, true, false]);
    }
}
