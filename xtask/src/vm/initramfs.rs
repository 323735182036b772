//! What the virtual machine needs until it can read the host's files.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use gputrace_testkit::tool;

use crate::shell;

pub fn write(busybox: &Path, modules: &Path, archive: &Path) -> Result<()> {
    let tree = tempfile::tempdir()?;
    let root = tree.path();
    fs::write(root.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;
    copy(busybox, root, Path::new("/bin/busybox"))?;
    // ldd fails on a static program, which needs nothing.
    let listing = Command::new("ldd").arg(busybox).output().context("cannot run ldd")?.stdout;
    for library in String::from_utf8(listing)?.split_whitespace().filter(|word| word.starts_with('/')) {
        copy(Path::new(library), root, Path::new(library))?;
    }
    tool::run(Command::new("cp").arg("-r").arg(modules).arg(root.join("modules")))?;
    let mut cpio = Command::new("sh");
    cpio.args(["-c", "find . | cpio --quiet --create --format=newc --owner=0:0"]).current_dir(root);
    shell::run(cpio.stdout(File::create(archive)?), "packing the initramfs")
}

fn copy(file: &Path, root: &Path, name: &Path) -> Result<()> {
    let to = root.join(name.strip_prefix("/")?);
    fs::create_dir_all(to.parent().unwrap_or(root))?;
    fs::copy(file, to).with_context(|| format!("cannot copy {}", file.display()))?;
    Ok(())
}
