//! The `bpf` commands that aya 0.14 lacks: those for `uprobe_multi` links and our own perf events, a look-up of untyped bytes, and those that
//! use a tracepoint's program by its descriptor alone, as another thread must.

use std::{
    ffi::{CStr, CString},
    io, mem,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use aya::maps::{MapData, MapError, MapType};
use aya_obj::{
    Function,
    generated::{
        BPF_F_UPROBE_MULTI_RETURN,
        bpf_attach_type::{BPF_PERF_EVENT, BPF_TRACE_UPROBE_MULTI},
        bpf_attr, bpf_cmd,
        bpf_prog_type::BPF_PROG_TYPE_KPROBE,
    },
};

use super::{check, shield};

/// Lets aya carry a type that the programs share.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Shared<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` asks for.
unsafe impl<T: bytemuck::Pod> aya::Pod for Shared<T> {}

/// An array or hash map whose keys are `u32`, and whose values take at most `N` bytes.
pub struct RawMap<const N: usize>(MapData);

impl<const N: usize> RawMap<N> {
    /// Returns `None` for any other map.
    pub fn new(map: MapData) -> Result<Option<Self>, MapError> {
        let info = map.info()?;
        let fits = info.key_size() == 4 && info.value_size() as usize <= N;
        Ok((fits && matches!(info.map_type()?, MapType::Array | MapType::Hash)).then_some(Self(map)))
    }

    /// Copies a key's value to the start of `value`, and returns whether there is one.
    pub fn look_up(&self, key: u32, value: &mut [u8; N]) -> bool {
        // SAFETY: the struct is plain integers. `new` has checked the sizes of the key and the value, and both outlive
        // the call.
        unsafe {
            let mut attr: bpf_attr = mem::zeroed();
            attr.__bindgen_anon_2.map_fd = self.0.fd().as_fd().as_raw_fd() as u32;
            attr.__bindgen_anon_2.key = &raw const key as u64;
            attr.__bindgen_anon_2.__bindgen_anon_1.value = value.as_mut_ptr() as u64;
            libc::syscall(libc::SYS_bpf, bpf_cmd::BPF_MAP_LOOKUP_ELEM as u32, &raw mut attr, size_of::<bpf_attr>()) == 0
        }
    }
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    create(bpf_cmd::BPF_BTF_LOAD, |attr| {
        attr.__bindgen_anon_7.btf = btf.as_ptr() as u64;
        attr.__bindgen_anon_7.btf_size = btf.len() as u32;
    })
}

/// Loads a relocated program for use with [`link_uprobes`]. The verifier writes to `log`, unless that is empty.
pub fn load_multi_program(
    name: &str,
    license: &CStr,
    function: &Function,
    btf: BorrowedFd,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    let (functions, lines) = (function.func_info.func_info_bytes(), function.line_info.line_info_bytes());
    create(bpf_cmd::BPF_PROG_LOAD, |attr| {
        // SAFETY: the union is zeroed, and all its members are plain integers.
        let attr = unsafe { &mut attr.__bindgen_anon_3 };
        attr.prog_type = BPF_PROG_TYPE_KPROBE as u32;
        attr.expected_attach_type = BPF_TRACE_UPROBE_MULTI as u32;
        attr.prog_name.iter_mut().zip(name.bytes().take(15)).for_each(|(to, from)| *to = from as _);
        (attr.insns, attr.insn_cnt) = (function.instructions.as_ptr() as u64, function.instructions.len() as u32);
        attr.license = license.as_ptr() as u64;
        attr.prog_btf_fd = btf.as_raw_fd() as u32;
        (attr.func_info, attr.func_info_cnt) = (functions.as_ptr() as u64, function.func_info.len() as u32);
        attr.func_info_rec_size = function.func_info_rec_size as u32;
        (attr.line_info, attr.line_info_cnt) = (lines.as_ptr() as u64, function.line_info.len() as u32);
        attr.line_info_rec_size = function.line_info_rec_size as u32;
        if !log.is_empty() {
            (attr.log_level, attr.log_buf, attr.log_size) = (1, log.as_mut_ptr() as u64, log.len() as u32);
        }
    })
}

/// Creates a `uprobe_multi` link, which probes `offsets` in a file, in one process only.
pub fn link_uprobes(
    program: BorrowedFd,
    path: &Path,
    pid: u32,
    offsets: &[u64],
    cookies: &[u64],
    on_return: bool,
) -> io::Result<OwnedFd> {
    // To the kernel, 0 means every process.
    assert!(pid != 0 && offsets.len() == cookies.len());
    let path = CString::new(path.as_os_str().as_bytes())?;
    create(bpf_cmd::BPF_LINK_CREATE, |attr| {
        attr.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        attr.link_create.attach_type = BPF_TRACE_UPROBE_MULTI as u32;
        attr.link_create.__bindgen_anon_3.uprobe_multi.path = path.as_ptr() as u64;
        attr.link_create.__bindgen_anon_3.uprobe_multi.pid = pid;
        attr.link_create.__bindgen_anon_3.uprobe_multi.cnt = offsets.len() as u32;
        attr.link_create.__bindgen_anon_3.uprobe_multi.offsets = offsets.as_ptr() as u64;
        attr.link_create.__bindgen_anon_3.uprobe_multi.cookies = cookies.as_ptr() as u64;
        attr.link_create.__bindgen_anon_3.uprobe_multi.flags = if on_return { BPF_F_UPROBE_MULTI_RETURN } else { 0 };
    })
}

/// Has the probe of a perf event run a program. The link keeps the event open.
pub fn link_event(program: BorrowedFd, event: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
    create(bpf_cmd::BPF_LINK_CREATE, |attr| {
        attr.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        attr.link_create.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
        attr.link_create.attach_type = BPF_PERF_EVENT as u32;
        attr.link_create.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
    })
}

/// Attaches a loaded program to a raw tracepoint, until the result is dropped.
pub fn link_tracepoint(program: BorrowedFd, tracepoint: &CStr) -> io::Result<OwnedFd> {
    create(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attr| {
        attr.raw_tracepoint.name = tracepoint.as_ptr() as u64;
        attr.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
    })
}

/// Runs the program of a raw tracepoint once with these arguments, and returns its result.
pub fn run_program(program: BorrowedFd, arguments: &[u64]) -> Option<u32> {
    // SAFETY: the struct is plain integers. The arguments are given with their true length, and outlive the call.
    unsafe {
        let mut attr: bpf_attr = mem::zeroed();
        attr.test.prog_fd = program.as_raw_fd() as u32;
        (attr.test.ctx_in, attr.test.ctx_size_in) = (arguments.as_ptr() as u64, size_of_val(arguments) as u32);
        let command = bpf_cmd::BPF_PROG_TEST_RUN as u32;
        (libc::syscall(libc::SYS_bpf, command, &raw mut attr, size_of::<bpf_attr>()) == 0).then_some(attr.test.retval)
    }
}

/// Issues a command that returns a descriptor. The pointers that `fill` stores must outlive this call.
fn create(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: all members of the union are plain integers, for which zero is valid.
    let mut attr: bpf_attr = unsafe { mem::zeroed() };
    fill(&mut attr);
    let arguments = [command as usize, (&raw mut attr).expose_provenance(), size_of::<bpf_attr>()];
    // SAFETY: the callers in this file store pointers with their true lengths.
    let issue = || unsafe {
        if command == bpf_cmd::BPF_LINK_CREATE && attr.link_create.attach_type == BPF_TRACE_UPROBE_MULTI as u32 {
            shield::system_call(libc::SYS_bpf, arguments)
        } else {
            check(libc::syscall(libc::SYS_bpf, arguments[0], arguments[1], arguments[2]))
        }
    };
    loop {
        match issue() {
            // SAFETY: the descriptor is new, and nothing else owns it.
            Ok(fd) => return Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) }),
            // The verifier gives up when a signal is pending. See `do_check` in
            // <https://github.com/gregkh/linux/blob/v6.12.122/kernel/bpf/verifier.c>.
            Err(error) if error.raw_os_error() == Some(libc::EAGAIN) => {}
            Err(error) => return Err(error),
        }
    }
}
