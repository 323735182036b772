//! Makes system calls that change nothing, to find out whether this process may make them at all.

use std::{
    io, mem,
    os::fd::{FromRawFd, OwnedFd},
};

use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_type::BPF_PROG_TYPE_KPROBE};

use super::check;

/// Succeeds if a call of `bpf` gets as far as the kernel's look at its command.
pub fn reach_bpf() -> io::Result<()> {
    // SAFETY: no such command exists, and its attributes have no length.
    expect(libc::EINVAL, unsafe { libc::syscall(libc::SYS_bpf, i32::MAX, 0usize, 0usize) })
}

/// Succeeds if a call of `perf_event_open` gets as far as the kernel's look at its flags, which comes first.
pub fn reach_perf_events() -> io::Result<()> {
    // SAFETY: no such flags exist, so the null pointer is not read.
    expect(libc::EINVAL, unsafe { libc::syscall(libc::SYS_perf_event_open, 0usize, 0, -1, -1, usize::MAX) })
}

fn expect(code: i32, result: libc::c_long) -> io::Result<()> {
    check(result).map(drop).or_else(|error| if error.raw_os_error() == Some(code) { Ok(()) } else { Err(error) })
}

/// Loads and drops a program for probes that does nothing, or with `reads_kernel` one that calls
/// `bpf_probe_read_kernel`.
pub fn load_probe_program(reads_kernel: bool) -> io::Result<()> {
    const READ_KERNEL: [[u8; 8]; 5] = [
        [0xbf, 0xa1, 0, 0, 0, 0, 0, 0],             // r1 = r10
        [0x07, 0x01, 0, 0, 0xf8, 0xff, 0xff, 0xff], // r1 += -8
        [0xb7, 0x02, 0, 0, 8, 0, 0, 0],             // r2 = 8
        [0xb7, 0x03, 0, 0, 0, 0, 0, 0],             // r3 = 0
        [0x85, 0x00, 0, 0, 113, 0, 0, 0],           // call bpf_probe_read_kernel
    ];
    const RETURN: [[u8; 8]; 2] = [
        [0xb7, 0, 0, 0, 0, 0, 0, 0], // r0 = 0
        [0x95, 0, 0, 0, 0, 0, 0, 0], // exit
    ];
    let code = [if reads_kernel { &READ_KERNEL[..] } else { &[] }, &RETURN].concat();
    // SAFETY: the union is plain integers, its pointers outlive the call, and the descriptor that comes back is new.
    unsafe {
        let mut attr: bpf_attr = mem::zeroed();
        let load = &mut attr.__bindgen_anon_3;
        (load.prog_type, load.license) = (BPF_PROG_TYPE_KPROBE as u32, c"GPL".as_ptr() as u64);
        (load.insns, load.insn_cnt) = (code.as_ptr() as u64, code.len() as u32);
        let command = bpf_cmd::BPF_PROG_LOAD as u32;
        let fd = check(libc::syscall(libc::SYS_bpf, command, &raw mut attr, size_of::<bpf_attr>()))?;
        drop(OwnedFd::from_raw_fd(fd as i32));
    }
    Ok(())
}
