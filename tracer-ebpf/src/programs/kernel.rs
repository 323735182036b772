//! Safe forms of the kernel helpers that the programs use.

use aya_ebpf::{
    EbpfContext,
    helpers::{self, generated as raw},
};

use crate::{arch::UserRegisters, maps::config};

/// The initial PID namespace, and those that can nest inside it. See `MAX_PID_NS_LEVEL` in
/// <https://github.com/gregkh/linux/blob/v6.12.122/include/linux/pid_namespace.h>.
const MAX_PID_LEVELS: u32 = 33;

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { raw::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn thread_id() -> u32 {
    helpers::bpf_get_current_pid_tgid() as u32
}

/// The current process's id. Like [`thread_id`], it is that of the initial PID namespace.
#[inline(always)]
pub fn process_id() -> u32 {
    (helpers::bpf_get_current_pid_tgid() >> 32) as u32
}

/// The user registers of a uprobe's context.
#[inline(always)]
pub fn registers(context: &impl EbpfContext) -> &UserRegisters {
    // SAFETY: the verifier checks each access against the context's real type.
    unsafe { &*context.as_ptr().cast() }
}

/// Fills `value` from the target. It never faults a page in, and fails instead. See `copy_from_user_nofault` in
/// <https://github.com/gregkh/linux/blob/v6.12.122/mm/maccess.c>.
#[inline(always)]
pub fn read_user_into<T: bytemuck::Pod>(value: &mut T, address: u64) -> bool {
    // SAFETY: the size is that of the destination, for which any bytes are valid.
    unsafe { raw::bpf_probe_read_user((&raw mut *value).cast(), size_of::<T>() as u32, address as *const _) == 0 }
}

/// As [`read_user_into`], for the first `length` bytes only. A read that fails leaves zeros.
#[inline(always)]
pub fn read_user_prefix<T: bytemuck::Pod>(value: &mut T, length: u64, address: u64) -> bool {
    let length = opaque(length);
    // SAFETY: the length is within the destination, for which any bytes are valid.
    length <= size_of::<T>() as u64
        && unsafe { raw::bpf_probe_read_user((&raw mut *value).cast(), length as u32, address as *const _) == 0 }
}

#[inline(always)]
pub fn read_user<T: bytemuck::Pod>(address: u64) -> Option<T> {
    let mut value = T::zeroed();
    read_user_into(&mut value, address).then_some(value)
}

/// Reads a string from the target. Returns its length with the terminator, or a negative error.
#[inline(always)]
pub fn read_user_string<const N: usize>(text: &mut [u8; N], address: u64) -> i64 {
    // SAFETY: the size is that of the destination.
    unsafe { raw::bpf_probe_read_user_str(text.as_mut_ptr().cast(), N as u32, address as *const _) }
}

/// Reads a string from the kernel's memory. A read that fails leaves zeros.
#[inline(always)]
pub fn read_kernel_string<const N: usize>(text: &mut [u8; N], address: u64) {
    // SAFETY: the size is that of the destination.
    unsafe { raw::bpf_probe_read_kernel_str(text.as_mut_ptr().cast(), N as u32, address as *const _) };
}

#[inline(always)]
pub fn read_kernel<T: bytemuck::Pod>(base: u64, offset: u32) -> Option<T> {
    // SAFETY: the helper checks the address, and any bytes are a valid `T`.
    unsafe { helpers::bpf_probe_read_kernel(base.wrapping_add(offset.into()) as *const T).ok() }
}

#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { raw::bpf_get_current_task() }
}

/// The kernel's address of the registers with which the current thread left user space.
#[inline(always)]
pub fn user_registers() -> Option<u64> {
    if !cfg!(feature = "legacy") || config!(kernel.legacy.has_registers_helper) != 0 {
        // SAFETY: the second helper takes what the first returns.
        return Some(unsafe { raw::bpf_task_pt_regs(raw::bpf_get_current_task_btf()) as u64 });
    }
    // They lie at the top of the kernel stack. See `task_pt_regs` in
    // <https://github.com/gregkh/linux/blob/v5.10.200/arch/arm64/include/asm/processor.h>.
    let task = Some(current_task()).filter(|_| config!(kernel.legacy.task_stack_area) != 0)?;
    let area = read_kernel(task, config!(kernel.legacy.task_stack_area))?;
    let bytes = read_kernel::<u32>(area, config!(kernel.legacy.area_pages))? * config!(kernel.legacy.page_bytes);
    let bottom: u64 = read_kernel(task, config!(kernel.legacy.task_stack))?;
    Some(bottom + u64::from(bytes - config!(kernel.legacy.registers_bytes)))
}

