//! Finds out which kernel a launch's handle stands for, and where its code came from.

pub(super) mod found;
pub(super) mod images;
mod opencl;

use std::{ffi::OsString, os::unix::ffi::OsStringExt, path::PathBuf};

use gputrace_ebpf::{
    plan::slot,
    record::{self, NAME_BYTES, Name},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Sink,
    context::Context,
    event::{Event, KernelId, UNNAMED_KERNEL},
    tracee::{Tracee, handles::Binding},
};
use crate::{
    probes::api::{Kind, layouts::IMAGE_HEAD_OFFSETS},
    symbols::{Code, FileId, Image, Question, StackId, demangle},
    target::ProcessId,
};

/// The longest name that is read from the target's memory.
const MAX_NAME_BYTES: usize = 64 << 10;
/// The most modules of one process whose image is remembered. Past this, those loaded so far are forgotten.
const MAX_MODULES: usize = 100_000;

/// Tells images apart: kernels of one name in different ones can use different resources.
#[derive(PartialEq, Eq, Hash)]
enum ImageKey {
    InFile(FileId, Option<u64>),
    File(PathBuf),
    Memory(u64, Vec<(u16, u64)>),
    OpenCl,
}

impl ImageKey {
    fn of(image: &Image) -> Self {
        match image {
            Image::Registered(elf) => Self::InFile(elf.id, None),
            Image::Mapped(elf, address) => Self::InFile(elf.id, Some(*address)),
            Image::File(path) => Self::File(path.clone()),
            Image::Memory { address, head } => Self::Memory(*address, head.clone()),
        }
    }
}

#[derive(Default)]
pub struct Kernels {
    count: u32,
    by_symbol: FxHashMap<(Vec<u8>, Option<ImageKey>), KernelId>,
    /// The kernels that are known only by where their host stub lies in a file. They outlast the unloading of other
    /// libraries.
    by_stub: FxHashMap<(ProcessId, FileId, u64), KernelId>,
    /// Names that were sent ahead of their call, by thread.
    sent: FxHashMap<u32, Vec<u8>>,
    /// The kernels that may stay without a name, and whose first launch has no stack yet.
    stackless: FxHashSet<KernelId>,
}

impl Kernels {
    pub fn name_sent(&mut self, bytes: &[u8]) {
        let name: Name = record::read(bytes);
        // A name that fills the record may have been truncated.
        if let Ok(length @ 1..NAME_BYTES) = usize::try_from(name.length) {
            self.sent.insert(name.header.thread, name.text[..length - 1].to_vec());
        }
    }

    /// Takes a call that loads a module or a library, and remembers its image.
    pub fn load(&mut self, tracee: &mut Tracee, call: &record::Call) {
        let path = self.sent.remove(&call.header.thread);
        let Some(module) = call.value(slot::HANDLE) else { return };
        let image = match call.value(slot::IMAGE).map(|address| (address, tracee.space.holding(address))) {
            Some((address, Some(file))) => Some(Image::Mapped(file.elf.clone(), address.wrapping_sub(file.bias))),
            Some((address, None)) => {
                let words = IMAGE_HEAD_OFFSETS.into_iter().zip(slot::IMAGE_HEAD);
                let head = words.filter_map(|(offset, slot)| Some((offset, call.value(slot)?))).collect();
                Some(Image::Memory { address, head })
            }
            None => path.map(|path| Image::File(OsString::from_vec(path).into())),
        };
        let modules = &mut tracee.handles.modules;
        if modules.len() >= MAX_MODULES {
            modules.clear();
        }
        match image {
            Some(image) => modules.insert(module, image),
            None => modules.remove(&module),
        };
    }

    /// Takes a call that ties a handle to a name or to another handle.
    pub fn bind(&mut self, tracee: &mut Tracee, kind: Kind, call: &record::Call) {
        let sent = self.sent.remove(&call.header.thread);
        let (Some(handle), Some(named_by)) = (call.value(slot::HANDLE), call.value(slot::NAMED_BY)) else { return };
        let binding = match kind {
            Kind::Register => Some(Binding::NameAt(named_by)),
            Kind::Alias => Some(Binding::Alias(named_by)),
            _ => sent.or_else(|| read_name(tracee, named_by)).map(|name| {
                let image = call.value(slot::MODULE).and_then(|module| tracee.handles.modules.get(&module).cloned());
                Binding::Named(name, image)
            }),
        };
        // A kernel handle may serve as a function handle as it is.
        if !matches!(binding, Some(Binding::Alias(other)) if other == handle) {
            tracee.handles.rebind(handle, binding);
        }
    }

