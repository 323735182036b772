//! The terminal UI, in a real terminal.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{Workload, hazards, remains::breakpoints, tool, workloads};
use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::termios;
use tempfile::TempDir;

use crate::harness::{self, NOBODY, Report};

/// Runs its arguments between two readings of the terminal's modes, and keeps the window open afterwards.
const SCRIPT: &str = r#"stty -g > before
sh -c 'echo $$ > pid; exec "$@"' sh "$@"
status=$?
stty -g > after
echo "ended with $status"
read _"#;

/// A command in an 80x24 window of a tmux server of its own.
struct Terminal {
    dir: TempDir,
    workload: Option<Workload>,
}

impl Terminal {
    /// `gputrace attach`. Returns once a call and a leak are on the screen.
    fn open() -> Result<Self> {
        Self::open_with(&[])
    }

    fn open_with(flags: &[&str]) -> Result<Self> {
        let (mut terminal, mut workload) = (Self::new()?, workloads::deep_stack()?.spawn()?);
        let (binary, pid) = (harness::binary().display().to_string(), workload.pid().to_string());
        terminal.start(&[&[&binary, "attach", "-o", "capture", "--pid", &pid], flags].concat())?;
        harness::work(&mut workload)?;
        terminal.workload = Some(workload);
        terminal.wait_showing(&["cudaMalloc", "allocate_block", "120.6 KiB", "descend", "lost 0", "overhead"])?;
        Ok(terminal)
    }

    fn new() -> Result<Self> {
        Ok(Self { dir: harness::scratch()?, workload: None })
    }

    fn start(&self, command: &[&str]) -> Result<()> {
        self.ask(&[&["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", SCRIPT, "sh"], command].concat())?;
        self.wait_showing(&["q quit"])
    }

    /// Types `keys`, by tmux's names, and waits for `words`.
    fn after(&self, keys: &[&str], words: &[&str]) -> Result<()> {
        self.ask(&[&["send-keys"], keys].concat())?;
        self.wait_showing(words)
    }

    /// The one file whose name ends like this.
    fn exported(&self, extension: &str) -> Result<PathBuf> {
        let files = fs::read_dir(&self.dir)?.flatten().map(|file| file.path());
        let found: Vec<_> = files.filter(|path| path.extension().is_some_and(|own| own == extension)).collect();
        ensure!(found.len() == 1, "{found:?}");
        Ok(found[0].clone())
    }

