//! The system packages that tasks need, and their installation.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use gputrace_testkit::host::Allocator;
use gputrace_testkit::{Arch, Program, debian, tool};

use crate::{privilege, shell};

/// A package under its name in Debian and Ubuntu, and how to tell that the machine has what it provides.
pub struct Package(&'static str, fn() -> bool);

pub const DOWNLOADS: &[Package] = &[
    Package("curl", || on_path("curl")),
    Package("ca-certificates", || !on_path("apt-get") || Path::new("/etc/ssl/certs/ca-certificates.crt").exists()),
    Package("python3-pip", || tool::run(Command::new("python3").args(["-m", "pip", "--version"])).is_ok()),
    Package("zstd", || on_path("zstd")),
];
pub const COMPILERS: &[Package] = &[Package("g++", || on_path("g++")), Package("binutils", || on_path("nm"))];
/// Triton compiles an extension module at its first use.
pub const PYTHON_HEADERS: &[Package] = &[Package("python3-dev", || {
    let query = "import os, sysconfig; os.stat(sysconfig.get_path('include') + '/Python.h')";
    tool::run(Command::new("python3").args(["-c", query])).is_ok()
})];
pub const ALLOCATORS: &[Package] = &[
    Package("musl-tools", || on_path("musl-gcc")),
    Package("libjemalloc2", || is_installed(Allocator::Jemalloc)),
    Package("libtcmalloc-minimal4", || is_installed(Allocator::Tcmalloc)),
    Package("libmimalloc-dev", || is_installed(Allocator::Mimalloc)),
];
/// What the tests look through, or compare with.
pub const TEST_TOOLS: &[Package] = &[
    Package("tmux", || on_path("tmux")),
    Package("openmpi-bin", || on_path("mpirun")),
    Package("graphviz", || on_path("dot")),
    Package("valgrind", || on_path("valgrind")),
    Package("gdb", || on_path("gdb")),
    Package("strace", || on_path("strace")),
];
/// What makes each layout of debug data.
pub const DEBUG_DATA: &[Package] = &[
    Package("clang", || on_path("clang")),
    Package("llvm", || on_path("llvm-dwp")),
    Package("dwz", || on_path("dwz")),
    Package("xz-utils", || on_path("xz")),
];
pub const OPENCL: &[Package] = &[
    Package("pocl-opencl-icd", || Path::new("/etc/OpenCL/vendors/pocl.icd").exists()),
    Package("ocl-icd-opencl-dev", || Path::new("/usr/include/CL/cl.h").exists()),
];
pub const PACKAGING: &[Package] = &[
    Package("dpkg", || on_path("dpkg-deb")),
    Package("man-db", || on_path("mandb")),
    Package("gzip", || on_path("gzip")),
];
/// What the tests read exports with.
pub const CONSUMERS: &[Package] =
    &[Package("chromium", || on_path("chromium") || on_path("google-chrome")), Package("golang-go", || on_path("go"))];
pub const GO: &[Package] = &[Package("golang-go", || on_path("go"))];
pub const PEERS: &[Package] = &[
    Package("bpftrace", || on_path("bpftrace")),
    Package("heaptrack", || on_path("heaptrack")),
    Package("valgrind", || on_path("valgrind")),
];
pub const DEBIAN_ARCHIVE: &[Package] = &[
    Package("apt", || on_path("apt-get")),
    Package("debian-archive-keyring", || Path::new(debian::KEYRING).exists()),
    Package("python-apt-common", || debian::is_host() || Path::new(debian::APT_TEMPLATE).exists()),
];
pub const CONTAINERS: &[Package] = &[
    Package("podman", || on_path("podman")),
    Package("runc", || on_path("runc")),
    Package("systemd", || on_path("systemd-analyze")),
];
pub const INITRAMFS: &[Package] = &[
    Package("busybox", || on_path("busybox")),
    Package("xz-utils", || on_path("xz")),
    Package("cpio", || on_path("cpio")),
];
pub const KERNEL_BUILD: &[Package] = &[
    Package("make", || on_path("make")),
    Package("flex", || on_path("flex")),
    Package("bison", || on_path("bison")),
    Package("bc", || on_path("bc")),
    Package("pahole", || on_path("pahole")),
    Package("libelf-dev", || Path::new("/usr/include/libelf.h").exists()),
];

/// What emulates a machine with that processor.
pub fn emulator(arch: Arch) -> &'static [Package] {
    match arch {
        Arch::X86_64 => &[Package("qemu-system-x86", || on_path("qemu-system-x86_64"))],
        Arch::Aarch64 => &[Package("qemu-system-arm", || on_path("qemu-system-aarch64"))],
    }
}

/// What builds for that processor on a machine with the other, and runs the results there.
pub fn cross_tools(arch: Arch) -> &'static [Package] {
    match arch {
        _ if arch == Arch::THIS => &[],
        Arch::X86_64 => &[
            Package("g++-x86-64-linux-gnu", || on_path("x86_64-linux-gnu-g++")),
            Package("qemu-user", || on_path("qemu-x86_64")),
        ],
        Arch::Aarch64 => &[
            Package("g++-aarch64-linux-gnu", || on_path("aarch64-linux-gnu-g++")),
            Package("qemu-user", || on_path("qemu-aarch64")),
        ],
    }
}

/// Installs what is missing with apt. Without apt, fails with its names.
pub fn require(groups: &[&[Package]]) -> Result<()> {
    let packages = groups.iter().copied().flatten();
    let mut missing: Vec<_> = packages.filter(|Package(_, present)| !present()).map(|Package(name, _)| *name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    missing.sort_unstable();
    missing.dedup();
    let names = missing.join(" ");
    ensure!(on_path("apt-get"), "install this system's equivalents of these Debian packages, and try again: {names}");
    eprintln!("installing missing system packages: {names}");
    privilege::obtain("install them")?;
    let apt = Program::new("apt-get").env("DEBIAN_FRONTEND", "noninteractive").arg("-q");
    // One broken third-party source fails the update, and the install may succeed all the same.
    if let Err(error) = shell::run(&mut privilege::as_root(&apt.clone().arg("update")), "apt-get update") {
        eprintln!("{error:#}; trying the install with the lists at hand");
    }
    let install = apt.args(["install", "--yes", "--no-install-recommends"]).args(missing);
    shell::run(&mut privilege::as_root(&install), &format!("installing {names}"))
}

fn is_installed(allocator: Allocator) -> bool {
    allocator.library().is_some_and(|library| library.exists())
}

fn on_path(name: &str) -> bool {
    tool::find(name).is_some()
}
