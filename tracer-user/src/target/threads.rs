//! Reads a thread's name, state and registers from `/proc`, without stopping it.

use gputrace_ebpf::unwind::Registers;
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};

use super::Process;

/// A thread's registers at one moment.
#[derive(Clone, Debug)]
pub struct ThreadRegisters {
    pub pc: u64,
    pub sp: u64,
    /// The frame pointer, which the kernel does not give for a thread that is asleep.
    pub bp: Option<u64>,
    /// The link register, which it does not give either.
    #[cfg(target_arch = "aarch64")]
    pub lr: Option<u64>,
    /// For a running thread, a copy of its stack from `sp` on. It is empty for one that is asleep.
    pub stack: Vec<u8>,
}

impl ThreadRegisters {
    pub(crate) fn new(top: Registers, stack: Vec<u8>) -> Self {
        Self {
            pc: top.pc,
            sp: top.sp,
            bp: Some(top.bp),
            #[cfg(target_arch = "aarch64")]
            lr: Some(top.lr),
            stack,
        }
    }

    /// The first frame of its stack.
    pub(crate) fn top(&self) -> Registers {
        let top = Registers::new(self.pc, self.sp, self.bp.unwrap_or(0));
        #[cfg(target_arch = "aarch64")]
        let top = top.with_link(self.lr.unwrap_or(0));
        top
    }
}

/// The system call that a thread sleeps in, with the registers that the kernel gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Blocked {
    /// They are 0 if it sleeps outside any system call, as in a page fault.
    pub arguments: [u64; 6],
    pub sp: u64,
    pub pc: u64,
}

impl Process {
    fn thread_file(&self, thread: u32, name: &str) -> Option<String> {
        Some(self.proc_text(&format!("task/{thread}/{name}"))?.trim_end().into())
    }

    pub fn thread_ids(&self) -> Vec<u32> {
        self.proc.tasks().into_iter().flatten().flatten().map(|task| task.tid as u32).collect()
    }

    pub fn thread_name(&self, thread: u32) -> Option<String> {
        self.thread_file(thread, "comm")
    }

    /// Whether it is on a CPU or ready for one.
    pub fn is_running(&self, thread: u32) -> Option<bool> {
        Some(self.thread_file(thread, "stat")?.rsplit_once(") ")?.1.starts_with('R'))
    }

    /// Reads a sleeping thread's registers, and returns `None` for a running one. See `proc_pid_syscall` in
    /// <https://github.com/gregkh/linux/blob/v6.12.122/fs/proc/base.c>.
    pub fn registers_if_asleep(&self, thread: u32) -> Option<ThreadRegisters> {
        self.blocked(thread).map(|Blocked { sp, pc, .. }| ThreadRegisters {
            pc,
            sp,
            bp: None,
            #[cfg(target_arch = "aarch64")]
            lr: None,
            stack: Vec::new(),
        })
    }

    /// Returns `None` for a thread that runs, or has ended.
    pub(crate) fn blocked(&self, thread: u32) -> Option<Blocked> {
        let line = self.thread_file(thread, "syscall")?;
        let words = line.split(' ').skip(1).map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let [ref arguments @ .., sp, pc] = words.collect::<Option<Vec<_>>>()?[..] else { return None };
        Some(Blocked { arguments: arguments.try_into().unwrap_or_default(), sp, pc })
    }

    /// Returns how long a thread has run, how long it has waited for a processor, and its time slices. Without scheduler
    /// statistics the file is all zeros, and this is `None`. See `proc_pid_schedstat` in
    /// <https://github.com/torvalds/linux/blob/v6.12/fs/proc/base.c>.
    pub(crate) fn schedule(&self, thread: u32) -> Option<[u64; 3]> {
        let text = self.thread_file(thread, "schedstat")?;
        let numbers: Vec<_> = text.split_whitespace().map_while(|word| word.parse().ok()).collect();
        numbers.first_chunk().copied().filter(|numbers| *numbers != [0; 3])
    }

    /// Whether a descriptor is of a regular file. No file server is asked, since it may be the one that is slow.
    pub(crate) fn is_file(&self, descriptor: u64) -> bool {
        let path = format!("/proc/{}/fd/{descriptor}", self.pid());
        statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE)
            .is_ok_and(|it| FileType::from_raw_mode(it.stx_mode.into()) == FileType::RegularFile)
    }
}
