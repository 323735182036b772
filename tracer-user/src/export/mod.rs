//! Writes a recording in the formats of other tools. Each format is a module with a `write` function, and a row of
//! [`formats!`].

mod callgrind;
mod calls;
mod choice;
mod dot;
mod flamegraph;
mod folded;
mod hdr;
mod hgrm;
mod input;
mod latencies;
mod perfetto;
mod places;
mod pprof;
#[cfg(test)]
mod tests;
mod torch_snapshot;

use std::io::{self, BufWriter, Write};

use clap::ValueEnum;

pub use self::{choice::Choice, input::Options};
use self::{choice::Flag, input::Input};
use crate::model::Recording;

const BUFFER_BYTES: usize = 256 << 10;

macro_rules! formats {
    ($($(#[$help:meta])+ $name:ident: $file:ident, $extension:literal, $encoding:ident, [$($flag:ident),*];)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
        pub enum Format {
            $($(#[$help])+ $name,)+
        }

        /// Indexed by [`Format`].
        const ROWS: &[Row] = &[$(
            Row { write: $file::write, extension: $extension, encoding: Encoding::$encoding, flags: &[$(Flag::$flag),*] },
        )+];
    };
}

formats! {
    /// HdrHistogram interval log, tagged by function, in nanoseconds
    Hdr: hdr, "hlog", Text, [Function];
    /// HdrHistogram percentile distribution of each function, in nanoseconds
    Hgrm: hgrm, "hgrm", Text, [Function];
    /// A timeline of calls and counters, for Perfetto
    Perfetto: perfetto, "pftrace", Binary, [];
    /// Bytes, blocks and call time by stack, for `go tool pprof`
    Pprof: pprof, "pb.gz", Binary, [Space];
    /// Folded stacks, for inferno, flamegraph.pl and speedscope
    Folded: folded, "folded", Text, [Measure, Space];
    /// A flame graph as SVG
    Flamegraph: flamegraph, "svg", Text, [Measure, Space];
    /// A call graph, for KCachegrind and callgrind_annotate
    Callgrind: callgrind, "callgrind", Text, [Measure, Space];
    /// The task tree, for Graphviz
    Dot: dot, "dot", Text, [];
    /// The single calls that the capture keeps, as CSV
    Calls: calls, "calls.csv", Text, [Function];
    /// PyTorch's tensors as its own memory snapshot, for torch.cuda._memory_viz
    TorchSnapshot: torch_snapshot, "pickle", Binary, [];
}

struct Row {
    /// Writes the file. Any error but one of the output comes before the first byte is written.
    write: fn(&Input<'_>, &mut dyn Write) -> Result<(), Error>,
    extension: &'static str,
    encoding: Encoding,
    flags: &'static [Flag],
}

#[derive(PartialEq)]
enum Encoding {
    Text,
    Binary,
}

impl Format {
    fn row(self) -> &'static Row {
        &ROWS[self as usize]
    }

    /// The usual extension of the format's files, without the dot.
    pub fn extension(self) -> &'static str {
        self.row().extension
    }

    pub fn is_binary(self) -> bool {
        self.row().encoding == Encoding::Binary
    }

    pub(crate) fn takes_space(self) -> bool {
        self.row().flags.contains(&Flag::Space)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the capture holds no CUDA calls, so there are no latencies; record while the program is using the GPU")]
    NoCalls,
    #[error(
        "the capture has no latencies for {0}, because no return was recorded; record again without --entry-only, \
         and see the notes of `gputrace report`"
    )]
    NoLatencies(String),
    #[error(
        "the capture has neither ledgers nor latencies, because no return was recorded; record again without \
         --entry-only, and see the notes of `gputrace report`"
    )]
    NoReturns,
    #[error("the capture has no samples of threads; record again with --profile")]
    NoProfile,
    #[error(
        "the capture has no gaps: no thread paused between its CUDA calls, or it was recorded with --no-gaps, \
         --no-launches or --entry-only"
    )]
    NoGaps,
    #[error("{0} memory was not traced; record again with --host")]
    UntracedSpace(&'static str),
    #[error(
        "the capture has no tensors; record a program that uses PyTorch on a GPU, without --no-tensors, and see the \
         notes of `gputrace report`"
    )]
    NoTensors,
    #[error("no tensor was allocated or freed, so PyTorch's totals are unknown; record while the program is working")]
    NoAllocator,
    #[error("a snapshot is of one process, and PIDs {} have tensors; choose one with --pid or --rank", .0.join(", "))]
    SeveralProcesses(Vec<String>),
    #[error("the device of some tensors is unknown; choose one with --device")]
    UnknownDevice,
    #[error("time is in no space; leave out --space, or choose another --measure")]
    SpaceOfTime,
    #[error("the capture has no calls of {name}; choose one of: {}", present.join(", "))]
    UnknownFunction { name: String, present: Vec<String> },
    #[error("{flag} does not apply to this format; leave it out, or choose one of: {}", formats.join(", "))]
    Inapplicable { flag: &'static str, formats: Vec<String> },
    #[error("cannot write the export: {0}; choose another place with -o")]
    Write(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Write(error)
    }
}

pub fn write(
    recording: &Recording,
    format: Format,
    options: &Options<'_>,
    output: &mut dyn Write,
) -> Result<(), Error> {
    write_with_notices(recording, format, options, output).map(drop)
}

/// Writes as [`write`] does, and returns the caveats that the user should be told at once.
pub(crate) fn write_with_notices(
    recording: &Recording,
    format: Format,
    options: &Options<'_>,
    output: &mut dyn Write,
) -> Result<Vec<String>, Error> {
    let row = format.row();
    if let Some(flag) = options.choice.flags().find(|flag| !row.flags.contains(flag)) {
        return Err(Error::Inapplicable { flag: flag.name(), formats: flag.formats() });
    }
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, output);
    let input = Input::new(recording, options);
    (row.write)(&input, &mut output)?;
    output.flush()?;
    Ok(input.into_notices())
}

/// Converts a number for a format whose integers are signed.
fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
