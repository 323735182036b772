//! What each site allocated and freed over the run, and what it held at the peak.

use std::cmp::Reverse;

use serde::Serialize;

use crate::{
    model::{Amount, Merge, Recording, merge_fields},
    probes::api::Space,
    report::{Bucket, Origin, StackCache, knows_own_times},
    text,
};

#[derive(Clone, Debug, Serialize)]
pub struct Churn {
    pub allocs: u64,
    pub frees: u64,
    pub bytes_allocated: u64,
    pub bytes_freed: u64,
    /// Allocations of a size that the site had just freed.
    pub repeats: u64,
    pub repeated_bytes: u64,
    /// The estimated time in those repeats. This is `None` if the probes' own share is unknown.
    pub repeats_ns: Option<u64>,
    /// The time in all of its allocations, less the probes' estimated share.
    pub allocs_ns: Option<u64>,
    pub sizes: Vec<Bucket>,
    /// The lifetimes of the blocks that were freed.
    pub lifetimes_ns: Vec<Bucket>,
    /// With `--sampled`, the error of `allocs` if it is an estimate.
    pub error_percent: Option<f64>,
    #[serde(flatten)]
    pub origin: Origin,
}

impl Churn {
    /// Adds the figures of another site.
    pub(crate) fn add(&mut self, other: Self) {
        merge_fields!(self, other:
            allocs, frees, bytes_allocated, bytes_freed, repeats, repeated_bytes, repeats_ns, allocs_ns;
            except sizes, lifetimes_ns, error_percent, origin
        );
        for (own, other) in [(&mut self.sizes, &other.sizes), (&mut self.lifetimes_ns, &other.lifetimes_ns)] {
            for bucket in other {
                match own.binary_search_by_key(&bucket.min, |it| it.min) {
                    Ok(at) => own[at].count.absorb(&bucket.count),
                    Err(at) => own.insert(at, *bucket),
                }
            }
        }
    }

    /// Returns text such as `9 allocations (9.0 KiB) repeated a size just freed, taking about 1.20 ms`.
    pub fn repeats_text(&self) -> Option<String> {
        let time = self.repeats_ns.filter(|ns| *ns > 0).map(|ns| format!(", taking about {}", text::duration(ns)));
        let (count, bytes) = (text::counted(self.repeats, "allocation"), text::bytes(self.repeated_bytes));
        (self.repeats > 0).then(|| format!("{count} ({bytes}) repeated a size just freed{}", time.unwrap_or_default()))
    }
}

pub(crate) fn churn(recording: &Recording, stacks: &mut StackCache) -> Vec<Churn> {
    let measured = knows_own_times(recording);
    let rows = recording.tables.sites.values().map(|site| Churn {
        allocs: site.totals.allocated.blocks,
        frees: site.totals.freed.blocks,
        bytes_allocated: site.totals.allocated.bytes,
        bytes_freed: site.totals.freed.bytes,
        repeats: site.churn.repeats.blocks,
        repeated_bytes: site.churn.repeats.bytes,
        // PyTorch's allocator is not timed.
        repeats_ns: (measured && site.ledger.space != Space::Tensor).then_some(site.churn.repeats_ns),
        allocs_ns: site.churn.allocs_ns.filter(|_| site.ledger.space != Space::Tensor),
        sizes: Bucket::all(&site.churn.sizes),
        lifetimes_ns: Bucket::all(&site.churn.lifetimes),
        error_percent: None,
        origin: Origin::new(recording, site, stacks),
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_cached_key(|row| Reverse((row.bytes_allocated, row.allocs)));
    rows
}

/// What one site held when its space, over all processes, was at its peak.
#[derive(Clone, Debug, Serialize)]
pub struct Peak {
    pub bytes: u64,
    pub blocks: u64,
    pub space_peak_bytes: u64,
    #[serde(flatten)]
    pub origin: Origin,
}

impl Peak {
    /// Adds the figures of another site.
    pub(crate) fn add(&mut self, other: Self) {
        merge_fields!(self, other: bytes, blocks; except space_peak_bytes, origin);
    }
}

pub(crate) fn peak(recording: &Recording, stacks: &mut StackCache) -> Vec<Peak> {
    let rows = recording.tables.sites.values().filter_map(|site| {
        let space_peak_bytes = recording.tables.spaces.get(&site.ledger.space)?.peak_bytes;
        let Amount { blocks, bytes } = site.live_at_peak(space_peak_bytes);
        (bytes > 0).then(|| Peak { bytes, blocks, space_peak_bytes, origin: Origin::new(recording, site, stacks) })
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_cached_key(|row| Reverse((row.bytes, row.blocks)));
    rows
}
