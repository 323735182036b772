//! Writes a report or an export to its destination. It is streamed, since it can be larger than memory.

mod file;

use std::{
    fs,
    io::{self, IsTerminal, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use rustix::fs::FileType;

use self::file::OutputFile;
use crate::{export::Format, progress::Progress, report::lines};

pub fn refuse_terminal(format: Format, output: &Path) -> Result<()> {
    ensure!(
        !(format.is_binary() && output == Path::new("-") && io::stdout().is_terminal()),
        "this format is binary, and standard output is a terminal. Give -o a file, such as run.{}",
        format.extension()
    );
    Ok(())
}

/// Returns the columns that a line of text may take in the file `output`, or on standard output for `-`.
pub fn width(output: &Path) -> usize {
    if output == Path::new("-") { lines::width_of(io::stdout()) } else { lines::FILE_WIDTH }
}

/// Calls `write` to fill the file `output`, or standard output for `-`. A failure leaves an existing file as it was,
/// and a reader that closes its pipe is no failure.
pub fn deliver(
    output: &Path,
    captures: &[impl AsRef<Path>],
    doing: &'static str,
    write: impl FnOnce(&mut dyn Write, &Progress) -> Result<()>,
) -> Result<()> {
    let mut sink = Sink { path: (output != Path::new("-")).then_some(output), file: None, failure: None };
    let identity = |path: &Path| fs::metadata(path).map(|meta| (meta.dev(), meta.ino())).ok();
    let target = sink.path.and_then(identity);
    ensure!(
        target.is_none() || captures.iter().all(|capture| identity(capture.as_ref()) != target),
        "{} is the capture itself. Give -o another name",
        output.display()
    );
    ensure!(
        !sink.path.is_some_and(file::is_capture),
        "{} is a capture, and would be lost. Give -o another name, or remove the file first",
        output.display()
    );
    // Whatever reads standard output may be drawing on the same terminal.
    let redirected = rustix::fs::fstat(io::stdout()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file());
    let progress = if sink.path.is_some() || redirected { Progress::start(doing) } else { Progress::default() };
    let written = write(&mut sink, &progress).and_then(|()| Ok(sink.commit()?));
    match (sink.failure, sink.path) {
        (None, _) => written,
        (Some(error), _) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        (Some(error), None) => Err(error).context("cannot write the output"),
        (Some(error), Some(path)) => Err(error).with_context(|| {
            format!(
                "cannot write {}. Give -o a path in a folder that you can write to, with room to spare",
                path.display()
            )
        }),
    }
}

/// The destination, which the first write opens. It keeps its first failure, which a format's own error type might
/// disguise.
struct Sink<'a> {
    path: Option<&'a Path>,
    file: Option<OutputFile>,
    failure: Option<io::Error>,
}

impl Sink<'_> {
    fn attempt(&mut self, action: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let result = match (&mut self.file, self.path) {
            (Some(opened), _) => action(&mut opened.file),
            (none, Some(path)) => OutputFile::open(path).and_then(|opened| action(&mut none.insert(opened).file)),
            (_, None) => action(&mut io::stdout().lock()),
        };
        result.map_err(|error| self.fail(error))
    }

    fn commit(&mut self) -> io::Result<()> {
        self.flush()?;
        // A format may have gone on after a failed write, and what it wrote then has a hole.
        let whole = self.file.take().filter(|_| self.failure.is_none());
        whole.map_or(Ok(()), OutputFile::commit).map_err(|error| self.fail(error))
    }

    fn fail(&mut self, error: io::Error) -> io::Error {
        self.failure.get_or_insert(error).kind().into()
    }
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|out| out.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(|out| out.flush())
    }
}
