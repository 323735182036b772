//! Reads PyTorch's C++ objects. No release publishes their layout, so each object is checked for sense.

pub mod allocator;
pub mod autograd;
pub mod tensors;

use crate::symbols::AddressSpace;

/// Where a process has the exports of PyTorch that lead to its objects.
#[derive(Clone, Copy)]
pub struct Exports {
    /// What the first word of a `c10::StorageImpl` can hold. In older releases several libraries have a copy of its table.
    pub storage_tables: [Option<u64>; 4],
    /// What that of a `c10::TensorImpl` holds.
    pub tensor_table: u64,
    /// The pointer to the allocator of device memory.
    pub allocator: Option<u64>,
}

impl Exports {
    /// Returns `None` if the process has not loaded PyTorch.
    pub fn find(space: &AddressSpace) -> Option<Self> {
        let export = |file: &str, name: &str| {
            let module = space.modules().find(|module| module.elf.file_name().starts_with(file))?;
            let mut exports = module.elf.symbols().take_while(|symbol| symbol.exported);
            let symbol = exports.find(|it| it.name_starts_with(name.as_bytes()) && it.name() == name.as_bytes())?;
            Some(symbol.address().wrapping_add(module.bias))
        };
        // An object points past the first two words of its virtual table.
        let table = |file, name| export(file, name).map(|table| table.wrapping_add(16));
        let files = ["libc10.so", "libtorch_cpu.so", "libtorch_cuda.so", "libtorch_python.so"];
        Some(Self {
            tensor_table: table("libc10.so", "_ZTVN3c1010TensorImplE")?,
            storage_tables: files.map(|file| table(file, "_ZTVN3c1011StorageImplE")),
            allocator: export("libc10_cuda.so", "_ZN3c104cuda20CUDACachingAllocator9allocatorE"),
        })
    }
}
