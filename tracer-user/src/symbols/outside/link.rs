//! Finds the caller of a leaf function on arm64 without the link register, which the kernel does not give for a thread
//! that is asleep. Many of the C library's system calls are made in leaves.
//!
//! The caller has saved its own return address not far up the stack. The instruction before that address names the
//! caller, and one of the caller's own calls then fits both the leaf and the place where the address was found.

use std::ops::Range;

use gputrace_ebpf::unwind::{End, Registers, Rule, StackMemory, is_trampoline, strip};

use super::{MAX_FRAME_BYTES, UNKNOWN_PC, Unwinder};
use crate::{
    arch::{Arch, Decode, Native, Step},
    symbols::function_at,
};

/// The most PLT stubs and tail calls that are followed from the target of one call.
const MAX_HOPS: usize = 8;
const MAX_FUNCTION_BYTES: u64 = 256 << 10;
/// The most saved return addresses that are tried. Those that earlier calls have left behind may come first.
const MAX_CANDIDATES: usize = 32;
const CALL_BYTES: u64 = 4;

/// Whether a walk has ended at the kernel's trampoline for return probes, and so inside a traced call.
pub fn ends_in_trampoline(frames: &[Registers], end: End) -> bool {
    end == End::UnknownCode && frames.last().is_some_and(|last| is_trampoline(last.pc.wrapping_add(1)))
}

impl<'a, F: FnMut(u64) -> Option<u64>> Unwinder<'a, F> {
    /// Goes on with a walk that ended at once for want of the link register. Returns how it ends now, if it has gone on.
    pub fn search_for_link(&mut self, frames: &mut Vec<Registers>, end: End) -> Option<End> {
        let [leaf] = frames[..] else { return None };
        let rule = self.rule(leaf.pc).filter(|_| Native::HAS_LINK_REGISTER && end == End::Unreadable)?;
        let sp = rule.step(leaf.with_link(CALL_BYTES), self).ok().filter(|_| rule.return_slot() == 0)?.sp;
        let mut tried = 0;
        // A return address is saved above the frame pointer, or alone at a multiple of 16 bytes.
        for slot in (sp..sp.saturating_add(MAX_FRAME_BYTES)).step_by(8) {
            let address = strip(self.word(slot)?);
            let record = slot.checked_sub(8).filter(|record| *record >= sp && record.is_multiple_of(16));
            let outer_record = record.and_then(|at| self.word(at)).filter(|it| it.wrapping_sub(slot) < 1 << 24);
            let Some(target) = self.call_before(address) else {
                if outer_record.is_some() && is_trampoline(address) && self.space.find(address).is_none() {
                    return None;
                }
                continue;
            };
            let caller = Registers::new(UNKNOWN_PC, sp, record.unwrap_or(0));
            let known = target.and_then(|target| self.call_of_leaf(target, leaf.pc, caller, slot));
            let mut rest = match (known, target) {
                (Some(caller), _) => vec![caller],
                (None, None) => {
                    let outer = outer_record.and_then(|bp| self.frame_with_record(address - 1, bp, slot));
                    outer.map_or(Vec::new(), |outer| vec![caller, outer])
                }
                (None, Some(_)) => Vec::new(),
            };
            if !rest.is_empty() {
                let end = self.extend(&mut rest);
                if end == End::Complete || ends_in_trampoline(&rest, end) || (known.is_some() && rest.len() > 2) {
                    frames.extend(rest);
                    return Some(end);
                }
            }
            tried += 1;
            if tried == MAX_CANDIDATES {
                break;
            }
        }
        None
    }

    /// The code in a range of the process's addresses.
    fn code(&self, range: &Range<u64>) -> &'a [u8] {
        let Some(module) = self.space.find(range.start) else { return &[] };
        module.elf.bytes_in(&(range.start.wrapping_sub(module.bias)..range.end.wrapping_sub(module.bias)))
    }

    fn function(&self, address: u64) -> Option<Range<u64>> {
        let module = self.space.find(address)?;
        let function = module.in_memory(&function_at(&module.elf, address.wrapping_sub(module.bias))?);
        (function.end.wrapping_sub(function.start) <= MAX_FUNCTION_BYTES).then_some(function)
    }

    /// Returns `None` if an address does not follow a call, and otherwise the call's target, if that is direct.
    fn call_before(&self, address: u64) -> Option<Option<u64>> {
        let start = address.checked_sub(CALL_BYTES).filter(|start| start.is_multiple_of(CALL_BYTES))?;
        Native::calls(self.code(&(start..address)), start).next().map(|(_, target)| target)
    }

    /// The functions in which a call to `target` can arrive, through PLT stubs and tail calls.
    fn reached_from(&mut self, target: u64) -> Vec<Range<u64>> {
        let (mut pending, mut reached) = (vec![target], Vec::<Range<u64>>::new());
        for _ in 0..MAX_HOPS {
            let Some(start) = pending.pop() else { break };
            let stub = self.code(&(start..start.saturating_add(Native::STUB_BYTES)));
            if let Some(Step::JumpThrough(slot)) = Native::steps(stub, start).next() {
                pending.extend((self.live)(slot).map(strip));
            } else if let Some(function) = self.function(start).filter(|function| !reached.contains(function)) {
                let jumps = Native::jumps(self.code(&function), function.start).map(|(_, target)| target);
                pending.extend(jumps.filter(|target| !function.contains(target)).take(MAX_HOPS));
                reached.push(function);
            }
        }
        reached
    }

    /// Finds the call to the leaf at `leaf` in what `target` leads to, at which the return address is saved in `slot`.
    fn call_of_leaf(&mut self, target: u64, leaf: u64, caller: Registers, slot: u64) -> Option<Registers> {
        let mut indirect = None;
        for function in self.reached_from(target) {
            for (after, callee) in Native::calls(self.code(&function), function.start) {
                let frame = Registers { pc: after - 1, ..caller };
                let is_of_leaf = callee.map(|callee| self.reached_from(callee).iter().any(|it| it.contains(&leaf)));
                if is_of_leaf == Some(false) || (is_of_leaf.is_none() && indirect.is_some()) {
                    continue;
                }
                let rule = self.rule(frame.pc)?;
                if rule.step(frame, self).is_ok_and(|outer| outer.sp.wrapping_sub(rule.return_slot()) == slot) {
                    match is_of_leaf {
                        Some(_) => return Some(frame),
                        None => indirect = Some(frame),
                    }
                }
            }
        }
        indirect
    }

    /// Finds the stack pointer of the frame at `pc`, whose frame pointer is `bp`, and which lies above `slot`.
    fn frame_with_record(&mut self, pc: u64, bp: u64, slot: u64) -> Option<Registers> {
        /// Stands in for a stack, so that a step only computes where the caller's frame would be.
        struct AnyStack;
        impl StackMemory for AnyStack {
            fn word(&mut self, _address: u64) -> Option<u64> {
                Some(CALL_BYTES)
            }
        }
        let rule: Rule = self.rule(pc).filter(|rule| rule.return_slot() != 0)?;
        let lowest = Registers::new(pc, slot + 8, bp);
        let return_at = rule.step(lowest, &mut AnyStack).ok()?.sp - rule.return_slot();
        Some(Registers { sp: lowest.sp.checked_add((bp + 8).checked_sub(return_at)?)?, ..lowest })
    }
}
