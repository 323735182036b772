//! Runs `gputrace` as a user would, and reads its reports.

#![allow(dead_code, unused_imports, reason = "each test target uses a part")]

mod dump;
mod metrics;
mod node;
mod process;
mod report;
mod selftest;
mod tracer;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use tempfile::TempDir;

pub use self::dump::{dump, dump_command};
pub use self::metrics::{Prometheus, curl, lint, metrics_url};
pub use self::node::Node;
pub use self::process::{Output, Running, output, send};
pub use self::report::{
    Report, assert_fields, assert_near, assert_same_entries, entries, frames, functions, number, rows, sum, text,
};
pub use self::selftest::Selftest;
pub use self::tracer::{Trace, Tracer, attach, attach_frozen, attach_to, run, run_both_ways, wait_for_holder, work};

/// The limit of every wait. Only a failing test reaches it.
pub fn timeout() -> Duration {
    gputrace_testkit::guest::scaled(Duration::from_secs(120))
}

/// The user and group without any rights.
pub const NOBODY: u32 = 65534;

/// `$GPUTRACE`, or else the workspace's debug build.
pub fn binary() -> PathBuf {
    let built = || Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("target").join("debug/gputrace");
    let path = env::var_os("GPUTRACE").map_or_else(built, PathBuf::from);
    assert!(path.is_file(), "{} does not exist: run `cargo build`, or set GPUTRACE", path.display());
    path::absolute(path).expect("the working folder exists")
}

/// The command, as if root had typed it.
pub fn gputrace() -> Command {
    let mut command = Command::new(binary());
    for name in ["SUDO_UID", "SUDO_GID", "SUDO_USER"] {
        command.env_remove(name);
    }
    command
}

/// Whether this kernel has multi links, which sampling needs. Without them, tracing takes more capabilities.
pub fn has_multi_links() -> Result<bool> {
    Ok(output(gputrace().arg("doctor"))?.success()?.stdout.contains("uprobe_multi\n"))
}

/// A temporary folder that every user can read.
pub fn scratch() -> Result<TempDir> {
    Ok(tempfile::Builder::new().prefix("gputrace-test-").permissions(Permissions::from_mode(0o755)).tempdir()?)
}

/// Copies a file into `dir`. A child does the writing: a descriptor open here could leak into another test's fork,
/// and make the copy too busy to execute.
pub fn copy_into(file: &Path, dir: &Path) -> Result<PathBuf> {
    gputrace_testkit::tool::run(Command::new("cp").arg(file).arg(dir))?;
    let copy = dir.join(file.file_name().unwrap_or_default());
    fs::set_permissions(&copy, Permissions::from_mode(0o755))?;
    Ok(copy)
}

/// The command as [`NOBODY`], from a copy in `dir`, since that user may be unable to reach the build.
pub fn gputrace_as_nobody(dir: &Path) -> Result<Command> {
    use std::os::unix::process::CommandExt;

    let copy = dir.join(binary().file_name().unwrap_or_default());
    let mut command = Command::new(if copy.exists() { copy } else { copy_into(&binary(), dir)? });
    command.uid(NOBODY).gid(NOBODY).env_clear().current_dir(dir);
    Ok(command)
}

/// Polls until `check` gives a value.
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + timeout();
    loop {
        if let Some(value) = check()? {
            return Ok(value);
        }
        ensure!(Instant::now() < deadline, "waited {:?} for {what}", timeout());
        thread::sleep(Duration::from_millis(10));
    }
}

/// How `/proc/PID/syscall` begins while a process waits for its standard input.
pub fn reading_input() -> String {
    format!("{} 0x0 ", libc::SYS_read)
}

/// Polls until `check` holds.
pub fn wait_until(what: &str, mut check: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(check()?.then_some(())))
}
