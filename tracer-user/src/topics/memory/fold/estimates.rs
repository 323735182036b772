//! Adds to the sites what `--sampled` estimates: the blocks that came and went between windows, and those that stayed.

use super::{Entry, RunningTotals, Sites};
use crate::{
    model::{Amount, Merge, SiteId, Totals},
    probes::api::Space,
    target::ProcessId,
};

#[derive(Default)]
pub(super) struct Windows {
    /// What the site had allocated by the end of the last window, estimates included.
    counted: Amount,
    /// What it allocated in that window.
    last: Amount,
    /// What has just been added for the time before that window, as both allocated and freed.
    repeated: Amount,
}

impl Sites {
    fn sampled_sites(&self, process: ProcessId) -> Vec<SiteId> {
        let ledgers = (0..).map(SiteId).zip(self.sites.iter().map(|open| open.site.ledger));
        ledgers
            .filter(|(_, it)| it.process == process && matches!(it.space, Space::Tensor | Space::Heap))
            .map(|it| it.0)
            .collect()
    }

    /// Takes all that a process's sites have allocated since the last call to be of one window.
    ///
    /// Unless the window `is_sample`, the one before it stays the last.
    pub fn count_window(&mut self, process: ProcessId, is_sample: bool) {
        for id in self.sampled_sites(process) {
            let open = &mut self.sites[id.0 as usize];
            let (windows, allocated) = (open.windows.get_or_insert_default(), open.running.totals.allocated);
            if is_sample {
                windows.last = allocated.less(windows.counted);
            }
            windows.counted = allocated;
        }
    }

    /// Adds what the last window allocated this many more times, as allocated and freed.
    pub fn repeat_window(&mut self, process: ProcessId, times: u64) {
        for id in self.sampled_sites(process) {
            let Some(windows) = &mut self.sites[id.0 as usize].windows else { continue };
            let Amount { blocks, bytes } = windows.last;
            let more = Amount { blocks: blocks.saturating_mul(times), bytes: bytes.saturating_mul(times) };
            windows.repeated = more;
            windows.counted.absorb(&more);
            if more.blocks != 0 {
                self.adjust(id, |totals| {
                    [&mut totals.allocated, &mut totals.freed].into_iter().for_each(|it| it.absorb(&more))
                });
            }
        }
    }

    /// Changes the totals of a site, its ledger and its space in a way that leaves their live blocks as they are.
    fn adjust(&mut self, id: SiteId, adjust: impl Fn(&mut Totals)) {
        self.touch(id);
        let open = &mut self.sites[id.0 as usize];
        let space = &mut self.spaces[open.site.ledger.space as usize];
        for RunningTotals { totals, changed, .. } in [&mut open.running, &mut self.ledgers[open.ledger].1, space] {
            adjust(totals);
            *changed = true;
        }
    }

    /// Adds blocks that are estimated to be live. `entry` has their site, their age and all their bytes.
    pub fn keep_estimate(&mut self, entry: &Entry, blocks: u64) {
        let (amount, windows) =
            (Amount { blocks, bytes: entry.bytes }, self.sites[entry.site.0 as usize].windows.get_or_insert_default());
        // They are among those that the window has been repeated for, which so were not all freed.
        let counted = amount.less(amount.less(windows.repeated));
        windows.repeated = windows.repeated.less(counted);
        windows.counted.absorb(&amount.less(counted));
        self.adjust(entry.site, |it| (it.allocated, it.freed) = (it.allocated.less(counted), it.freed.less(counted)));
        self.change(entry, |totals| &mut totals.allocated, amount).allocation_times.add(entry.born_ns);
    }

    /// Frees some of what [`Self::keep_estimate`] has added. `is_all` says that nothing of it is left.
    pub fn free_estimate(&mut self, entry: &Entry, amount: Amount, is_all: bool) {
        let open = self.change(entry, |totals| &mut totals.freed, amount);
        if is_all {
            open.allocation_times.remove(entry.born_ns);
        }
    }

    pub fn set_error(&mut self, id: SiteId, bytes: u64) {
        self.touch(id).site.error_bytes = Some(bytes);
    }
}
