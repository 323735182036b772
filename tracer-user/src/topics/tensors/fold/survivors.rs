//! Decides from one window which tensors are being kept.
//!
//! A *survivor* is a block from the first half of the window that is still live at its end. Once a window is twice as long
//! as a step, a healthy job has none, except in queues. A queue also frees blocks from before the window in the second
//! half, as many and of the same sizes, so those cancel. What is left is believed only if PyTorch's own total has grown
//! by about as much as it predicts. In any doubt no line is named, and the next window is longer.

use std::collections::BTreeMap;

use crate::topics::memory::fold::Entry;

/// The growth that survivors predict may be this many times more, or less, than the real one.
pub const TOLERANCE: f64 = 3.0;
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

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;
    use crate::model::SiteId;

    const PASSING: SiteId = SiteId(0);
    const QUEUED: SiteId = SiteId(1);
    const LEAKED: SiteId = SiteId(2);
    const WEIGHT: u64 = 30;

    /// A job whose steps each make blocks that pass, put one in a queue of that length, and perhaps leak one.
    struct Job {
        passing: u64,
        queue: usize,
        leak_bytes: u64,
    }

    impl Job {
        /// Returns the verdict on a window of so many steps that begins `skipped` reports into one.
        fn verdict(&self, steps: u64, skipped: usize, growth: u64) -> Verdict {
            let (mut all, mut blocks, mut queue) = (Vec::new(), Vec::new(), VecDeque::new());
            for _ in 0..self.queue as u64 + steps + 1 {
                let first = blocks.len();
                let passing = (0..self.passing).map(|at| (PASSING, 512 << (at % 4)));
                let kept = [(QUEUED, 3000), (LEAKED, self.leak_bytes)].into_iter().filter(|(_, bytes)| *bytes != 0);
                for (site, bytes) in kept.chain(passing) {
                    all.push((blocks.len(), true));
                    blocks.push(Entry::new(site, bytes, all.len() as u64));
                }
                all.extend((first..blocks.len()).filter(|at| blocks[*at].site == PASSING).map(|at| (at, false)));
                queue.push_back(first);
                all.extend((queue.len() > self.queue).then(|| queue.pop_front()).flatten().map(|at| (at, false)));
            }
            let length = steps as usize * (2 * self.passing as usize + 2 + usize::from(self.leak_bytes != 0));
            let end = all.len() - skipped % self.passing as usize;
            let (start, mut allocated, mut reports, mut live) = (end - length, 0, Vec::new(), BTreeMap::new());
            for (at_ns, (block, is_alloc)) in (1..).zip(all.into_iter().take(end)) {
                let entry = blocks[block];
                allocated = if is_alloc { allocated + entry.bytes } else { allocated - entry.bytes };
                if at_ns > start as u64 {
                    let what = match (is_alloc, live.remove(&(block as u64))) {
                        (true, _) => What::Alloc,
                        (false, Some(Entry { born_ns, .. })) => What::Free { born_ns },
                        (false, None) => What::OldFree { bytes: entry.bytes },
                    };
                    live.extend(is_alloc.then_some((block as u64, entry)));
                    reports.push(Report { at_ns, allocated, what });
                }
            }
            judge(&reports, &Vec::from_iter(live), growth, WEIGHT)
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_leaking_site_alone_is_named(passing in 8..40u64, queue in 0..3usize, steps in 8..20u64, skipped: usize) {
            let job = Job { passing, queue, leak_bytes: 7000 };
            let Verdict::Kept(kept) = job.verdict(steps, skipped, 7000 * steps * WEIGHT) else { panic!("none is named") };
            prop_assert!(kept.iter().all(|(_, entry)| entry.site == LEAKED));
        }

        #[test]
        fn a_healthy_job_has_none_named(passing in 8..40u64, queue in 0..50usize, steps in 1..20u64, skipped: usize) {
            let verdict = Job { passing, queue, leak_bytes: 0 }.verdict(steps, skipped, 0);
            prop_assert!(!matches!(verdict, Verdict::Kept(_)));
        }

        #[test]
        fn growth_between_windows_is_not_laid_on_a_queue(queue in 0..50usize, steps in 4..20u64, skipped: usize, growth in 0..1u64 << 24) {
            let verdict = Job { passing: 10, queue, leak_bytes: 0 }.verdict(steps, skipped, growth);
            prop_assert!(!matches!(verdict, Verdict::Kept(_)), "{verdict:?}");
        }
    }
}
