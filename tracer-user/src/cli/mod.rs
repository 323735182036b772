//! Runs the command that the user gave, and turns its result into an exit status.

mod arguments;
mod attach;
mod capture_name;
mod choose;
mod diff;
mod doctor;
mod dump;
mod explain;
mod extras;
mod gate;
mod inject;
mod live;
mod node;
mod node_arguments;
mod output;
mod run;
mod saved;
mod selftest;
mod source;
mod values;
mod view;

use std::{io, process::ExitCode};

use clap::Parser;

use self::arguments::{Cli, Command};
use crate::{session::say, sys::fork::OneThread, target::signals};

const BAD_USAGE: u8 = 2;

/// Runs the command line of this process.
///
/// # Safety
///
/// The process must have one thread, since `attach` and `run` fork.
#[expect(unsafe_code, reason = "the signature is public, and only the caller knows that there is one thread")]
pub unsafe fn main() -> ExitCode {
    // SAFETY: by this function's contract. `attach` and `run` give the promise up before they start a thread.
    let one_thread = unsafe { OneThread::promise() };
    signals::count_early_marks();
    let Cli { command, debug } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            // The statuses that `run` can give are its command's, so its own failures have one that commands avoid.
            let is_run =
                std::env::args_os().skip(1).find(|argument| argument != "--debug").is_some_and(|name| name == "run");
            return ExitCode::from(if is_run && error.use_stderr() { run::FAILED } else { error.exit_code() as u8 });
        }
    };
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(if debug { log::LevelFilter::Debug } else { log::LevelFilter::Warn });
    }
    let failed = if matches!(command, Command::Run { .. }) { run::FAILED } else { 1 };
    let status = match command {
        Command::Attach { node, trace, .. } if node.all => node::attach_all(one_thread, &node, trace).map(|()| 0),
        Command::Attach { choice, mut trace, .. } => {
            attach::attach(one_thread, &choice, &mut trace, !debug).map(|()| 0)
        }
        Command::Run { trace, inject, command } => run::run(one_thread, &trace, &inject, &command),
        Command::Dump(arguments) => dump::dump(arguments).map(|()| 0),
        Command::Report(arguments) => saved::report(arguments),
        Command::Export(arguments) => saved::export(arguments).map(|()| 0),
        Command::Diff(arguments) => diff::diff(&arguments).map(|()| 0),
        Command::Completions { shell } => extras::completions(shell).map(|()| 0),
        Command::Extras { prefix } => extras::extras(&prefix).map(|()| 0),
        Command::Explain { term } => explain::explain(&term.join(" ")).map(|()| 0),
        Command::View(options) => view::view(&options).map(|()| 0),
        Command::Doctor { pid, host, nvml_lib } => doctor::doctor(pid, host, nvml_lib).map(|()| 0),
        Command::Selftest(arguments) => selftest::selftest(arguments).map(|()| 0),
        Command::SelftestWorkload { words } => crate::selftest::run_workload(&words),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        say(format_args!("error: {error:#}"));
        if error.is::<choose::NoChoice>() { BAD_USAGE } else { failed }
    }))
}

/// Treats a closed pipe as success, since it only means that the reader has seen enough.
fn ignore_closed_pipe(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        // aya logs every relocation, so only its warnings are shown.
        metadata.level() <= if metadata.target().starts_with("aya") { log::LevelFilter::Warn } else { log::max_level() }
    }

    fn log(&self, record: &log::Record) {
        for line in record.args().to_string().lines().filter(|_| self.enabled(record.metadata())) {
            say(format_args!("{}: {line}", record.level().as_str().to_lowercase()));
        }
    }

    fn flush(&self) {}
}
