//! What `/proc` shows of a process's use of the CUDA driver.
//!
//! The driver opens `/dev/nvidia-uvm` when it is initialised, and maps it for each context. A fork inherits the
//! descriptors but not the mappings, which `uvm_mmap` in NVIDIA's `kernel-open/nvidia-uvm/uvm.c` marks `VM_DONTCOPY`.
//! `/dev/nvidiactl` would prove nothing: NVML opens it too.

use std::{collections::BTreeSet, os::unix::ffi::OsStrExt, path::Path};

use procfs::process::{FDTarget, MMapPath, MemoryMaps};

use super::{Process, proc_file};
use crate::sys::fd::is_same_file;

impl Process {
    /// Whether it has a CUDA context now. NVIDIA's OpenCL maps the same device, so the CUDA driver must be loaded too.
    pub(crate) fn has_cuda_context(&self) -> bool {
        let maps = proc_file::parse::<MemoryMaps>(&self.proc, "maps").into_iter().flatten();
        let (mut has_device, mut has_driver) = (false, false);
        for map in maps {
            let MMapPath::Path(path) = map.pathname else { continue };
            has_device |= is_uvm(path.as_os_str().as_bytes());
            has_driver |= is_driver(&path);
        }
        has_device && has_driver
    }

    /// Whether it runs and has not called `exec` since its fork.
    pub(crate) fn is_plain_fork(&self) -> bool {
        /// `PF_FORKNOEXEC` in `<linux/sched.h>`.
        const FORKED_WITHOUT_EXEC: u32 = 0x40;
        self.proc.stat().is_ok_and(|stat| stat.flags & FORKED_WITHOUT_EXEC != 0) && !self.has_exited()
    }

    /// Whether it is a fork that was made after `ancestor` had opened the driver's device. It then holds the very same
    /// open files. A fork from before that has none, or ones that it opened itself.
    pub(crate) fn inherited_driver_from(&self, ancestor: &Self) -> bool {
        let own = if self.is_plain_fork() { self.uvm_descriptors() } else { BTreeSet::new() };
        !own.is_empty()
            && own.iter().all(|fd| is_same_file(self.pid().0, ancestor.pid().0, *fd))
            && own == ancestor.uvm_descriptors()
            // The files were compared by PID, which means these processes only while they run.
            && !self.has_exited()
            && !ancestor.has_exited()
    }

    fn uvm_descriptors(&self) -> BTreeSet<i32> {
        let is_device = |target: &FDTarget| match target {
            FDTarget::Path(path) => is_uvm(path.as_os_str().as_bytes()),
            FDTarget::MemFD(name) => is_uvm(name.as_bytes()),
            _ => false,
        };
        self.proc.fd().into_iter().flatten().flatten().filter(|it| is_device(&it.target)).map(|it| it.fd).collect()
    }
}

/// Only the end of the path is compared, since a process in a chroot is shown with the path from outside.
fn is_uvm(path: &[u8]) -> bool {
    path.strip_suffix(b" (deleted)").unwrap_or(path).ends_with(b"/dev/nvidia-uvm")
}

fn is_driver(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"libcuda.so"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_other_device_of_the_driver_counts() {
        let devices = ["/dev/nvidia-uvm", "/jail/dev/nvidia-uvm (deleted)", "/dev/nvidia-uvm-tools", "/dev/nvidiactl"];
        assert_eq!(devices.map(|path| is_uvm(path.as_bytes())), [true, true, false, false]);
    }
}
