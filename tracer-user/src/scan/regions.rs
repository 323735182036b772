//! Classifies a process's mappings by what backs them.

use std::{ops::Range, path::Path};

use procfs::process::{MMPermissions, MMapPath, MemoryMap};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Anonymous,
    /// The heap that `brk` grows.
    Heap,
    MainStack,
    File,
    /// The C library's file.
    Libc,
    /// A device file. Reading it could have effects, or move pages off a GPU.
    Device,
    /// The vDSO and its like.
    Kernel,
}

#[derive(Clone, Debug)]
pub struct Region {
    pub range: Range<u64>,
    pub backing: Backing,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    /// The bytes that are in memory or in swap. Only `smaps` gives them.
    pub populated_bytes: u64,
}

impl Region {
    pub fn is_file(&self) -> bool {
        matches!(self.backing, Backing::File | Backing::Libc)
    }

    /// Whether the program can have stored a pointer in it. It may have protected anonymous memory since.
    pub fn is_data(&self) -> bool {
        match self.backing {
            Backing::Anonymous | Backing::Heap | Backing::MainStack => self.readable,
            Backing::File | Backing::Libc => self.readable && self.writable,
            Backing::Device | Backing::Kernel => false,
        }
    }
}

impl From<MemoryMap> for Region {
    fn from(map: MemoryMap) -> Self {
        let backing = match &map.pathname {
            MMapPath::Anonymous | MMapPath::TStack(_) | MMapPath::Vsys(_) => Backing::Anonymous,
            MMapPath::Other(name) if name.starts_with("anon") => Backing::Anonymous,
            MMapPath::Heap => Backing::Heap,
            MMapPath::Stack => Backing::MainStack,
            MMapPath::Path(path) => backing_of(path),
            _ => Backing::Kernel,
        };
        let sizes = ["Rss", "Swap", "Shared_Hugetlb", "Private_Hugetlb"];
        Self {
            range: map.address.0..map.address.1,
            backing,
            readable: map.perms.contains(MMPermissions::READ),
            writable: map.perms.contains(MMPermissions::WRITE),
            executable: map.perms.contains(MMPermissions::EXECUTE),
            populated_bytes: sizes.iter().filter_map(|name| map.extension.map.get(*name)).sum(),
        }
    }
}

fn backing_of(path: &Path) -> Backing {
    let path = path.to_string_lossy();
    let name = path.rsplit('/').next().unwrap_or_default();
    if path.starts_with("/dev/zero") {
        Backing::Anonymous
    } else if path.starts_with("/dev/shm/") || path.starts_with("/dev/hugepages/") {
        Backing::File
    } else if !path.starts_with('/') || ["/dev/", "/sys/", "/dmabuf"].iter().any(|place| path.starts_with(place)) {
        Backing::Device
    } else if name.starts_with("libc.so") || name.starts_with("libc-2.") {
        Backing::Libc
    } else {
        Backing::File
    }
}

#[cfg(test)]
mod tests {
    use procfs::{FromRead, process::MemoryMaps};

    use super::*;

    #[test]
    fn device_files_are_not_data() {
        for (path, is_data) in [
            ("/dev/nvidia-uvm", false),
            ("/dev/nvidiactl", false),
            ("/dev/infiniband/uverbs0", false),
            ("anon_inode:[io_uring]", false),
            ("[vvar]", false),
            ("/dev/zero (deleted)", true),
            ("/dev/shm/nccl-1", true),
            ("[anon:glibc: malloc arena]", true),
            ("/usr/lib/libc.so.6", true),
            ("", true),
        ] {
            let mut maps =
                MemoryMaps::from_read(format!("1000-2000 rw-p 00000000 00:00 0 {path}\n").as_bytes()).unwrap();
            assert_eq!(Region::from(maps.0.remove(0)).is_data(), is_data, "{path}");
        }
    }
}
