//! The terminal UI, in a real terminal.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use gputrace_testkit::{Workload, tool, workloads};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::harness::{self, Report};

/// Runs its arguments between two readings of the terminal's modes, and keeps the window open afterwards.
const SCRIPT: &str = r#"stty -g > before
sh -c 'echo $$ > pid; exec "$@"' sh "$@"
status=$?
stty -g > after
echo "ended with $status"
read _"#;

/// `gputrace attach` in an 80x24 window of a tmux server of its own.
struct Terminal {
    dir: TempDir,
    workload: Workload,
}

impl Terminal {
    /// Returns once a call and a leak are on the screen.
    fn open() -> Result<Self> {
        Self::open_with(&[])
    }

    fn open_with(flags: &[&str]) -> Result<Self> {
        let mut terminal = Self { dir: harness::scratch()?, workload: workloads::deep_stack()?.spawn()? };
        let mut tmux = terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", SCRIPT, "sh"]);
        tool::run(
            tmux.arg(harness::binary())
                .args(["attach", "-o", "capture", "--pid"])
                .arg(terminal.workload.pid().to_string())
                .args(flags),
        )?;
        terminal.wait_showing(&["q quit"])?;
        harness::work(&mut terminal.workload)?;
        terminal.wait_showing(&["cudaMalloc", "allocate_block", "120.6 KiB", "descend", "lost 0", "overhead"])?;
        Ok(terminal)
    }

    fn tmux(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("tmux");
        command.current_dir(&self.dir).env("LC_ALL", "C.UTF-8").env_remove("TMUX");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.dir.path().join("socket")).args(arguments);
        command
    }

    fn ask(&self, arguments: &[&str]) -> Result<String> {
        tool::run(&mut self.tmux(arguments))
    }

    fn read(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(self.dir.path().join(file))?)
    }

    fn wait_screen(&self, what: &str, check: impl Fn(&str) -> bool) -> Result<()> {
        let screen = || self.ask(&["capture-pane", "-p"]);
        harness::wait_until(what, || Ok(check(&screen()?))).with_context(|| screen().unwrap_or_default())
    }

    fn wait_showing(&self, words: &[&str]) -> Result<()> {
        self.wait_screen(&format!("{words:?}"), |screen| words.iter().all(|word| screen.contains(word)))
    }

    /// Whether the alternate screen is on, and whether the cursor shows.
    fn modes(&self) -> Result<String> {
        Ok(self.ask(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"])?.trim().to_owned())
    }

    fn assert_restored(&self) -> Result<()> {
        self.wait_showing(&["ended with"])?;
        let printed = self.ask(&["capture-pane", "-p", "-S", "-"])?;
        assert!(printed.contains("ended with 0") && printed.contains("cudaMalloc"), "{printed}");
        assert_eq!(self.modes()?, "0 1");
        assert_eq!(self.read("after")?, self.read("before")?);
        Report::of(&self.dir.path().join("capture"))?.assert_complete();
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.ask(&["kill-server"]);
    }
}

#[test]
fn it_shows_a_call_and_a_leak_resizes_and_quits_on_q() -> Result<()> {
    let terminal = Terminal::open()?;
    assert_eq!(terminal.modes()?, "1 0");
    for (width, height) in [(132, 43), (80, 24)] {
        terminal.ask(&["resize-window", "-x", &width.to_string(), "-y", &height.to_string()])?;
        terminal.wait_screen("the UI to fill the window", |screen| {
            screen.lines().nth(height - 1).is_some_and(|line| line.contains("q quit"))
                && screen.lines().any(|line| line.ends_with('╮') && line.chars().count() == width)
        })?;
    }
    terminal.ask(&["send-keys", "q"])?;
    terminal.assert_restored()
}

#[test]
fn sigterm_restores_the_terminal() -> Result<()> {
    let terminal = Terminal::open()?;
    harness::send(terminal.read("pid")?.trim().parse()?, Signal::TERM)?;
    terminal.assert_restored()
}

#[test]
fn the_targets_exit_restores_the_terminal() -> Result<()> {
    let mut terminal = Terminal::open()?;
    terminal.workload.finish()?;
    terminal.assert_restored()
}

#[test]
fn s_scans_while_tracing_goes_on() -> Result<()> {
    let terminal = Terminal::open_with(&["--scan"])?;
    terminal.ask(&["send-keys", "s"])?;
    let capture = terminal.dir.path().join("capture");
    harness::wait_until("a verdict", || {
        Ok(Report::of(&capture)?.leaks().iter().any(|leak| leak["class"] != "unscanned"))
    })?;
    terminal.ask(&["send-keys", "q"])?;
    terminal.assert_restored()
}
