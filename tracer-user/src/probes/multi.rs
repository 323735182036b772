//! `uprobe_multi` links, through raw system calls: aya 0.14 cannot load a program for them.
//!
//! aya creates the maps; this relocates the same object against those, and loads it again with the multi attach type.
//! Delete it when aya catches up.

use std::{
    ffi::{CStr, CString},
    io, mem,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use anyhow::{Context, Result, bail};
use aya::{Ebpf, maps::Map};
use aya_obj::{
    Object,
    generated::{
        BPF_F_UPROBE_MULTI_RETURN, bpf_attach_type::BPF_TRACE_UPROBE_MULTI, bpf_attr, bpf_cmd,
        bpf_prog_type::BPF_PROG_TYPE_KPROBE,
    },
};

const VERIFIER_LOG_BYTES: usize = 16 << 20;

pub struct Loader {
    object: Object,
    btf: OwnedFd,
}

impl Loader {
    pub fn new(bytes: &[u8], loaded: &Ebpf) -> Result<Self> {
        let mut object = Object::parse(bytes)?;
        let features = aya::features();
        let btf = object.fixup_and_sanitize_btf(features.btf().context("the kernel takes no BTF")?)?;
        let btf = btf.context("the BPF object has no BTF")?.to_bytes();
        let btf = bpf(bpf_cmd::BPF_BTF_LOAD, |attr| {
            attr.__bindgen_anon_7.btf = btf.as_ptr() as u64;
            attr.__bindgen_anon_7.btf_size = btf.len() as u32;
        })?;
        let definitions = mem::take(&mut object.maps);
        let mut maps = Vec::new();
        for (name, definition) in &definitions {
            let Some(Map::Array(map) | Map::HashMap(map) | Map::ProgramArray(map) | Map::RingBuf(map)) =
                loaded.map(name)
            else {
                bail!("the map {name} is missing, or of a type that is not expected");
            };
            maps.push((name.as_str(), map.fd().as_fd().as_raw_fd(), definition));
        }
        let text_sections = object.functions.keys().map(|(section, _)| *section).collect();
        object.relocate_maps(maps.into_iter(), &text_sections)?;
        object.relocate_calls(&text_sections)?;
        object.sanitize_functions(features);
        Ok(Self { object, btf })
    }

    pub fn load(&self, name: &str) -> Result<OwnedFd> {
        let program = self.object.programs.get(name).with_context(|| format!("there is no program {name}"))?;
        let function = &self.object.functions[&program.function_key()];
        let (functions, lines) = (function.func_info.func_info_bytes(), function.line_info.line_info_bytes());
        let load = |log: &mut [u8]| {
            bpf(bpf_cmd::BPF_PROG_LOAD, |attr| {
                // SAFETY: the union is zeroed, and all its members are plain integers.
                let attr = unsafe { &mut attr.__bindgen_anon_3 };
                attr.prog_type = BPF_PROG_TYPE_KPROBE as u32;
                attr.expected_attach_type = BPF_TRACE_UPROBE_MULTI as u32;
                attr.prog_name.iter_mut().zip(name.bytes().take(15)).for_each(|(to, from)| *to = from as _);
                (attr.insns, attr.insn_cnt) =
                    (function.instructions.as_ptr() as u64, function.instructions.len() as u32);
                attr.license = program.license.as_ptr() as u64;
                attr.prog_btf_fd = self.btf.as_raw_fd() as u32;
                (attr.func_info, attr.func_info_cnt) = (functions.as_ptr() as u64, function.func_info.len() as u32);
                attr.func_info_rec_size = function.func_info_rec_size as u32;
                (attr.line_info, attr.line_info_cnt) = (lines.as_ptr() as u64, function.line_info.len() as u32);
                attr.line_info_rec_size = function.line_info_rec_size as u32;
                if !log.is_empty() {
                    (attr.log_level, attr.log_buf, attr.log_size) = (1, log.as_mut_ptr() as u64, log.len() as u32);
                }
            })
        };
        load(&mut [])
            .or_else(|_| {
                let mut log = vec![0; VERIFIER_LOG_BYTES];
                load(&mut log).inspect_err(|_| {
                    log::debug!("{}", CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy());
                })
            })
            .with_context(|| format!("cannot load {name}"))
    }
}

/// Probes `offsets` in a file, in one process only.
pub fn link(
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
    bpf(bpf_cmd::BPF_LINK_CREATE, |attr| {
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

/// Whether the kernel has multi links that follow every thread of a process. Neither attempt can succeed.
///
/// A kernel with multi links gets as far as refusing a directory. The first ones followed one thread only; the fix for
/// that also began to refuse a negative PID before looking at the file.
pub fn is_supported(program: BorrowedFd) -> bool {
    let error = |pid| link(program, Path::new("/"), pid, &[0], &[0], false).err()?.raw_os_error();
    error(std::process::id()) == Some(libc::EBADF) && error(u32::MAX) == Some(libc::EINVAL)
}

/// Issues a command that returns a descriptor. The pointers that `fill` stores must outlive this call.
fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: all plain integers.
    let mut attr: bpf_attr = unsafe { mem::zeroed() };
    fill(&mut attr);
    loop {
        // SAFETY: the callers in this file store pointers with their true lengths.
        match unsafe { libc::syscall(libc::SYS_bpf, command as libc::c_int, &raw mut attr, size_of::<bpf_attr>()) } {
            // SAFETY: a new descriptor, which nothing else owns.
            fd @ 0.. => return Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) }),
            // The verifier gives up when a signal comes.
            _ if io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN) => {}
            _ => return Err(io::Error::last_os_error()),
        }
    }
}
