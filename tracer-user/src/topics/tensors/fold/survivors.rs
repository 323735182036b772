//! Decides from one window which tensors are being kept.
//!
//! A *survivor* is a block from the first half of the window that is still live at its end. Once a window is twice as long
//! as a step, a healthy job has none, except in queues. A queue also frees blocks from before the window in the second
//! half, as many and of the same sizes, so those cancel. What is left is believed only if PyTorch's own total has grown
//! by about as much as it predicts. In any doubt no line is named, and the next window is longer.

use std::collections::BTreeMap;

use crate::topics::memory::fold::Entry;

/// The growth that survivors predict may be this many times more, or less, than the real one.
const TOLERANCE: f64 = 3.0;
/// A window with fewer allocations cannot show that it has seen a whole step.
const LEAST_ALLOCATIONS: usize = 8;

/// One report of the allocator.
#[derive(Clone, Copy)]
pub struct Report {
    pub at_ns: u64,
    /// The allocator's total just after it.
    pub allocated: u64,
    pub what: What,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum What {
    Alloc,
    /// The free of a block that was allocated in this window, at that time.
    Free {
        born_ns: u64,
    },
    /// The free of an older block, of this size.
    OldFree {
        bytes: u64,
    },
}

#[derive(Debug)]
pub enum Verdict {
    /// These blocks, with their addresses, are what the growth is made of.
    Kept(Vec<(u64, Entry)>),
    /// The window has seen the total come back to its floor, and has met nothing that stays.
    Nothing,
    Unclear,
}

/// `live` has the window's blocks that were not freed in it. The allocator's floor has risen by `growth` over a time that
/// is `weight` times that of the window.
pub fn judge(reports: &[Report], live: &[(u64, Entry)], growth: u64, weight: u64) -> Verdict {
    // A window is halved by its work and not by the clock, since the process may have been preempted in it.
    let (first, second) = reports.split_at(reports.len() / 2);
    let Some(middle_ns) = second.first().map(|report| report.at_ns) else { return Verdict::Unclear };
    let mut by_size = BTreeMap::<u64, (Vec<(u64, Entry)>, usize)>::new();
    for block in live.iter().filter(|(_, entry)| entry.born_ns < middle_ns) {
        by_size.entry(block.1.bytes).or_default().0.push(*block);
    }
    for report in second {
        if let What::OldFree { bytes } = report.what {
            by_size.entry(bytes).or_default().1 += 1;
        }
    }
    let (mut kept, mut doubtful_bytes) = (Vec::new(), 0);
    for (bytes, (survivors, frees)) in by_size {
        let is_one_site = survivors.iter().all(|(_, entry)| entry.site == survivors[0].1.site);
        match survivors.len().checked_sub(frees) {
            // Where the halves meet, a queue may be one block ahead or behind.
            _ if frees != 0 && survivors.len().abs_diff(frees) <= 1 => {}
            Some(_) if frees == 0 || is_one_site => kept.extend_from_slice(&survivors[frees..]),
            _ => doubtful_bytes += bytes * survivors.len().abs_diff(frees) as u64,
        }
    }
    let kept_bytes: u64 = kept.iter().map(|(_, entry)| entry.bytes).sum();
    let predicted = 2.0 * kept_bytes as f64 * weight as f64;
    let floor = |half: &[Report]| half.iter().map(|report| report.allocated).min();
    let allocations = first.iter().filter(|report| report.what == What::Alloc).count();
    if kept.is_empty() {
        let has_cycled = doubtful_bytes == 0 && 2 * allocations >= LEAST_ALLOCATIONS && floor(first) == floor(second);
        if has_cycled { Verdict::Nothing } else { Verdict::Unclear }
    } else if doubtful_bytes <= kept_bytes / 4
        && (predicted / TOLERANCE..predicted * TOLERANCE).contains(&(growth as f64))
    {
        Verdict::Kept(kept)
    } else {
        Verdict::Unclear
    }
}
