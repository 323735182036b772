//! Types each page's `gputrace` commands into a shell, in order, with the demo's workload for the reader's program.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs, iter, thread};

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{Cuda, Linkage, Program, Workload, workloads};
use rustix::process::Signal;
use tempfile::TempDir;

use super::pages::Page;
use crate::harness::{self, Report, Running, rows};

/// The pages that record nothing under a name of their own read this one's captures.
const GUIDES: &str = "docs/guides.md";
const EXAMPLE_PID: &str = "4242";
const MARK: &str = "sudo kill -USR1 \"$TRACER\"";

/// An `attach` goes on, as if in another terminal, until the next command that is not a mark.
struct Attached {
    tracer: Running,
    capture: String,
    marks: usize,
}

/// Someone who follows one page, in a folder of their own.
struct Reader<'a> {
    program: &'a Program,
    dir: TempDir,
    /// The page's assignments so far.
    variables: String,
    /// What the example's PID stands for.
    target: Option<Workload>,
    attached: Option<Attached>,
    commands: usize,
}

impl<'a> Reader<'a> {
    fn follow(page: &Page, program: &'a Program, guides: Option<&Path>) -> Result<Self> {
        let dir = harness::scratch()?;
        fs::create_dir(dir.path().join("bin"))?;
        symlink(harness::binary(), dir.path().join("bin/gputrace"))?;
        symlink(&program.path, dir.path().join("train"))?;
        let lines = page.shell_lines();
        let records = lines.iter().any(|line| line.contains(" -o ") && (is(line, "attach") || is(line, "run")));
        if let Some(guides) = guides.filter(|_| !records) {
            for entry in fs::read_dir(guides)? {
                let path = entry?.path();
                if path.extension().is_some_and(|it| it == "gtrace") {
                    fs::copy(&path, dir.path().join(path.file_name().unwrap_or_default()))?;
                }
            }
        }
        let mut reader = Self { program, dir, variables: String::new(), target: None, attached: None, commands: 0 };
        for line in lines {
            let line = if cfg!(target_arch = "aarch64") { line.replace(" --page-faults", "") } else { line };
            reader.enter(&line).with_context(|| format!("{}: {line}", page.name))?;
        }
        reader.detach().with_context(|| format!("{}: its last attach", page.name))?;
        reader.target = None;
        Ok(reader)
    }

    fn enter(&mut self, line: &str) -> Result<()> {
        if line == MARK {
            return self.mark();
        }
        if line.contains('=') && !line.contains(' ') {
            self.variables += &format!("{line}\n");
        }
        // The word can also be the end of a path, or what another tool is told to name something.
        if !format!(" {line}").contains(" gputrace ") {
            return Ok(());
        }
        self.detach()?;
        self.commands += 1;
        // There is no container engine here, so only the command inside is run, and on the usual target.
        let inside = line.split_once(" IMAGE ").map(|(_, it)| it.replace("--pid 1", &format!("--pid {EXAMPLE_PID}")));
        let line = inside.as_deref().unwrap_or(line);
        if is(line, "attach") || line.contains("--pid") {
            let chosen =
                line.split(' ').filter(|word| ["--pid", "--name", "--cgroup"].iter().any(|it| word.starts_with(it)));
            let is_ours = chosen.count() == 1 && line.contains(&format!("--pid {EXAMPLE_PID}"));
            ensure!(is_ours, "it could reach a process that the test did not start: use --pid {EXAMPLE_PID}");
        }
        if is(line, "attach") || ((is(line, "doctor") || is(line, "dump")) && self.target.is_none()) {
            self.target.insert(self.program.spawn()?).go()?;
        }
        let line = self.substituted(line);
        if is(&line, "attach") {
            self.attach(&line)
        } else if is(&line, "view") {
            self.view(&line)
        } else {
            harness::output(&mut self.shell(&line)?)?.success().map(drop)
        }
    }

