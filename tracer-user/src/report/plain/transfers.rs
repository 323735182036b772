//! The kinds and the sizes of copies.

use std::io;

use super::Page;
use crate::{
    model::HostMemory,
    report::{or_unknown, table},
    text::{bytes, count, duration},
};

impl Page<'_> {
    pub(super) fn transfers(&mut self) -> io::Result<()> {
        let (transfers, copies) = (&self.report.transfers, &self.report.copies);
        if transfers.is_empty() {
            return Ok(());
        }
        self.heading("Copies by kind")?;
        let rows = transfers.iter().map(|row| {
            let place = row.stack.as_ref().and_then(|stack| stack.place()).map(|frame| frame.brief());
            let time = or_unknown(row.total_ns, duration);
            [row.kind_text(), count(row.count), row.bytes_text(), time, row.bandwidth_text(), place.unwrap_or_default()]
        });
        table::write(self.out, ["<kind", "count", "bytes", "host time", "bandwidth", "<most from"], rows)?;
        self.paragraph(
            "  ",
            "Bandwidth is bytes over host time. It is known only for synchronous copies with an end on the host, since \
             the others return before they are done, and leaves out those that may have waited for earlier work.",
        )?;
        if transfers.iter().any(|row| row.host_memory == Some(HostMemory::Unknown)) {
            self.paragraph(
                "  ",
                "Host memory is called pageable only if it cannot have been pinned unseen: under `gputrace run`, or with \
                 --host for heap blocks allocated since the attach. OpenCL does not say what it pins.",
            )?;
        }

        self.heading("Copies by size")?;
        let rows = copies.iter().flat_map(|copies| {
            copies.sizes.iter().flatten().enumerate().map(|(at, bucket)| {
                let direction = if at == 0 { copies.direction.name() } else { "" };
                [direction.into(), bucket.range_text(bytes), count(bucket.count)]
            })
        });
        table::write(self.out, ["<direction", "size", "count"], rows)
    }
}
