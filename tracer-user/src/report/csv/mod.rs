//! The report as one rectangular table. Columns have the names and values of the JSON; what is unknown is empty.

mod devices;
mod handles;
mod memory;
mod regions;
mod run;
mod sheet;
mod tensors;
mod work;

use std::io::{self, Write};

use self::sheet::Sheet;
pub use self::sheet::inert;
use super::{Bucket, Report, Stack};

pub(super) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut sheet = Sheet::new(out)?;
    let parts = [
        work::write,
        memory::write,
        tensors::write,
        handles::write,
        regions::write,
        devices::write_gpus,
        run::write,
        devices::write,
        run::write_quality,
    ];
    parts.iter().try_for_each(|write| write(report, &mut sheet))?;
    sheet.finish()
}

fn stack_text(stack: Option<&Stack>) -> String {
    let frames = stack.iter().flat_map(|stack| &stack.frames);
    let frames = frames
        .map(|frame| frame.source().map_or_else(|| frame.name(), |source| format!("{} ({source})", frame.name())));
    frames.collect::<Vec<_>>().join("; ")
}

fn histogram_text(buckets: &[Bucket]) -> String {
    let buckets = buckets.iter().map(|Bucket { min, max, count }| format!("{min}..{max}: {count}"));
    buckets.collect::<Vec<_>>().join("; ")
}
