//! Tells whether two modules were loaded from the same image.
//!
//! The probe reads only an image's address and a few of its words. A compiler may write every image into one buffer, and
//! all PTX begins alike, so an image in memory that can change is also read here, some time after its load.

use std::hash::BuildHasher;

use gputrace_ebpf::{plan::slot, record::Call};
use rustc_hash::FxBuildHasher;

use super::ImageKey;
use crate::{
    collect::{
        now_ns,
        tracee::{Tracee, handles::Reading},
    },
    symbols::{Image, device_code::fatbin},
    target::Process,
};

/// At most this many bytes of an image are compared.
const MAX_BYTES: usize = 1 << 20;
/// The most image buffers of one process that are remembered.
const MAX_BUFFERS: usize = 4096;

/// Returns a number that is the same for modules of one image, given the call that loaded one. When unsure, it returns
/// a new number.
pub fn image_id(tracee: &mut Tracee, module: u64, load: &Call) -> Option<u64> {
    let image = tracee.handles.modules.get(&module)?;
    let key = ImageKey::of(image);
    let is_constant = match image {
        Image::Mapped(elf, address) => !elf.is_writable(*address),
        Image::Memory { .. } => false,
        Image::Registered(_) | Image::File(_) => true,
    };
    let Some(address) = load.value(slot::IMAGE).filter(|_| !is_constant) else {
        return Some(FxBuildHasher.hash_one(key));
    };
    let magic = load.value(slot::IMAGE_HEAD[0]);
    let buffers = &mut tracee.handles.buffers;
    if buffers.len() >= MAX_BUFFERS {
        buffers.clear();
    }
    let (before, after) = match buffers.get(&address).copied() {
        Some(known @ (_, latest)) if latest.at_ns > load.end_ns => known,
        known => (known.map(|(_, latest)| latest), read(&tracee.process, address, magic)),
    };
    buffers.insert(address, (before, after));
    // The words that the probe read include the size of a binary image. They tell nothing about PTX, so that counts as
    // the same only if the buffer held the same text before the load and after it.
    let is_binary = magic.is_some_and(|magic| fatbin::is_binary(&magic.to_le_bytes()));
    let was_there = |before: Reading| before.at_ns < load.start_ns && before.hash == after.hash;
    Some(match after.hash.filter(|_| is_binary || before.is_some_and(was_there)) {
        Some(contents) => FxBuildHasher.hash_one((key, contents)),
        None => FxBuildHasher.hash_one((module, load.start_ns)),
    })
}

fn read(process: &Process, address: u64, magic: Option<u64>) -> Reading {
    let contents = || {
        let memory = process.memory().filter(|memory| magic.is_some() && memory.word(address) == magic)?;
        match memory.bytes(address, fatbin::HEAD_BYTES).and_then(|head| fatbin::image_bytes(&head)) {
            Some(length) => memory.bytes(address, MAX_BYTES.min(length as usize)),
            None => memory.string(address, MAX_BYTES),
        }
    };
    Reading { at_ns: now_ns(), hash: contents().map(|bytes| FxBuildHasher.hash_one(bytes)) }
}
