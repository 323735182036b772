//! The terminal UI with many leak sites, and on a terminal that takes no output.

use std::path::PathBuf;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gputrace_testkit::{tool, workloads};
use rustix::fs::{Mode, OFlags};
use rustix::termios::{self, Action};

use super::results::{Results, Samples, number};
use super::{Bench, calls_of, load, usage, watchers};

const SITES: u32 = 100_000;
const FRAMES: usize = 20;
const TIMEOUT: Duration = Duration::from_secs(120);

/// gputrace in a tmux server of its own, which ends when this is dropped.
struct Window {
    socket: PathBuf,
    pid: u32,
}

impl Window {
    fn open(bench: &Bench, name: &str, arguments: &[&str]) -> Result<Self> {
        let mut window = Self { socket: bench.rig.scratch.path().join(name), pid: 0 };
        let gputrace = bench.rig.gputrace.display().to_string();
        let session = ["new-session", "-d", "-x", "200", "-y", "60", "-P", "-F", "#{pane_pid}", &gputrace];
        window.pid = window.tmux(&[&session, arguments].concat())?.trim().parse()?;
        window.wait_for(|screen| screen.contains("q quit"))?;
        Ok(window)
    }

    fn tmux(&self, arguments: &[&str]) -> Result<String> {
        let mut tmux = Command::new("tmux");
        tool::run(tmux.env("LC_ALL", "C.UTF-8").args(["-u", "-f", "/dev/null", "-S"]).arg(&self.socket).args(arguments))
    }

    fn wait_for(&self, check: impl Fn(&str) -> bool) -> Result<String> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let screen = self.tmux(&["capture-pane", "-p"])?;
            if check(&screen) {
                return Ok(screen);
            }
            ensure!(Instant::now() < deadline, "the UI stayed at:\n{screen}");
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn drawing_ns(&self) -> Result<u64> {
        let ns = usage::threads_cpu_ns(self.pid, |name| name == "tui")?;
        ensure!(ns != 0, "gputrace has no thread that draws");
        Ok(ns)
    }

    /// The drawing thread's CPU time, in microseconds, from a key to the screen that it leads to.
    fn press(&self, key: &str) -> Result<f64> {
        let (before, start_ns) = (self.wait_for(|_| true)?, self.drawing_ns()?);
        self.tmux(&["send-keys", key])?;
        self.wait_for(|screen| screen != before)?;
        // The kernel brings a thread's time up to date when it sleeps.
        thread::sleep(Duration::from_millis(20));
        Ok(self.drawing_ns()?.saturating_sub(start_ns) as f64 / 1e3)
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let _ = self.tmux(&["kill-server"]);
    }
}

pub fn frame(bench: &Bench, results: &mut Results) -> Result<()> {
    // More paths than sites, since a burst of new stacks cuts some short, and those can coincide.
    let program = workloads::many_stacks()?.args(["--paths", &(SITES + SITES / 5).to_string(), "--depth", "20"]);
    watchers::run(&program, |pid| bench.rig.gputrace(pid, &["--buffer", "256MiB"]))?;
    let window = Window::open(bench, "frame", &["view", &bench.rig.capture().display().to_string()])?;
    window.press("3")?;
    let screen = window.wait_for(|screen| screen.contains(" 1 of "))?;
    let sites = screen.split(" 1 of ").nth(1).and_then(|rest| rest.split(' ').next()).unwrap_or_default();
    ensure!(sites.replace(',', "").parse::<u32>()? >= SITES, "the capture has only {sites} leak sites");

    let (mut slowest, mut figures) = (0.0, Vec::new());
    for (page, turn, keys) in
        [("overview", "1", ["t"; 2]), ("leaks", "3", ["G", "g"]), ("flame graph", "3", ["k", "j"])]
    {
        let (first, pressed) = (window.press(turn)?, Instant::now());
        if page == "flame graph" {
            window.wait_for(|screen| screen.contains("of all:"))?;
            figures.push(format!("{} ms until the flame graph is built", pressed.elapsed().as_millis()));
        }
        let mut samples = Samples::default();
        for key in keys.into_iter().cycle().take(FRAMES) {
            samples.push(window.press(key)?);
        }
        slowest = samples.median().max(slowest);
        figures.push(format!("{page} {:.1} ms (the first {:.0})", samples.median() / 1e3, first / 1e3));
    }
    let work = format!("Drawing a frame of 200x60 with {sites} leak sites");
    results.target(&work, "under 16 ms", figures.join(", "), slowest < 16_000.0);
    Ok(())
}

pub fn blocked(bench: &Bench, results: &mut Results) -> Result<()> {
    let mut workload =
        load::cheap_calls()?.args(["--rate", "200000", "--seconds", &bench.seconds.to_string()]).spawn()?;
    let (capture, pid) = (bench.rig.capture().display().to_string(), workload.pid().to_string());
    let window = Window::open(bench, "blocked", &["attach", "--force", "-o", &capture, "--pid", &pid])?;
    let tty = window.tmux(&["display-message", "-p", "#{pane_tty}"])?;
    let tty = rustix::fs::open(tty.trim(), OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    termios::tcflow(&tty, Action::OOff)?;
    let made = number(&watchers::work(&mut workload)?["calls"])?;
    ensure!(!window.wait_for(|_| true)?.contains("cuMemFree"), "the terminal was not blocked");
    termios::tcflow(&tty, Action::OOn)?;
    workload.finish()?;
    // gputrace ends with its target, and the server with gputrace.
    let _ = window.wait_for(|_| false);
    let report = bench.rig.report()?;
    let (counted, lost) =
        (number(&calls_of(&report, "cuMemFree")?["count"])?, number(&report["quality"]["lost_events"])?);
    let measured = format_args!("{counted} of {made}, {lost} lost");
    results.target(
        "200,000 calls a second under a blocked terminal",
        "no event lost",
        measured,
        counted == made && lost == 0.0,
    );
    Ok(())
}
