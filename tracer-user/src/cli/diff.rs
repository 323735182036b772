//! `gputrace diff`: compares two saved runs, or one run at two marks.

use std::{
    borrow::Cow,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::{
    output::deliver,
    source::{Filters, Suppress},
};
use crate::{
    capture,
    model::{Filter, Recording},
    report::{
        Report,
        diff::{Diff, Format},
    },
};

#[derive(Args)]
pub struct Arguments {
    /// A capture, or CAPTURE@N for the run as it stood at its mark N
    before: PathBuf,
    /// Likewise
    after: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "PATH", default_value = "-", hide_default_value = true)]
    output: PathBuf,
    #[command(flatten)]
    suppress: Suppress,
    #[command(flatten)]
    filters: Filters,
}

pub fn diff(arguments: &Arguments) -> Result<()> {
    let suppressions = arguments.suppress.load()?;
    let (first, second) = (split(&arguments.before), split(&arguments.after));
    let has_mark = first.1.or(second.1).is_some();
    ensure!(
        !(has_mark && arguments.filters.region.is_some()),
        "a mark does not keep its blocks by region. Leave out --region, or compare whole captures"
    );
    let read = |path: &Path| -> Result<Recording> { arguments.filters.apply(capture::read(path)?) };
    let (one, other) = (read(first.0)?, (first.0 != second.0).then(|| read(second.0)).transpose()?);
    let (before, after) = (as_of(&one, first)?, as_of(other.as_ref().unwrap_or(&one), second)?);
    let between = (other.is_none() && before.elapsed_ns() < after.elapsed_ns())
        .then(|| after.filtered(&Filter { from_ns: Some(before.elapsed_ns()), ..Filter::default() }))
        .transpose()?;
    let report = |recording: &Recording| comparable(Report::suppressing(recording, &suppressions), has_mark);
    let [earlier, later] = [&arguments.before, &arguments.after].map(|path| path.display().to_string());
    let reports = [report(&before), report(&after)];
    ensure!(
        !reports.iter().any(|it| it.run.dump) || reports.iter().all(|it| it.census.is_some()),
        "a dump is compared by its census, and one side has none. Give two dumps of Python or PyTorch processes, \
         taken without --no-census"
    );
    let diff = Diff::new([(earlier, &reports[0]), (later, &reports[1])], between.as_ref().map(report).as_ref());
    deliver(&arguments.output, &[first.0, second.0], "comparing", |out, _| {
        Ok(diff.write_fitted(arguments.format, super::output::width(&arguments.output), out)?)
    })?;
    suppressions.unused(&reports).iter().for_each(super::say);
    Ok(())
}

fn as_of<'a>(recording: &'a Recording, (path, mark): (&Path, Option<u32>)) -> Result<Cow<'a, Recording>> {
    let Some(mark) = mark else { return Ok(Cow::Borrowed(recording)) };
    recording.as_of_mark(mark).map(Cow::Owned).with_context(|| format!("cannot use {}", path.display()))
}

/// Leaves out the blocks that a reset had released, if one side is a mark. A mark has only the live blocks, so those
/// would look like growth.
fn comparable(mut report: Report, has_mark: bool) -> Report {
    for leaks in report.suppressed.iter_mut().map(|rule| &mut rule.one_time).chain([&mut report.leaks]) {
        leaks.retain(|leak| !has_mark || leak.released_by.is_none());
    }
    report
}

/// Splits `CAPTURE@N` into the path and the mark. If a file has that whole name, it is taken as the file.
fn split(argument: &Path) -> (&Path, Option<u32>) {
    let bytes = argument.as_os_str().as_bytes();
    let marked = memchr::memrchr(b'@', bytes).filter(|_| !argument.exists()).and_then(|at| {
        Some((Path::new(OsStr::from_bytes(&bytes[..at])), Some(str::from_utf8(&bytes[at + 1..]).ok()?.parse().ok()?)))
    });
    marked.unwrap_or((argument, None))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::{
        capture::Writer,
        cli::arguments::{Cli, Command},
        model::Mark,
        report::fixture::*,
    };

    #[test]
    fn a_mark_is_compared_only_with_what_it_keeps() {
        let mut recording = training(4);
        let reset = add_site(&mut recording, None, 1, MIB);
        (reset.totals.released, reset.released_by) =
            (amount(1, MIB), [("cudaDeviceReset".into(), amount(1, MIB))].into());
        let sites = recording.tables.sites.iter().map(|(id, site)| (*id, site.totals.live())).collect();
        recording.tables.regions.marks.insert(1, Mark { at_ns: 4 * TICK_NS, sites });
        let folder = tempfile::tempdir().unwrap();
        let [run, mark, out] = ["run", "run@1", "out"].map(|name| folder.path().join(name).display().to_string());
        Writer::create(Path::new(&run), false, None).unwrap().append(&recording.to_delta()).unwrap();
        let compare = |flags: &[&str]| {
            let line = ["gputrace", "diff", &mark, &run, "-o", &out];
            let Command::Diff(arguments) = Cli::parse_from(line.iter().chain(flags)).command else { unreachable!() };
            diff(&arguments).map(|()| std::fs::read_to_string(&out).unwrap())
        };
        assert!(compare(&[]).unwrap().contains("No site changed."));
        assert!(compare(&["--region", "step"]).unwrap_err().to_string().contains("Leave out --region"));
    }
}
