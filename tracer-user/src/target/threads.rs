//! Reads a thread's name, state and registers from `/proc`, without stopping it.

use super::Process;

/// A thread's registers at one moment.
#[derive(Clone, Debug)]
pub struct ThreadRegisters {
    pub pc: u64,
    pub sp: u64,
    /// The frame pointer, which the kernel does not give for a thread that is asleep.
    pub bp: Option<u64>,
    /// For a running thread, a copy of its stack from `sp` on. It is empty for one that is asleep.
    pub stack: Vec<u8>,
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
        let line = self.thread_file(thread, "syscall")?;
        let mut words = line.rsplit(' ').map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        Some(ThreadRegisters { pc: words.next()??, sp: words.next()??, bp: None, stack: Vec::new() })
    }
}