    fn tmux(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("tmux");
        command.current_dir(&self.dir).env("LC_ALL", "C.UTF-8").env_remove("TMUX");
        command.env_remove("SUDO_UID").env_remove("NO_COLOR");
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

    /// Whether the alternate screen is on, whether the cursor shows, and whether the mouse is reported.
    fn modes(&self) -> Result<String> {
        Ok(self.ask(&["display-message", "-p", "#{alternate_on} #{cursor_flag} #{mouse_any_flag}"])?.trim().to_owned())
    }

    fn assert_restored(&self) -> Result<()> {
        self.wait_showing(&["ended with"])?;
        let printed = self.ask(&["capture-pane", "-p", "-S", "-"])?;
        assert!(printed.contains("ended with 0") && printed.contains("cudaMalloc"), "{printed}");
        assert_eq!(self.modes()?, "0 1 0");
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
    assert_eq!(terminal.modes()?, "1 0 1");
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
fn x_switches_between_sampled_and_exact() -> Result<()> {
    let (terminal, mut workload) = (Terminal::new()?, hazards::job()?.args(["--ms", "600000"]).spawn()?);
    let (binary, pid) = (harness::binary().display().to_string(), workload.pid());
    terminal.start(&[&binary, "attach", "-o", "capture", "--pid", &pid.to_string()])?;
    workload.go()?;
    terminal.wait_showing(&["cudaMemsetAsync"])?;
    let every = breakpoints(pid, "libcuda")?;

    terminal.after(&["x"], &["Sampling frequent calls"])?;
    harness::wait_until("a rest", || Ok(breakpoints(pid, "libcuda")? < every))?;
    terminal.wait_showing(&["SAMPLED", "±"])?;
    terminal.after(&["x"], &["WAS SAMPLED"])?;
    harness::wait_until("every probe", || Ok(breakpoints(pid, "libcuda")? == every))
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
    terminal.workload.as_mut().context("no workload")?.finish()?;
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

#[test]
fn keys_and_clicks_lead_to_the_guilty_line_and_to_a_file() -> Result<()> {
    let terminal = Terminal::open()?;
    let line = workloads::source_line("deep_stack.c", "cudaMalloc(")?;
    let code = fs::read_to_string(workloads::source("deep_stack.c"))?;
    let code = code.lines().nth(line as usize - 1).context("no such line")?;
    // On the tab named Memory.
    terminal.after(&["-l", "\x1b[<0;23;2M"], &["Leaks ─ Flame"])?;
    terminal.after(&["m", "Tab", "Tab"], &["before mark 1", "+120.6 KiB"])?;
    terminal.after(&["Enter"], &[&format!("›{line}  {code}")])?;
    terminal.after(&["e", "Down", "Enter"], &["Wrote gputrace-"])?;
    let exported: serde_json::Value = serde_json::from_slice(&fs::read(terminal.exported("json")?)?)?;
    assert_eq!(exported["leaks"][0]["stack"][0]["line"], line);
    assert_eq!(exported["quality"]["complete"], true);
    terminal.ask(&["send-keys", "q"])?;
    terminal.assert_restored()
}

#[test]
fn a_blocked_terminal_loses_no_event() -> Result<()> {
    let (terminal, mut workload) = (Terminal::new()?, workloads::many_stacks()?.args(["--paths", "300"]).spawn()?);
    let (binary, pid) = (harness::binary().display().to_string(), workload.pid().to_string());
    terminal.start(&[&binary, "attach", "-o", "capture", "--pid", &pid])?;
    let tty = terminal.ask(&["display-message", "-p", "#{pane_tty}"])?;
    let tty = rustix::fs::open(tty.trim(), OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    termios::tcflow(&tty, termios::Action::OOff)?;
    terminal.ask(&["send-keys", "2"])?;
    harness::work(&mut workload)?;
    let capture = terminal.dir.path().join("capture");
    harness::wait_until("every call", || Ok(Report::of(&capture)?.counts().get("cudaMalloc") == Some(&301)))?;
    assert!(!terminal.ask(&["capture-pane", "-p"])?.contains("cudaMalloc"), "the terminal was not blocked");
    termios::tcflow(&tty, termios::Action::OOn)?;
    terminal.wait_showing(&["cudaMalloc", "301", "lost 0"])?;
    terminal.ask(&["send-keys", "q"])?;
    terminal.assert_restored()
}

#[test]
fn view_needs_no_root_no_colour_and_no_unicode() -> Result<()> {
    let terminal = Terminal::new()?;
    let binary = harness::copy_into(&harness::binary(), terminal.dir.path())?.display().to_string();
    harness::copy_into(&Path::new(env!("CARGO_MANIFEST_DIR")).join("captures/version-1.gtrace"), terminal.dir.path())?;
    let nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "LC_ALL=C", "NO_COLOR=1"];
    terminal.start(&[&nobody[..], &[&binary, "view", "version-1.gtrace"]].concat())?;
    terminal.after(&["3", "f", "vector.cu:39", "Enter", "Enter"], &["195.3 KiB", "cudaDeviceReset"])?;
    terminal.after(&["/", "vector.cu:39", "Enter"], &["/opt/job/vector.cu:39", "not on this machine"])?;
    let screen = terminal.ask(&["capture-pane", "-p", "-e"])?;
    assert!(screen.is_ascii() && screen.contains("\x1b[7m") && !screen.contains("38;5"), "{screen:?}");
    terminal.after(&["e", "Enter"], &["Nothing was exported: Permission denied"])?;
    harness::send(terminal.read("pid")?.trim().parse()?, Signal::TERM)?;
    terminal.wait_showing(&["ended with 0"])?;
    assert_eq!((terminal.modes()?, terminal.read("after")?), ("0 1 0".into(), terminal.read("before")?));
    Ok(())
}

#[test]
fn view_refuses_a_pipe_and_a_missing_file() -> Result<()> {
    let capture = Path::new(env!("CARGO_MANIFEST_DIR")).join("captures/version-1.gtrace");
    for (path, words) in [(capture.as_path(), "use gputrace report"), (Path::new("absent.gtrace"), "absent.gtrace")] {
        let output = harness::gputrace().arg("view").arg(path).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && output.stdout.is_empty() && said.contains(words), "{said}");
    }
    Ok(())
}

#[test]
fn under_sudo_sources_are_read_and_exports_written_as_the_user() -> Result<()> {
    let terminal = Terminal::new()?;
    let dir = terminal.dir.path();
    fs::write(dir.join("open.c"), "void *for_all(void) { return __builtin_malloc(22222); }\n")?;
    let main = "void *for_all(void); int main(void) { return !for_all() + !__builtin_malloc(11111); } // root's\n";
    fs::write(dir.join("closed.c"), main)?;
    fs::set_permissions(dir.join("open.c"), Permissions::from_mode(0o644))?;
    fs::set_permissions(dir.join("closed.c"), Permissions::from_mode(0o640))?;
    tool::run(Command::new("gcc").args(["-g", "-o", "app", "open.c", "closed.c"]).current_dir(dir))?;
    tool::run(harness::gputrace().args(["run", "--host", "-o", "capture", "./app"]).current_dir(dir))?;
    chown(dir, Some(NOBODY), None)?;

    let binary = harness::binary().display().to_string();
    terminal.start(&["env", "SUDO_UID=65534", "SUDO_GID=65534", "SUDO_USER=nobody", &binary, "view", "capture"])?;
    terminal.after(&["3", "Enter"], &["›1", "__builtin_malloc(22222)"])?;
    terminal.after(&["Down"], &["closed.c:1", "you have no permission to read it"])?;
    terminal.after(&["e", "Enter"], &["Wrote gputrace-"])?;
    let file = fs::metadata(terminal.exported("txt")?)?;
    assert_eq!((file.uid(), file.gid(), file.mode() & 0o777), (NOBODY, NOBODY, 0o600));
    Ok(())
}

#[test]
fn the_key_d_takes_a_dump_that_the_capture_keeps_even_if_the_run_ends_at_once() -> Result<()> {
    let terminal = Terminal::open_with(&["--no-auto-dump"])?;
    terminal.after(&["d"], &["Dumping"])?;
    terminal.after(&["q"], &["ended with 0"])?;
    let report = Report::of(&terminal.dir.path().join("capture"))?;
    harness::assert_fields(&report["threads"][0], &serde_json::json!({"name": "main", "blocked_in": "read"}));
    Ok(())
}
