//! Reads a thread's name, state and registers from `/proc`, without stopping it.

use super::Process;

/// A thread's registers at one moment.
#[derive(Clone, Debug)]
pub struct ThreadRegisters {
    pub pc: u64,
    pub sp: u64,
    /// The kernel does not give it for a thread that is asleep.
    pub bp: Option<u64>,
    /// Of a thread that runs: the stack from `sp` on, as it was then.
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

    /// `None` if the thread is not asleep.
    pub fn registers_if_asleep(&self, thread: u32) -> Option<ThreadRegisters> {
        let line = self.thread_file(thread, "syscall")?;
        let mut words = line.rsplit(' ').map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        Some(ThreadRegisters { pc: words.next()??, sp: words.next()??, bp: None, stack: Vec::new() })
    }
}
