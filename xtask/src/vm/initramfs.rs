//! The virtual machine's files.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{Cuda, Linkage, Program, standins, tool, workloads};

use crate::shell;

/// Where every shared library goes.
pub const LIBRARIES: &str = "/lib";

pub fn write(gputrace: &Path, archive: &Path) -> Result<()> {
    let tree = tempfile::tempdir()?;
    let root = tree.path();
    fs::write(root.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;
    let busybox = tool::find("busybox").context("busybox is not on PATH")?;
    let vector = workloads::vector(Linkage::Shared(Cuda::V13))?;
    for program in [Program::new(busybox), Program::new(gputrace), vector, workloads::deep_stack()?] {
        copy_into(root, "/bin", &program.path)?;
        add_libraries(root, &program)?;
    }
    // These are loaded by name, so ldd does not list them.
    let standins = standins(Cuda::V13)?;
    for library in [standins.driver, standins.nvml] {
        copy_into(root, LIBRARIES, &library)?;
    }
    let mut cpio = Command::new("sh");
    cpio.args(["-c", "find . | cpio --quiet --create --format=newc --owner=0:0"]).current_dir(root);
    shell::run(cpio.stdout(File::create(archive)?), "packing the initramfs")
}

fn add_libraries(root: &Path, program: &Program) -> Result<()> {
    // ldd fails on a static program, which needs nothing.
    let output = Command::new("ldd").arg(&program.path).envs(&program.env).output().context("cannot run ldd")?;
    let listing = String::from_utf8(output.stdout)?;
    ensure!(!listing.contains("not found"), "{} lacks a library:\n{listing}", program.path.display());
    for (line, _address) in listing.lines().filter_map(|line| line.trim().rsplit_once(" (")) {
        match line.split_once(" => ") {
            Some((_, library)) => copy_into(root, LIBRARIES, Path::new(library))?,
            None => {
                if let Some((dir, _loader)) = line.rsplit_once('/') {
                    copy_into(root, dir, Path::new(line))?;
                }
            }
        }
    }
    Ok(())
}

fn copy_into(root: &Path, dir: &str, file: &Path) -> Result<()> {
    let dir = root.join(dir.trim_start_matches('/'));
    fs::create_dir_all(&dir)?;
    let name = file.file_name().with_context(|| format!("{} is not a file", file.display()))?;
    fs::copy(file, dir.join(name)).with_context(|| format!("cannot copy {}", file.display()))?;
    Ok(())
}
