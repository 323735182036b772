//! Lets whoever sets perf links go before whoever closes them, in this gputrace or in any other.
//!
//! The kernel holds one lock for the whole machine while it sets such a probe, which takes under a millisecond, and
//! while it closes one, which takes 80. See `perf_uprobe_init` and `perf_uprobe_destroy` in
//! <https://github.com/gregkh/linux/blob/v6.1.176/kernel/trace/trace_event_perf.c>. Beside a closer, each new probe
//! would thus wait for one close. So both announce themselves by a shared lock on a file that every gputrace can see.
//! Such a lock never blocks, and goes with its process. Return probes are announced in the same way.

use std::{fs::File, thread, time::Duration};

use crate::{
    symbols::FileId,
    sys::{lock, uprobe::TYPE_FILE},
};

/// A closer looks this often whether it may go on. It gives up after [`MOST_WAITS`], since any user can take the lock.
const WAIT: Duration = Duration::from_millis(100);
const MOST_WAITS: u32 = 10;

#[derive(Clone, Copy)]
pub(crate) enum Work {
    Setting,
    Closing,
    /// The file has return probes on perf links.
    ProbingReturns(FileId),
}

impl Work {
    /// The number of the byte that is locked.
    fn byte(self) -> i64 {
        match self {
            Self::Setting => 0,
            Self::Closing => 1,
            Self::ProbingReturns(file) => 2 + (file.fingerprint() >> 2) as i64,
        }
    }

    /// Announces the work until the result is dropped. If that fails, the work goes on all the same.
    #[must_use]
    pub(super) fn announce(self) -> Option<File> {
        File::open(TYPE_FILE).ok().filter(|file| lock::share_byte(file, self.byte()).is_ok())
    }

    pub fn is_under_way(self) -> bool {
        File::open(TYPE_FILE).and_then(|file| lock::is_byte_locked(&file, self.byte())).unwrap_or(false)
    }
}

/// Waits for a moment in which no perf link is being set. Call it before each close.
pub(super) fn give_way() {
    (0..MOST_WAITS).take_while(|_| Work::Setting.is_under_way()).for_each(|_| thread::sleep(WAIT));
}
