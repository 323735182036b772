//! Maps the addresses of a process to the ELF files that are loaded there.

use std::{collections::BTreeMap, io, ops::Range, path::Path, sync::Arc};

use rustc_hash::FxHashMap;

use super::{Elf, ElfCache};
use crate::target::{Mapping, Process};

#[derive(Clone)]
pub struct Module {
    pub elf: Arc<Elf>,
    /// The load bias, which is added to the file's addresses to give those in memory.
    pub bias: u64,
}

impl Module {
    pub fn in_memory(&self, addresses: &Range<u64>) -> Range<u64> {
        addresses.start.wrapping_add(self.bias)..addresses.end.wrapping_add(self.bias)
    }
}

#[derive(Clone, Default)]
pub struct AddressSpace {
    /// The key is the start of a module's code, and the value begins with its end.
    modules: BTreeMap<u64, (u64, Module)>,
    /// The mappings that have been looked at, by start address, so that each file is opened once.
    seen: FxHashMap<u64, Mapping>,
}

impl AddressSpace {
    pub fn modules(&self) -> impl Iterator<Item = &Module> {
        self.modules.values().map(|(_, module)| module)
    }

    /// The module whose code holds an address.
    pub fn find(&self, address: u64) -> Option<&Module> {
        self.modules.range(..=address).next_back().filter(|(_, (end, _))| address < *end).map(|(_, (_, module))| module)
    }

    /// A string in the read-only data of some module, read from its file.
    pub fn string_at(&self, address: u64) -> Option<&[u8]> {
        let module = self.holding(address)?;
        module.elf.string_at(address.wrapping_sub(module.bias))
    }

    /// The module whose file has the bytes of an address, be they code or data.
    pub fn holding(&self, address: u64) -> Option<&Module> {
        let below = self.modules.range(..=address).next_back();
        // Linkers put read-only data after the code, or before it.
        let near = below.into_iter().chain(self.modules.range(address..).next());
        let mut modules = near.map(|(_, (_, module))| module);
        modules.find(|module| module.elf.file_offset(address.wrapping_sub(module.bias)).is_some())
    }

    /// The bytes of a module's file from an address on. They match the process's memory unless it has written there.
    pub fn constant_at(&self, address: u64) -> Option<&[u8]> {
        let module = self.holding(address)?;
        module.elf.bytes_at(address.wrapping_sub(module.bias))
    }

    pub fn has_bias(&self, bias: u64) -> bool {
        self.modules().any(|module| module.bias == bias)
    }

    /// Forgets the modules that have been unloaded.
    pub fn retain(&mut self, loaded: impl Fn(&Module) -> bool) {
        self.modules.retain(|_, (_, module)| loaded(module));
        // Another file can be mapped with the same name, inode number and address.
        self.seen.clear();
    }

    /// Adds what is new among `mappings`. Returns the ELF files that could not be used, and why.
    pub fn update(
        &mut self,
        process: &Process,
        mappings: Vec<Mapping>,
        cache: &mut ElfCache,
    ) -> Vec<(Mapping, io::Error)> {
        let mut failures = Vec::new();
        for mapping in mappings {
            if self.seen.get(&mapping.start) == Some(&mapping) {
                continue;
            }
            self.seen.insert(mapping.start, mapping.clone());
            match process.open_mapped(&mapping).and_then(|file| cache.open(file, &mapping.path.to_string_lossy())) {
                Ok(elf) => {
                    if let Some(bias) = elf.bias(&mapping) {
                        self.insert(Module { elf, bias });
                    }
                }
                // It is not an ELF file, but generated code in a memfd, or a device.
                Err(error) if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput) => {}
                Err(error) => failures.push((mapping, error)),
            }
        }
        failures
    }

    /// Adds a library that is no longer mapped, by the name under which it was loaded. The address of its dynamic
    /// section guards against another file of that name.
    pub fn add_by_name(
        &mut self,
        process: &Process,
        path: &Path,
        bias: u64,
        dynamic: u64,
        cache: &mut ElfCache,
    ) -> bool {
        let elf = process.open_path(path).and_then(|file| cache.open(file, &path.to_string_lossy())).ok();
        let elf = elf.filter(|elf| elf.segment_address(object::elf::PT_DYNAMIC) == Some(dynamic.wrapping_sub(bias)));
        elf.map(|elf| self.insert(Module { elf, bias })).is_some()
    }

    fn insert(&mut self, module: Module) {
        let Some(code) = module.elf.code_range().map(|code| module.in_memory(&code)) else { return };
        self.modules.retain(|start, (end, _)| *end <= code.start || code.end <= *start);
        self.modules.insert(code.start, (code.end, module));
    }
}
