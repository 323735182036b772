//! Disks, pipes and terminals that fail. Each leaves a capture that opens, and says what happened.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Result, ensure};
use gputrace_testkit::{Workload, hazards, workloads};
use rustix::process::Signal;
use rustix::termios::{Action, tcflow};
use tempfile::TempDir;

use crate::harness::{self, Report, Running, Tracer, send, text};

/// `gputrace attach` on one leak, with streams of the test's choosing. Dropping it kills gputrace.
struct Attached {
    tracer: Child,
    workload: Workload,
    dir: TempDir,
}

impl Attached {
    /// `command` runs gputrace. Returns once the probes are live.
    fn start(mut command: Command, flags: &[&str]) -> Result<Self> {
        let (workload, dir) = (workloads::deep_stack()?.spawn()?, harness::scratch()?);
        command.args(["attach", "-o", "capture", &format!("--pid={}", workload.pid())]).args(flags).current_dir(&dir);
        let attached = Self { tracer: command.spawn()?, workload, dir };
        attached.wait_saved("the capture", |_| true)?;
        Ok(attached)
    }

    fn wait_saved(&self, what: &str, check: impl Fn(&Report) -> bool) -> Result<Report> {
        harness::wait_for(what, || Ok(Report::of(&self.dir.path().join("capture")).ok().filter(&check)))
    }

    /// Waits for the end of the run, checks that nothing is missing, and returns why it ended.
    fn ending(&self) -> Result<String> {
        let report = self.wait_saved("the end", |report| report["run"]["ending"].is_string())?;
        report.assert_complete();
        report.leak_through("allocate_block");
        Ok(text(&report["run"]["ending"]).to_owned())
    }

    fn status(&mut self) -> Result<ExitStatus> {
        harness::wait_for("gputrace to exit", || Ok(self.tracer.try_wait()?))
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        let _ = self.tracer.kill();
        let _ = self.tracer.wait();
    }
}

/// A pseudo-terminal. Dropping it hangs up, as the end of an SSH connection does.
struct Terminal {
    outside: File,
    inside: File,
}

impl Terminal {
    fn open() -> Result<Self> {
        let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
        let outside = File::options().read(true).write(true).custom_flags(flags).open("/dev/ptmx")?;
        // SAFETY: neither call is given a pointer.
        let inside = unsafe {
            libc::unlockpt(outside.as_raw_fd());
            libc::ioctl(outside.as_raw_fd(), libc::TIOCGPTPEER, libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC)
        };
        ensure!(inside >= 0, "cannot open a terminal: {}", io::Error::last_os_error());
        // SAFETY: a new descriptor, which nothing else owns.
        Ok(Self { outside, inside: unsafe { File::from_raw_fd(inside) } })
    }

    /// gputrace as the leader of a session on this terminal.
    fn gputrace(&self) -> Result<Command> {
        let mut command = Command::new("setsid");
        command.args(["--ctty", "env", "--default-signal=HUP"]).arg(harness::binary());
        command.stdin(self.inside.try_clone()?).stdout(self.inside.try_clone()?).stderr(self.inside.try_clone()?);
        Ok(command)
    }

    fn wait_showing(&mut self, words: &str) -> Result<()> {
        let mut shown = Vec::new();
        harness::wait_until(words, || {
            // It ends with `WouldBlock`.
            let _ = self.outside.read_to_end(&mut shown);
            Ok(String::from_utf8_lossy(&shown).contains(words))
        })
    }
}

const WITH_AND_WITHOUT_UI: [(&[&str], &str); 2] = [(&[], "quit"), (&["--no-tui"], "gputrace: tracing")];

#[test]
fn a_dropped_connection_ends_the_run_cleanly() -> Result<()> {
    for (flags, sign) in WITH_AND_WITHOUT_UI {
        let mut terminal = Terminal::open()?;
        let mut attached = Attached::start(terminal.gputrace()?, flags)?;
        terminal.wait_showing(sign)?;
        harness::work(&mut attached.workload)?;
        drop(terminal);
        let ending = attached.ending()?;
        assert!(ending.contains("SIGHUP") || ending.contains("UI"), "{ending}");
        assert!(attached.status()?.success() && attached.workload.finish()?.success());
    }
    Ok(())
}

