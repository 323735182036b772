//! Finds the functions of a library that nothing can call, so that they need no probe.
//!
//! NCCL and NVSHMEM each link in all of the CUDA runtime, privately, and never use two fifths of what is traced in it. On
//! perf links each of those functions would take two links, which are slow to close.

use std::collections::BTreeSet;

use crate::{
    arch::{Decode, Native},
    symbols::Elf,
};

/// A library with more code than this is not searched, since its probes would have to wait for that.
const MAX_CODE_BYTES: usize = 16 << 20;

/// Returns those of `functions` that have only local symbols, and whose address is nowhere in the file's code or data.
pub(super) fn among(elf: &Elf, mut functions: BTreeSet<u64>) -> BTreeSet<u64> {
    // A program's code may hold absolute addresses. A library's cannot, without a relocation.
    if elf.soname().is_none() || !(1..=MAX_CODE_BYTES).contains(&elf.code().map(|(_, code)| code.len()).sum()) {
        return BTreeSet::new();
    }
    for symbol in elf.symbols().filter(|symbol| symbol.exported || !symbol.is_local()) {
        functions.remove(&symbol.address());
    }
    for (address, code) in elf.code() {
        Native::remove_referenced(code, address, &mut functions);
    }
    if let Some((&first, &last)) = functions.first().zip(functions.last()) {
        // Code of the large model adds eight bytes of its own to the address of the global offset table.
        for (table, _) in [".got", ".got.plt"].into_iter().filter_map(|name| elf.section(name)) {
            let words = elf.code().flat_map(|(_, code)| code.array_windows());
            let targets = words.map(|word| table.wrapping_add(u64::from_le_bytes(*word)));
            targets.filter(|target| (first..=last).contains(target)).for_each(|target| _ = functions.remove(&target));
        }
        for word in elf.pointer_sections().flat_map(|bytes| bytes.as_chunks().0) {
            functions.remove(&u64::from_le_bytes(*word));
        }
    }
    elf.release_pages();
    functions
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::{fs, process::Command};

    use super::*;

    const SOURCE: &str = "
        .globl exported, alias
        exported: call called; lea taken(%rip), %rax; jz near; jmp far
        near: ret
        movabs $large@GOTOFF, %rax; movabs $_GLOBAL_OFFSET_TABLE_, %r11; call *elsewhere@GOTPCREL(%rip)
        .fill 300, 1, 0x90
        called: ret
        taken: ret
        far: ret
        stored: ret
        aliased: alias: ret
        large: ret
        unused: ret
        .weak elsewhere
        .data
        .balign 8
        .quad stored
    ";

    fn unreachable(flags: &[&str]) -> Vec<String> {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("a.s"), SOURCE).unwrap();
        let built = Command::new("cc").args(["-nostdlib", "a.s"]).args(flags).current_dir(&dir).output();
        assert!(built.unwrap().status.success());
        let elf = Elf::open(fs::File::open(dir.path().join("a.out")).unwrap(), "a.out").unwrap();
        let labels =
            || elf.symbols().filter(|it| SOURCE.contains(&format!(" {}:", String::from_utf8_lossy(it.name()))));
        let found = among(&elf, labels().map(|label| label.address()).collect());
        labels()
            .filter(|it| found.contains(&it.address()))
            .map(|it| String::from_utf8_lossy(it.name()).into())
            .collect()
    }

    #[test]
    fn only_a_local_function_of_a_library_that_nothing_refers_to_is_unreachable() {
        assert_eq!(unreachable(&["-shared", "-Wl,-soname,a"]), ["unused"]);
        assert_eq!(unreachable(&["-shared", "-Wl,-soname,a", "-Wl,-z,pack-relative-relocs"]), ["unused"]);
        assert!(unreachable(&["-no-pie"]).is_empty());
    }
}