    /// Returns the kernel behind a handle. `caller` is the return address of the call that uses it.
    #[inline]
    pub fn of_handle(&mut self, handle: u64, caller: u64, context: &mut Context<impl Sink>) -> KernelId {
        let tracee = &context.tracee;
        if let Some(kernel) = tracee.handles.launched.get(&handle) {
            return *kernel;
        }
        // NCCL asks for a kernel's function handle before every launch. That binds the handle anew, so the kernel is
        // also remembered under what the handle stands for.
        let origin = tracee.handles.origin(handle);
        let known = tracee.handles.launched.get(&origin).copied();
        let kernel = known.unwrap_or_else(|| self.identify(handle, origin, caller.wrapping_sub(1), context));
        context.tracee.handles.launched.extend([(origin, kernel), (handle, kernel)]);
        kernel
    }

    pub fn launched_from(&mut self, kernel: KernelId, stack: StackId, sink: &mut impl Sink) {
        if self.stackless.remove(&kernel) {
            sink(Event::KernelStack(kernel, stack));
        }
    }

    fn identify(&mut self, handle: u64, origin: u64, caller: u64, context: &mut Context<impl Sink>) -> KernelId {
        let Context { tracee, symbolizer, sink, .. } = context;
        let by_handle = || format!("{UNNAMED_KERNEL}, handle {origin:#x} of PID {}]", tracee.process.pid());
        let named = match tracee.handles.bindings.get(&origin) {
            Some(Binding::Named(name, image)) => Some((name.clone(), image.clone())),
            Some(Binding::NameAt(address)) => read_name(tracee, *address)
                .map(|name| (name, tracee.space.holding(*address).map(|module| Image::Registered(module.elf.clone())))),
            // CUDA does not say in which order it lists kernels, so this one gets a name only if its image has no other.
            Some(Binding::Enumerated(image)) => {
                return self.find_or_add(by_handle().into_bytes(), Some(ImageKey::of(image)), |this, _| {
                    let kernel = this.unnamed(by_handle(), sink);
                    symbolizer.ask_for_only_kernel(&tracee.process, kernel, image.clone());
                    kernel
                });
            }
            _ => None,
        };
        if let Some((symbol, image)) = named {
            return self.find_or_add(symbol, image.as_ref().map(ImageKey::of), |this, symbol| {
                let kernel = this.add(demangle(symbol), sink);
                let missing = || Code::Missing("the loading of its module was not seen".into());
                match image {
                    Some(image) => symbolizer.ask_for_code(&tracee.process, kernel, image, symbol.to_vec()),
                    None => sink(Event::KernelCode(kernel, missing())),
                }
                kernel
            });
        }
        if let Some(module) = tracee.space.find(origin) {
            let (file, address) = (module.elf.file_name(), origin.wrapping_sub(module.bias));
            let key = (tracee.id, module.elf.id, address);
            if let Some(kernel) = self.by_stub.get(&key) {
                return *kernel;
            }
            let kernel = self.unnamed(format!("{UNNAMED_KERNEL} at {file}+{address:#x}]"), sink);
            symbolizer.ask(&tracee.process, module, Question::KernelAt(kernel, address));
            self.by_stub.insert(key, kernel);
            return kernel;
        }
        let kernel = self.unnamed(by_handle(), sink);
        if let Some(module) = tracee.space.find(caller) {
            let caller = caller.wrapping_sub(module.bias);
            symbolizer.ask(&tracee.process, module, Question::KernelOfHandle { kernel, caller, handle });
        }
        kernel
    }

    /// Returns the kernel with this symbol in this image, and calls `add` if there is none yet.
    fn find_or_add(
        &mut self,
        symbol: Vec<u8>,
        image: Option<ImageKey>,
        add: impl FnOnce(&mut Self, &[u8]) -> KernelId,
    ) -> KernelId {
        let key = (symbol, image);
        let kernel = self.by_symbol.get(&key).copied().unwrap_or_else(|| add(self, &key.0));
        self.by_symbol.insert(key, kernel);
        kernel
    }

    fn unnamed(&mut self, id: String, sink: &mut impl Sink) -> KernelId {
        let kernel = self.add(id, sink);
        self.stackless.insert(kernel);
        kernel
    }

    fn add(&mut self, name: String, sink: &mut impl Sink) -> KernelId {
        let kernel = KernelId(self.count);
        self.count += 1;
        sink(Event::Kernel(kernel, name));
        kernel
    }
}

/// Reads a kernel's name from the file that holds it, which works after the process has exited, or else from the
/// process.
fn read_name(tracee: &Tracee, address: u64) -> Option<Vec<u8>> {
    let in_file = tracee.space.string_at(address).filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
    in_file.map(<[u8]>::to_vec).or_else(|| tracee.process.memory()?.string(address, MAX_NAME_BYTES))
}
