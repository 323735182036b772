//! Finds the processes that have loaded CUDA, by looking at `/proc`. That costs no other process anything, whereas a hook
//! on `mmap` or on the driver would be in every one of them.

use std::{
    fs,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;
use rustix::fs::{Dir, Mode, OFlags};

use crate::target::{Pid, Process, find};

/// A process is looked at again after this part of its age, but at least once in [`LONGEST_REST`].
const AGE_PARTS: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(5);

struct Known {
    /// The inode of its folder, which differs for the next process with its PID.
    inode: u64,
    born: Instant,
    /// The size of its address space when its mappings were last read.
    pages: u64,
    /// When to look at it again, if ever.
    due: Option<Instant>,
}

#[derive(Default)]
pub struct Scout {
    known: FxHashMap<Pid, Known>,
}

impl Scout {
    /// Returns the processes that have loaded CUDA, and have not been returned before.
    pub fn search(&mut self) -> Vec<Process> {
        let now = Instant::now();
        // The processes that were there first may be of any age, and most are old.
        let born = now.checked_sub(LONGEST_REST * AGE_PARTS).filter(|_| self.known.is_empty()).unwrap_or(now);
        let Ok(listed) = list() else { return Vec::new() };
        self.known.retain(|pid, known| listed.get(pid) == Some(&known.inode));
        let mut found = Vec::new();
        for (pid, inode) in listed {
            let known = self.known.entry(pid).or_insert(Known { inode, born, pages: 0, due: Some(now) });
            if known.due.is_none_or(|due| due > now) {
                continue;
            }
            known.due = Some(now + ((now - known.born) / AGE_PARTS).min(LONGEST_REST));
            // What cannot be read now, as for want of descriptors, is tried again at the next look.
            let Some(pages) = pages_of(pid) else { continue };
            if pages == 0 {
                // A kernel thread has no address space, and nor has a process that has exited.
                (known.pages, known.due) = (0, None);
            } else if pages != known.pages
                && let Ok(process) = Process::open(pid)
            {
                known.pages = pages;
                if !find::has_loaded_cuda(&process) {
                    continue;
                }
                known.due = None;
                // NVML loads the driver, so a tracer would otherwise be taken for a job.
                found.extend(Some(process).filter(|it| it.name().as_deref() != Some(env!("CARGO_PKG_NAME"))));
            }
        }
        found.retain(|process| process.pid().0 != std::process::id());
        found.sort_by_key(Process::pid);
        found
    }

    /// Whether the process was there at the last search, and had not been seen to exit.
    pub fn knows(&self, pid: Pid) -> bool {
        self.known.get(&pid).is_some_and(|known| known.pages != 0 || known.due.is_some())
    }

    /// Has a process that was returned be returned again after a time, if it is still there.
    pub fn retry(&mut self, pid: Pid, after: Duration) {
        if let Some(known) = self.known.get_mut(&pid) {
            (known.pages, known.due) = (0, Some(Instant::now() + after));
        }
    }
}

/// Returns every process with the inode of its folder.
fn list() -> rustix::io::Result<FxHashMap<Pid, u64>> {
    let folder = Dir::new(rustix::fs::open("/proc", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)?;
    Ok(folder.flatten().filter_map(|it| Some((Pid(it.file_name().to_str().ok()?.parse().ok()?), it.ino()))).collect())
}

fn pages_of(pid: Pid) -> Option<u64> {
    fs::read_to_string(format!("/proc/{pid}/statm")).ok()?.split(' ').next()?.parse().ok()
}