#[inline(always)]
pub fn group_leader(task: u64) -> Option<u64> {
    read_kernel(task, config!(kernel.task_group_leader))
}

/// The id of a task's process in the tracer's PID namespace, or 0 if it has none there.
#[inline(always)]
pub fn visible_pid(task: u64) -> u32 {
    group_leader(task).map_or(0, visible_id)
}

/// The id of the task itself in the tracer's PID namespace, or 0.
#[inline(never)]
pub fn visible_id(task: u64) -> u32 {
    let find = || {
        let pid: u64 = read_kernel(task, config!(kernel.task_thread_pid))?;
        let innermost: u32 = read_kernel(pid, config!(kernel.pid_level))?;
        for level in 0..MAX_PID_LEVELS {
            if level > innermost {
                break;
            }
            let upid = config!(kernel.pid_numbers) + level * config!(kernel.upid_size);
            let namespace: u64 = read_kernel(pid, upid + config!(kernel.upid_ns))?;
            if read_kernel::<u32>(namespace, config!(kernel.pid_namespace_inum))? == config!(pid_namespace) as u32 {
                return read_kernel(pid, upid);
            }
        }
        None
    };
    find().unwrap_or(0)
}

/// The address from which the current thread finds its thread-local storage.
#[inline(always)]
pub fn thread_pointer() -> u64 {
    read_kernel(current_task(), config!(kernel.task_thread_pointer)).unwrap_or(0)
}

/// Whether the current thread, which is exiting, is a main thread whose process neither exits nor execs.
#[inline(always)]
pub fn leaves_others_running() -> Option<bool> {
    const SIGNAL_GROUP_EXIT: u32 = 4;
    let task = current_task();
    let signal: u64 = read_kernel(task, config!(kernel.task_signal))?;
    Some(
        group_leader(task)? == task
            && read_kernel::<u32>(signal, config!(kernel.signal_live))? != 0
            && read_kernel::<u32>(signal, config!(kernel.signal_flags))? & SIGNAL_GROUP_EXIT == 0
            && read_kernel::<u64>(signal, config!(kernel.signal_exec_task))? == 0,
    )
}

/// Whether the current thread, which is exiting, is the last of its process.
#[inline(always)]
pub fn is_last_thread() -> Option<bool> {
    let signal: u64 = read_kernel(current_task(), config!(kernel.task_signal))?;
    Some(read_kernel::<u32>(signal, config!(kernel.signal_live))? == 0)
}

/// The status that `wait` will give for the current process, whose last thread is exiting.
#[inline(always)]
pub fn exit_status() -> u32 {
    let signal = read_kernel::<u64>(current_task(), config!(kernel.task_signal));
    signal.and_then(|signal| read_kernel(signal, config!(kernel.signal_exit_code))).unwrap_or(0)
}

/// The nearest known end of a stack above `sp`: a thread's control block, or where the main thread's stack began.
#[inline(always)]
pub fn stack_top(sp: u64) -> u64 {
    let task = current_task();
    let above = |end: Option<u64>| end.filter(|end| *end > sp).unwrap_or(u64::MAX);
    let main =
        read_kernel(task, config!(kernel.task_mm)).and_then(|mm| read_kernel(mm, config!(kernel.mm_start_stack)));
    above(read_kernel(task, config!(kernel.task_thread_pointer))).min(above(main))
}

/// # Safety
///
/// `counter` must point into a map value.
#[inline(always)]
pub unsafe fn atomic_add(counter: *mut u64, amount: u64) {
    // SAFETY: by this function's contract. The target has no `fetch_add`.
    unsafe { core::arch::asm!("lock *(u64 *)({} + 0) += {}", in(reg) counter, in(reg) amount) };
}

/// Stores `value` in a word that is 0, and returns whether it was.
///
/// # Safety
///
/// `word` must point into a map value.
#[cfg(not(feature = "legacy"))]
#[inline(always)]
pub unsafe fn claim(word: *mut u64, value: u64) -> bool {
    let before: u64;
    // SAFETY: by this function's contract.
    unsafe {
        core::arch::asm!("r0 = cmpxchg_64({} + 0, r0, {})", in(reg) word, in(reg) value, inout("r0") 0u64 => before)
    };
    before == 0
}

/// Hides a value from the optimiser, so that a bounds check on it stays in a form that the verifier can follow.
///
/// The kernel wants line records in strictly increasing order. See `check_btf_line` in
/// <https://github.com/gregkh/linux/blob/v6.12.122/kernel/bpf/verifier.c>.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: it changes nothing. An empty statement would leave two lines of debug information at one instruction,
    // which the kernel refuses.
    unsafe { core::arch::asm!("{0} += 0", inout(reg) value, options(nomem, nostack)) };
    value
}
