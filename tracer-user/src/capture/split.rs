//! Cuts a delta into pieces that, applied in turn, have the same effect. Only one piece is in memory at a time.

use std::{
    io::{self, Write},
    mem,
};

use serde::Serialize;

use crate::model::{CallRun, Delta, GpuSpan, Interval, Meta, RegionTables, Tables};

/// The parts of a [`Delta`], borrowed from one or from a recording.
pub(super) struct Contents<'a> {
    pub meta: Option<&'a Meta>,
    pub tables: &'a Tables,
    pub intervals: Vec<&'a Interval>,
    pub calls: &'a [CallRun],
    pub gpu_spans: &'a [GpuSpan],
}

impl<'a> Contents<'a> {
    pub fn of(delta: &'a Delta) -> Self {
        let Delta { meta, tables, intervals, calls, gpu_spans } = delta;
        Self { meta: meta.as_ref(), tables, intervals: intervals.iter().collect(), calls, gpu_spans }
    }

    /// Hands `emit` each piece, and whether more follow. A piece takes about `target` bytes or fewer, unless it is a
    /// single entry. What is referred to comes before what refers to it, so the first pieces make sense alone.
    pub fn split(&self, target: usize, mut emit: impl FnMut(&Delta, bool) -> io::Result<()>) -> io::Result<()> {
        let (mut piece, mut filled) = (Delta::default(), 0);
        // Each row is some entries, the field of the piece that they go into, and how one is copied.
        macro_rules! share {
            ($($entries:expr => $($field:ident).+, $copy:expr;)+) => {$(
                for entry in $entries {
                    let bytes = encoded_bytes(&entry)?;
                    if filled != 0 && filled + bytes > target {
                        emit(&mem::take(&mut piece), true)?;
                        filled = 0;
                    }
                    piece.$($field).+.extend([$copy(entry)]);
                    filled += bytes;
                }
            )+};
        }
        if let Some(meta) = self.meta {
            (piece.meta, filled) = (Some(meta.clone()), encoded_bytes(meta)?);
        }
        // These are taken apart field by field, so that a new table does not compile until it is saved.
        let Tables {
            locations,
            stacks,
            kernels,
            kernel_facts,
            functions,
            sites,
            ledgers,
            spaces,
            regions,
            census,
            threads,
            communicators,
        } = self.tables;
        let RegionTables { paths, sites: region_sites, spans, underway, marks } = regions;
        share! {
            locations => tables.locations, pair;
            stacks => tables.stacks, pair;
            kernels => tables.kernels, pair;
            functions => tables.functions, pair;
            spaces => tables.spaces, pair;
            ledgers => tables.ledgers, pair;
            kernel_facts => tables.kernel_facts, pair;
            paths => tables.regions.paths, pair;
            sites => tables.sites, pair;
            region_sites => tables.regions.sites, pair;
            marks => tables.regions.marks, pair;
            spans => tables.regions.spans, pair;
            underway => tables.regions.underway, pair;
            census => tables.census, pair;
            threads => tables.threads, pair;
            communicators => tables.communicators, pair;
            self.intervals.iter().copied() => intervals, Interval::clone;
            self.calls => calls, CallRun::clone;
            self.gpu_spans => gpu_spans, GpuSpan::clone;
        }
        emit(&piece, false)
    }
}

fn pair<K: Clone, V: Clone>((key, value): (&K, &V)) -> (K, V) {
    (key.clone(), value.clone())
}

/// Appends `value` to `output` as MessagePack, and returns its size. Returns `None` as soon as that is over `limit`, so
/// that finding a delta too large costs no more than one block.
pub(super) fn serialize_within(output: impl Write, value: &impl Serialize, limit: usize) -> Option<usize> {
    let mut output = Limited { output, bytes: 0, limit };
    rmp_serde::encode::write_named(&mut output, value).ok().map(|()| output.bytes)
}

fn encoded_bytes(value: &impl Serialize) -> io::Result<usize> {
    serialize_within(io::sink(), value, usize::MAX).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Counts the bytes that are written through it, and fails past a limit.
struct Limited<W> {
    output: W,
    bytes: usize,
    limit: usize,
}

impl<W: Write> Write for Limited<W> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.bytes += bytes.len();
        if self.bytes > self.limit { Err(io::ErrorKind::FileTooLarge.into()) } else { self.output.write_all(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::Recording, report::fixture};

    #[test]
    fn pieces_hold_each_entry_once_and_are_no_more_than_the_size_needs() {
        let whole = fixture::training(20);
        let (delta, target) = (whole.to_delta(), 4096);
        let (mut rebuilt, mut sizes) = (Recording::default(), Vec::new());
        let overhead = encoded_bytes(&Delta::default()).unwrap();
        let gather = |piece: &Delta, _| {
            sizes.push(encoded_bytes(piece)? - overhead);
            rebuilt.apply(piece.clone());
            Ok(())
        };
        Contents::of(&delta).split(target, gather).unwrap();
        assert!(rebuilt == whole);
        let bytes = encoded_bytes(&delta).unwrap();
        assert!(sizes.iter().sum::<usize>() <= bytes, "{sizes:?} of {bytes}");
        assert!((2..=2 * bytes.div_ceil(target)).contains(&sizes.len()), "{sizes:?}");
    }
}
