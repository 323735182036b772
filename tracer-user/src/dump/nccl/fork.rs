//! Recognises a forked child, such as a data loader's worker, that has only a stale copy of its parent's communicators.

use crate::{
    dump::{target::Target, watch::MAX_THREADS},
    symbols::{Module, outside::Unwinder},
    target::Peek,
};

/// A process that has made a communicator has NCCL's service threads, which sleep nearly always. A fork does not
/// inherit them.
pub fn has_only_copies(target: &mut Target, nccl: &Module) -> bool {
    let Target { process, space, memory, .. } = target;
    let is_in_nccl = |id| {
        let Some(registers) = process.registers_if_asleep(id) else { return false };
        let top = registers.top();
        let mut unwinder = Unwinder { space, live: |address| memory.read(address), top, sampled: &registers.stack };
        let (mut frames, end) = unwinder.walk();
        unwinder.search_for_link(&mut frames, end);
        frames.iter().any(|frame| space.find(frame.pc).is_some_and(|it| it.elf.id == nccl.elf.id))
    };
    process.is_plain_fork() && !process.thread_ids().into_iter().take(MAX_THREADS).any(is_in_nccl)
}
