//! Reads a process's environment, even after it has been overwritten.
//!
//! `/proc/PID/environ` shows the memory in which the kernel put the variables. `setproctitle` and similar functions
//! write a title over that, after they have copied the variables to the heap and pointed the C library's `environ` at
//! the copy.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
};

use object::{LittleEndian as LE, Object, ObjectSegment, ObjectSymbol, ReadCache, read::elf::ElfFile64};

use super::{Mapping, Memory, Process, proc_file};

/// The kernel starts no program with more than 6 MiB of arguments and variables. See `bprm_stack_limits` in
/// <https://github.com/gregkh/linux/blob/v6.12.122/fs/exec.c>.
const MAX_BYTES: usize = 8 << 20;
/// The kernel's `MAX_ARG_STRLEN`, which limits one variable.
const MAX_VARIABLE_BYTES: usize = 128 << 10;
const MAX_VARIABLES: u64 = 16_384;
/// The prefixes of the C libraries' file names.
const C_LIBRARIES: [&[u8]; 4] = [b"libc.so", b"libc-2.", b"ld-musl-", b"libc.musl-"];

type Variables = HashMap<OsString, OsString>;

impl Process {
    /// The variables that it was started with. If those are overwritten, the ones that it has now.
    pub(super) fn environment(&self) -> Variables {
        let (original, is_intact) = self.original_environment();
        if is_intact { original } else { self.current_environment().unwrap_or(original) }
    }

    /// Whether its variables are overwritten, with no copy to be found.
    pub(crate) fn has_lost_environment(&self) -> bool {
        !self.original_environment().1 && self.current_environment().is_none() && !self.has_exited()
    }

    fn original_environment(&self) -> (Variables, bool) {
        parse(&proc_file::bytes(&self.proc, "environ", MAX_BYTES as u64).unwrap_or_default())
    }

    fn current_environment(&self) -> Option<Variables> {
        let (mappings, program, memory) = (self.mappings()?, self.executable(), self.memory()?);
        let is_program = |mapping: &&Mapping| Some(&mapping.path) == program.as_ref();
        let is_libc = |mapping: &&Mapping| {
            mapping.path.file_name().is_some_and(|name| C_LIBRARIES.iter().any(|it| name.as_bytes().starts_with(it)))
        };
        // A program that uses `environ` itself has the variable, and the C library's own is left unused.
        let mut files = mappings.iter().find(is_program).into_iter().chain(mappings.iter().find(is_libc));
        let list = memory.word(files.find_map(|mapping| self.environ_in(mapping))?)?;
        let (variables, is_intact) = parse(&read_strings(&memory, list)?);
        is_intact.then_some(variables)
    }

    /// The address of `environ`, if the mapped file defines it.
    fn environ_in(&self, mapping: &Mapping) -> Option<u64> {
        let cache = ReadCache::new(self.open_mapped(mapping).ok()?);
        let file = ElfFile64::<LE, _>::parse(&cache).ok()?;
        // Only a static program keeps it among its own symbols, of which another may have millions.
        let own = file.symbols().take_while(|_| file.dynamic_symbols().nth(1).is_none());
        let is_it = |name: &[u8]| name == b"environ" || name == b"__environ";
        let symbol =
            file.dynamic_symbols().chain(own).find(|it| it.is_definition() && it.name_bytes().is_ok_and(is_it))?;
        let is_code =
            |flags| matches!(flags, object::SegmentFlags::Elf { p_flags } if p_flags & object::elf::PF_X != 0);
        let mut code = file.segments().filter(|it| is_code(it.flags()));
        Some(code.find_map(|it| mapping.bias(it.file_range(), it.address()))?.wrapping_add(symbol.address()))
    }
}

/// The strings of a list that ends in a null pointer, each with its terminator.
fn read_strings(memory: &Memory, list: u64) -> Option<Vec<u8>> {
    let mut strings = Vec::new();
    for index in 0..MAX_VARIABLES {
        let address = memory.word(list.checked_add(8 * index)?)?;
        if address == 0 {
            return Some(strings);
        }
        strings.extend(memory.string(address, 256).or_else(|| memory.string(address, MAX_VARIABLE_BYTES))?);
        strings.push(0);
        if strings.len() > MAX_BYTES {
            break;
        }
    }
    None
}

/// The variables in a block of terminated strings, and whether it holds nothing else. The first of a name counts, as
/// it does for `getenv`.
fn parse(block: &[u8]) -> (Variables, bool) {
    let (mut variables, mut is_intact) = (Variables::new(), true);
    for entry in block.split_inclusive(|byte| *byte == 0) {
        let pair = entry.strip_suffix(b"\0").and_then(|entry| Some(entry.split_at(memchr::memchr(b'=', entry)?)));
        is_intact &= pair.is_some();
        let Some((name, value)) = pair else { continue };
        variables.entry(OsStr::from_bytes(name).into()).or_insert_with(|| OsStr::from_bytes(&value[1..]).into());
    }
    (variables, is_intact)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_c_library_has_the_variables_that_std_sees() {
        assert_eq!(Process::myself().unwrap().current_environment(), Some(std::env::vars_os().collect()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_block_is_intact_until_a_title_and_its_padding_cover_the_start(
            variables in prop::collection::hash_map("[A-Z_]{1,8}", "[ -~]{0,12}", 1..8),
            title in "[a-z: ]{0,2}",
        ) {
            let mut block: Vec<u8> = variables.iter().flat_map(|(name, value)| format!("{name}={value}\0").into_bytes()).collect();
            let expected = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
            prop_assert_eq!(parse(&block), (expected, true));
            block.splice(..=title.len(), title.bytes().chain([0]));
            prop_assert!(!parse(&block).1);
        }
    }
}
