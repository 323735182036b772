//! The system that a virtual machine runs when its processor is not the host's: Debian's packages, unpacked.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use gputrace_testkit::{Arch, cached, debian, tool};

/// Its programs for arm64 sign their return addresses.
const SUITE: &str = "trixie";
const SMALL: &str = "busybox-static dash bash coreutils libstdc++6 dpkg tar gzip python3-pip python3-venv";
/// What the end-to-end tests run, apart from the scripts that read exports.
const TOOLS: &str = "g++ binutils util-linux bsdutils mount procps grep sed mawk findutils diffutils libc-bin curl ncurses-base \
    gdb strace tmux valgrind musl-tools libjemalloc2 libtcmalloc-minimal4t64 libmimalloc3 openmpi-bin \
    clang llvm dwz xz-utils binutils-gold golang-go graphviz pocl-opencl-icd ocl-icd-opencl-dev";
const FILES: [(&str, &str); 3] = [
    ("etc/passwd", "root:x:0:0::/run/home:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/sh\n"),
    ("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
    ("etc/hosts", "127.0.0.1 localhost\n"),
];
/// What the packages' scripts would have made.
const LINKS: [(&str, &str); 10] = [
    ("bin", "usr/bin"),
    ("sbin", "usr/sbin"),
    ("lib", "usr/lib"),
    ("lib64", "usr/lib64"),
    // pip needs some certificate, even without a network.
    ("etc/ssl/certs/ca-certificates.crt", "../../../usr/share/ca-certificates/mozilla/ISRG_Root_X1.crt"),
    ("usr/bin/awk", "mawk"),
    ("usr/bin/cc", "gcc"),
    ("usr/bin/c++", "g++"),
    ("usr/bin/mpirun", "mpirun.openmpi"),
    ("usr/bin/which", "which.debianutils"),
];

/// How much a system holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    /// A shell, Python and the installers of packages.
    Small,
    /// Compilers and debuggers too.
    WithTools,
}

/// The folder that is the machine's `/`.
pub fn folder(arch: Arch, size: Size) -> Result<PathBuf> {
    if arch == Arch::THIS {
        return Ok("/".into());
    }
    let packages = if size == Size::Small { SMALL.into() } else { format!("{SMALL} {TOOLS}") };
    cached(&format!("root-{arch}"), &format!("{SUITE} {packages} {FILES:?} {LINKS:?}"), |_, dir| {
        let packages: Vec<_> = packages.split(' ').collect();
        debian::Archive::open(SUITE, arch)?.unpack_with_dependencies(&packages, dir)?;
        configure(dir)?;
        if size == Size::WithTools { list_graphviz_plugins(arch, dir) } else { Ok(()) }
    })
}

fn configure(root: &Path) -> Result<()> {
    for folder in ["var/cache", "var/tmp", "usr/lib/debug"] {
        fs::create_dir_all(root.join(folder))?;
    }
    for (file, text) in FILES {
        fs::write(root.join(file), text)?;
    }
    for (link, target) in LINKS.map(|(link, target)| (root.join(link), target)) {
        if !link.exists() && link.with_file_name(target).exists() {
            symlink(target, link)?;
        }
    }
    Ok(())
}

/// Graphviz draws nothing until it has run once to list its plugins.
fn list_graphviz_plugins(arch: Arch, root: &Path) -> Result<()> {
    let mut dot = Command::new(format!("qemu-{arch}"));
    dot.arg("-L").arg(root).arg(root.join("usr/bin/dot")).arg("-c");
    tool::run(dot.env("GVBINDIR", root.join(format!("usr/lib/{arch}-linux-gnu/graphviz")))).map(drop)
}
