//! `gputrace dump`: reports what processes are doing now, and can save that.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use clap::Args;

use super::{
    capture_name::capture_path,
    choose::Choice,
    output::{deliver, width},
    say,
    values::duration,
};
use crate::{
    capture::Writer,
    dump::{self, Options},
    progress::Progress,
    report::{self, Report},
    sys::limits,
    target::Invoker,
};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Leave out the descendants of the chosen processes
    #[arg(long)]
    no_children: bool,
    /// Watch the threads for this long, to tell stuck from slow [default: 200ms, or 2s for ranks and NCCL]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Stop each process while it is read, for a consistent picture
    #[arg(long)]
    pause: bool,
    /// Take stacks alone, without the census of tensors and Python objects
    #[arg(long)]
    no_census: bool,
    /// Give the census of each process at most this long, and report what it has found by then [default: 20s]
    #[arg(long, value_name = "TIME", value_parser = duration, conflicts_with = "no_census")]
    census_timeout: Option<Duration>,
    #[arg(long, value_enum, default_value = "text")]
    format: report::Format,
    /// In text, show every frame of a stack instead of folding those of frameworks
    #[arg(long)]
    all_frames: bool,
    /// Write the report to this file instead of standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Also save a capture; %p stands for the PID, %r for the rank and %h for the host name
    #[arg(long, value_name = "CAPTURE")]
    save: Option<PathBuf>,
    /// Replace the capture if it exists
    #[arg(long, requires = "save")]
    force: bool,
}

pub fn dump(arguments: Arguments) -> Result<()> {
    limits::raise_open_files();
    let chosen: Vec<_> =
        arguments.choice.processes(|| Ok(()))?.into_iter().map(|it| (Arc::new(it.process), it.is_required)).collect();
    let first = &chosen[0].0;
    let capture = arguments.save.as_deref().map(|pattern| capture_path(Some(pattern), first.pid(), first.rank()));
    let owner = Invoker::from_sudo().map(|user| (user.uid, user.gid));
    let writer = capture.as_ref().map(|path| Writer::create(path, arguments.force, owner)).transpose()?;

    let progress = Progress::start("dumping");
    let census = (!arguments.no_census).then_some(arguments.census_timeout.unwrap_or(dump::CENSUS_TIMEOUT));
    let options = Options {
        is_frugal: false,
        threads: true,
        census,
        watch: arguments.duration,
        pause: arguments.pause,
        children: !arguments.no_children,
    };
    let recording = match dump::take(chosen, &options) {
        Ok(recording) => recording,
        Err(error) => {
            writer.into_iter().for_each(Writer::discard);
            return Err(error);
        }
    };
    drop(progress);
    // A capture that cannot be written must not cost the report too.
    let saved = writer.map(|mut writer| writer.append(&recording.to_delta())).transpose();
    let mut report = Report::new(&recording);
    report.all_frames = arguments.all_frames;
    let output = arguments.output.as_deref().unwrap_or(Path::new("-"));
    deliver(output, capture.as_slice(), "reporting", |out, _| {
        Ok(report::write_fitted(&report, arguments.format, width(output), out)?)
    })?;
    saved?;
    capture.inspect(|path| say(format_args!("saved {}", path.display())));
    Ok(())
}
