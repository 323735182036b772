//! Loads programs for `uprobe_multi` links, which aya 0.14 cannot do.
//!
//! aya creates the maps. This relocates the same object against those, and loads it again with the multi attach type.
//! Delete it when aya catches up.

use std::{
    ffi::CStr,
    mem,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result, bail};
use aya::{Ebpf, maps::Map};
use aya_obj::Object;

use crate::sys::bpf;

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
        let btf = bpf::load_btf(&btf)?;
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
        let load = |log: &mut [u8]| bpf::load_multi_program(name, &program.license, function, self.btf.as_fd(), log);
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

/// Whether the kernel has multi links that follow every thread of a process. Neither attempt can succeed.
///
/// A kernel with multi links gets as far as refusing a directory. The first ones followed one thread only; the fix for
/// that also began to refuse a negative PID before looking at the file. See `bpf_uprobe_multi_link_attach` in
/// <https://github.com/gregkh/linux/blob/v6.12.122/kernel/trace/bpf_trace.c>.
pub fn is_supported(program: BorrowedFd) -> bool {
    let error = |pid| bpf::link_uprobes(program, Path::new("/"), pid, &[0], &[0], false).err()?.raw_os_error();
    error(std::process::id()) == Some(libc::EBADF) && error(u32::MAX) == Some(libc::EINVAL)
}
