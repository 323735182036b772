//! Looks up function names, inlined frames and source lines in one file and its debug data.

use std::{
    mem::{self, Discriminant},
    sync::Arc,
};

use super::{
    Elf, Frame,
    debug::{self, DebugInfo, Problem, files},
};
use crate::target::Process;

/// The C library's functions at the bottom of every stack. Their lines help nobody, and where its debug package is
/// installed, reading those takes 30 MB.
const START_UP: [&[u8]; 7] =
    [b"__libc_start_main", b"__libc_start_call_main", b"start_thread", b"clone", b"clone3", b"__clone", b"__clone3"];

struct Function {
    address: u64,
    size: u32,
    /// Where its name is in the file.
    name: std::ops::Range<u64>,
}

/// The functions among a file's symbols.
struct Functions {
    elf: Arc<Elf>,
    /// They are sorted by address.
    sorted: Vec<Function>,
}

impl Functions {
    fn of(elf: Arc<Elf>) -> Self {
        let mut symbols: Vec<_> = elf.symbols().filter(|symbol| symbol.is_function()).collect();
        // Of several names for one address, the public one is the one that people know.
        symbols.sort_by_key(|symbol| (symbol.address(), symbol.is_local(), symbol.name_starts_with(b"__")));
        symbols.dedup_by_key(|symbol| symbol.address());
        let function = |symbol: &super::Symbol| {
            let (name, size) = (symbol.name(), symbol.size().try_into().unwrap_or(u32::MAX));
            let start = name.as_ptr().addr().wrapping_sub(elf.data().as_ptr().addr()) as u64;
            Function { address: symbol.address(), size, name: start..start.wrapping_add(name.len() as u64) }
        };
        let sorted = symbols.iter().map(function).collect();
        Self { elf, sorted }
    }

    /// In a stripped file the nearest name before an address is usually another function's, so its size must cover the
    /// address.
    fn at(&self, address: u64) -> Option<(u64, &[u8])> {
        let function = self.sorted[..self.sorted.partition_point(|function| function.address <= address)].last()?;
        let name = self.elf.data().get(function.name.start as usize..function.name.end as usize)?;
        (address - function.address < u64::from(function.size.max(1))).then_some((function.address, name))
    }
}

pub struct Names {
    /// The functions of the separate debug file if there is one, and otherwise of the file itself.
    functions: Functions,
    /// The functions that its MiniDebugInfo names.
    unexported: Option<Functions>,
    /// The file, and the one that may have its DWARF, until that is read.
    unread: Option<[Arc<Elf>; 2]>,
    debug: Option<DebugInfo>,
    problems: Vec<Problem>,
    /// The kinds of problem that have been reported already.
    told: Vec<Discriminant<Problem>>,
}

impl Names {
    pub fn load(elf: &Arc<Elf>, process: &Process) -> Self {
        let mut problems = Vec::new();
        let separate = if files::has_dwarf(elf) { Ok(None) } else { files::separate(elf, process) };
        let separate = separate.map_err(|missing| problems.push(Problem::Separate(missing))).ok().flatten();
        let unread = Some([elf.clone(), separate.as_ref().unwrap_or(elf).clone()]);
        let separate = separate.filter(|separate| separate.symbols().next().is_some());
        let mini = if separate.is_some() { None } else { files::mini_debug_info(elf) };
        let mini = mini.and_then(|mini| mini.map_err(|_| problems.push(Problem::Unreadable)).ok());
        Self {
            functions: Functions::of(separate.unwrap_or_else(|| elf.clone())),
            unexported: mini.map(Arc::new).map(Functions::of),
            unread,
            debug: None,
            problems,
            told: Vec::new(),
        }
    }

    pub fn elf(&self) -> &Elf {
        &self.functions.elf
    }

    /// The start and mangled name of the function that holds an address.
    pub fn function(&self, address: u64) -> Option<(u64, &[u8])> {
        self.functions.at(address).or_else(|| self.unexported.as_ref()?.at(address))
    }

    /// The frames at an address, innermost first. Further files of debug data are looked for in the root of `process`.
    pub fn frames(&mut self, address: u64, process: &Process) -> Vec<Frame> {
        let name = self.function(address).and_then(|(_, symbol)| symbol.split(|byte| *byte == b'@').next());
        let has_lines = !name.is_some_and(|name| START_UP.contains(&name));
        if let Some([elf, debug]) = self.unread.take_if(|_| has_lines) {
            self.debug = DebugInfo::load(&elf, &debug, process, &mut self.problems);
        }
        let debug = self.debug.as_mut().filter(|_| has_lines);
        let frames = debug.map(|debug| debug.frames(address, process, &mut self.problems));
        let mut frames = frames.unwrap_or_default();
        if let Some((_, symbol)) = self.function(address) {
            debug::add_symbol(&mut frames, symbol);
        }
        frames
    }

    /// Takes the problems of a kind that has not been taken before.
    pub fn new_problems(&mut self) -> impl Iterator<Item = Problem> {
        self.problems.drain(..).filter(|problem| {
            let is_new = !self.told.contains(&mem::discriminant(problem));
            self.told.extend(is_new.then(|| mem::discriminant(problem)));
            is_new
        })
    }
}