#[test]
fn a_stopped_terminal_holds_up_neither_tracing_nor_saving() -> Result<()> {
    for (flags, sign) in WITH_AND_WITHOUT_UI {
        let mut terminal = Terminal::open()?;
        let mut attached = Attached::start(terminal.gputrace()?, flags)?;
        terminal.wait_showing(sign)?;
        tcflow(&terminal.inside, Action::OOff)?;
        harness::work(&mut attached.workload)?;
        attached.wait_saved("the leak", |report| !report.leaks().is_empty())?;
        send(attached.tracer.id(), Signal::TERM)?;
        assert!(attached.ending()?.contains("SIGTERM"));
        tcflow(&terminal.inside, Action::OOn)?;
        terminal.wait_showing("gputrace: saved")?;
        assert!(attached.status()?.success());
    }
    Ok(())
}

#[test]
fn closed_pipes_lose_only_the_summary() -> Result<()> {
    let (mut command, (reader, writer)) = (harness::gputrace(), io::pipe()?);
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let mut attached = Attached::start(command, &[])?;
    assert!(BufReader::new(reader).lines().map_while(Result::ok).any(|line| line.starts_with("gputrace: tracing")));
    harness::work(&mut attached.workload)?;
    assert!(attached.workload.finish()?.success());
    assert_eq!(attached.ending()?, "the target exited");
    assert!(attached.status()?.success());
    Ok(())
}

/// A file system of 1 MiB, which lasts as long as the process that is returned with its path.
pub fn small_disk(dir: &Path) -> Result<(Running, PathBuf)> {
    let script = "mount -t tmpfs -o size=1m small \"$0\" && echo mounted && read _";
    let mut holder = Running::spawn(Command::new("unshare").args(["--mount", "sh", "-c", script]).arg(dir))?;
    holder.wait_stdout("mounted")?;
    let path = format!("/proc/{}/root{}", holder.pid(), dir.display());
    Ok((holder, path.into()))
}

#[test]
fn a_full_disk_keeps_what_was_saved_and_the_summary_is_whole() -> Result<()> {
    let dir = harness::scratch()?;
    let (_holder, disk) = small_disk(dir.path())?;
    let (capture, mut workload) = (disk.join("capture"), hazards::busy()?.args(["--rounds", "1234"]).spawn()?);
    let mut tracer =
        Running::spawn(harness::gputrace().args(["attach", &format!("--pid={}", workload.pid()), "-o"]).arg(&capture))?;
    tracer.wait_stderr("gputrace: tracing")?;
    harness::wait_until("a first block", || Ok(Report::of(&capture).is_ok()))?;
    assert!(File::create(disk.join("filler"))?.write_all(&vec![1; 1 << 20]).is_err());
    harness::work(&mut workload)?;
    assert!(workload.finish()?.success());

    let output = tracer.wait()?;
    assert!(output.status.code() == Some(1) && output.stderr.contains("No space left"), "{output:?}");
    assert!(output.stdout.contains("late_leak"), "{output:?}");
    let report = Report::of(&capture)?;
    assert!(report["quality"]["complete"] == false && report.notes("could not write"), "{}", report["quality"]);
    assert_eq!(fs::read_dir(&disk)?.count(), 2);
    Ok(())
}

#[test]
fn a_real_capture_cut_at_any_byte_opens_up_to_there_or_is_refused() -> Result<()> {
    let mut workload = workloads::deep_stack()?.args(["--depth", "1"]).spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &[])?;
    harness::work(&mut workload)?;
    tracer.wait_saved("the leak", |report| !report.leaks().is_empty())?;
    tracer.signal(Signal::KILL)?;
    let trace = tracer.wait()?;

    let file = File::options().write(true).open(&trace.capture)?;
    let (mut elapsed_ns, mut refused) = (vec![u64::MAX], false);
    for length in (0..=file.metadata()?.len()).rev() {
        file.set_len(length)?;
        match gputrace::capture::read(&trace.capture) {
            Ok(recording) => {
                assert!(!refused && recording.meta.notes.iter().any(|note| note.missed_calls), "at {length}");
                elapsed_ns.push(recording.elapsed_ns());
            }
            Err(error) => {
                assert!(error.to_string().contains("capture.gtrace"), "at {length}: {error}");
                refused = true;
            }
        }
    }
    elapsed_ns.dedup();
    assert!(refused && elapsed_ns.len() > 2 && elapsed_ns.iter().rev().is_sorted(), "{elapsed_ns:?}");
    Ok(())
}