    fn substituted(&self, line: &str) -> String {
        let pid = self.target.as_ref().map_or_else(|| "none".into(), |target| target.pid().to_string());
        let examples = [
            ("sudo -E ", ""),
            ("sudo ", ""),
            (EXAMPLE_PID, &pid),
            ("python train.py", "./train"),
            ("./train", "./train --steps 3"),
            ("Model::forward", "Trainer::forward"),
            ("/usr/local", "prefix"),
            ("mpirun ", "mpirun --allow-run-as-root --oversubscribe "),
        ];
        examples.iter().fold(line.to_owned(), |line, (example, real)| line.replace(example, real))
    }

    fn shell(&self, line: &str) -> Result<Command> {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(iter::once(self.dir.path().join("bin")).chain(env::split_paths(&inherited)))?;
        let mut bash = Command::new("bash");
        bash.args(["-o", "pipefail", "-c", &format!("{}exec {line}", self.variables)]).current_dir(&self.dir);
        bash.env_clear().envs(&self.program.env).env("PATH", path).env("HOME", self.dir.path()).env("TERM", "xterm");
        Ok(bash)
    }

    fn attach(&mut self, line: &str) -> Result<()> {
        let mut tracer = Running::spawn(&mut self.shell(line)?)?;
        let said = tracer.wait_stderr("gputrace: tracing")?;
        let name = said.split_once(" into ").and_then(|(_, rest)| rest.split_inclusive(".gtrace").next());
        let capture = name.with_context(|| format!("no capture is named in: {said}"))?.to_owned();
        self.wait_saved(&capture, "calls", 1)?;
        self.attached = Some(Attached { tracer, capture, marks: 0 });
        Ok(())
    }

    fn mark(&mut self) -> Result<()> {
        let mut attached = self.attached.take().context("no tracer is running")?;
        harness::send(attached.tracer.pid(), Signal::USR1)?;
        attached.marks += 1;
        self.wait_saved(&attached.capture, "marks", attached.marks)?;
        self.attached = Some(attached);
        Ok(())
    }

    fn wait_saved(&self, capture: &str, table: &str, count: usize) -> Result<()> {
        let path = self.dir.path().join(capture);
        harness::wait_until(table, || Ok(Report::of(&path).is_ok_and(|report| rows(&report[table]).len() >= count)))
    }

    fn detach(&mut self) -> Result<()> {
        let Some(Attached { mut tracer, .. }) = self.attached.take() else { return Ok(()) };
        // Its `--duration` may have ended it.
        if tracer.is_alive()? {
            harness::send(tracer.pid(), Signal::INT)?;
        }
        tracer.wait()?.success().map(drop)
    }

    fn view(&self, line: &str) -> Result<()> {
        let in_terminal = format!("script -qec 'stty rows 24 cols 80; {line}' /dev/null");
        let mut terminal = Running::spawn(&mut self.shell(&in_terminal)?)?;
        harness::wait_until("the UI", || Ok(!terminal.is_alive()? || terminal.stdout()?.contains("overhead")))?;
        ensure!(terminal.is_alive()?, "the UI did not open: {}", terminal.stdout()?);
        terminal.write("q")?;
        terminal.wait()?.success().map(drop)
    }
}

fn is(line: &str, subcommand: &str) -> bool {
    line.contains(&format!("gputrace {subcommand}"))
}

#[test]
fn every_command_of_the_manual_runs() -> Result<()> {
    let program = workloads::demo(Linkage::Shared(Cuda::V13))?;
    let guides = Reader::follow(&Page::read(GUIDES)?, &program, None)?;
    let (captures, mut pages) = (guides.dir.path(), Page::manual()?);
    pages.retain(|page| page.name != GUIDES);
    // Most of the time goes on waiting for a tracer, so three readers work at once.
    let follow = |pages: &[Page]| -> Result<usize> {
        pages.iter().map(|page| Ok(Reader::follow(page, &program, Some(captures))?.commands)).sum()
    };
    let commands = thread::scope(|scope| {
        let lanes: Vec<_> = pages.chunks(pages.len().div_ceil(3)).map(|it| scope.spawn(move || follow(it))).collect();
        lanes.into_iter().map(|lane| lane.join().expect("a reader panicked")).sum::<Result<usize>>()
    })?;
    assert!(guides.commands >= 10 && commands >= 20, "only {} and {commands} commands were found", guides.commands);
    Ok(())
}
