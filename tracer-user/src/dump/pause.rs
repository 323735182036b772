//! Stops a process while it is read, for `--pause`.

use std::{collections::BTreeMap, time::Duration};

use gputrace_ebpf::unwind::Registers;

use super::target::Target;
use crate::scan::{Failure, PtraceController};

/// The process goes on after this long, whatever gputrace is doing.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Calls `read` once: with each thread's registers while the process is stopped, or without if it is not to be stopped
/// or cannot be.
pub fn paused_if<T>(
    is_wanted: bool,
    target: &mut Target,
    read: impl FnOnce(&mut Target, Option<BTreeMap<u32, Registers>>) -> T,
) -> T {
    // gVisor cannot stop a process in this way. The target has a note on that.
    if !is_wanted || target.memory.pagemap.is_none() {
        return read(target, None);
    }
    let pid = target.process.pid();
    let start = || -> Result<_, Failure> {
        let (runtime, controller) =
            (tokio::runtime::Builder::new_current_thread().build()?, PtraceController::start(pid, TIMEOUT)?);
        let pause = runtime.block_on(controller.pause()).map_err(|unpaused| unpaused.failure)?;
        Ok((runtime, controller, pause))
    };
    // Its PID may belong to another process by now.
    let (result, held) = match if target.process.has_exited() { Err(Failure::Exited) } else { start() } {
        Ok((runtime, _controller, pause)) => {
            let registers = pause.threads.iter().map(|thread| (thread.id.0 as u32, thread.top)).collect();
            (read(target, Some(registers)), runtime.block_on(pause.end()).1)
        }
        Err(failure) => (read(target, None), Err(failure)),
    };
    target.notes.extend(held.err().map(|failure| format!("PID {pid} was not paused throughout its dump: {failure}.")));
    result
}
