//! Finds the stale words on the stack of a thread that is exiting.
//!
//! The frames of `exit` lie where the program's own did a moment before, and leave some of their slots unwritten.
//! Valgrind knows those slots to be undefined. Taken as roots, they would hide whatever the last calls leaked.

use std::ops::Range;

use super::{memory::WORD, threads::Thread};
use crate::{symbols::Elf, target::Process};

/// How far up the stack the return address into `exit` is looked for.
const SEARCH_BYTES: u64 = 512;
/// The six registers that a function saves for its caller, right below its return address.
const SAVED_REGISTERS: u64 = 6 * WORD;

/// Finds the slots of an exiting thread's stack that hold nothing of the program's. Only glibc has a frame below
/// `exit`.
pub fn leftovers(process: &Process, thread: &Thread) -> Option<[Range<u64>; 2]> {
    let exit = exit_near(process, thread.exiting_at?)?;
    let memory = process.memory()?;
    let returns_into_exit = |slot: &u64| memory.word(*slot).is_some_and(|word| exit.contains(&word.wrapping_sub(1)));
    let floor = thread.stack_floor;
    let slot = (floor..floor + SEARCH_BYTES).step_by(WORD as usize).find(returns_into_exit)?;
    // These are the locals of `__run_exit_handlers`, and the word with which `exit` aligns the stack.
    (slot > floor + SAVED_REGISTERS).then_some([floor..slot - SAVED_REGISTERS, slot + WORD..slot + 2 * WORD])
}

/// Finds the code of `exit`, in the file that holds `address`.
fn exit_near(process: &Process, address: u64) -> Option<Range<u64>> {
    let mapping = process.mappings()?.into_iter().find(|mapping| (mapping.start..mapping.end).contains(&address))?;
    let elf = Elf::open(process.open_mapped(&mapping).ok()?, &mapping.path.to_string_lossy()).ok()?;
    let symbol = elf.symbols().find(|symbol| symbol.is_function() && symbol.name() == b"exit")?;
    let start = symbol.address().wrapping_add(elf.bias(&mapping)?);
    Some(start..start.saturating_add(symbol.size()))
}
