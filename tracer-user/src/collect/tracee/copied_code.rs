//! Leaves a file without probes if its text may yet be copied. `probes/copied.rs` says why.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path, sync::Arc};

use rustc_hash::FxHashSet;

use super::Tracee;
use crate::{
    collect::{
        Sink,
        event::{Event, Note},
    },
    probes::{Tracer, copied},
    symbols::{Elf, ElfCache, FileId},
    target::search,
};

/// Text that is smaller than a huge page cannot be moved to one.
const HUGE_PAGE_BYTES: u64 = 2 << 20;
/// Entries of `LD_PRELOAD` that are looked at.
const MAX_PRELOADS: usize = 16;

#[derive(Default)]
pub(super) struct CopiedCode {
    /// The files that have been left without probes.
    unprobed: FxHashSet<FileId>,
    /// The name of a library that moves text as the program starts, if gputrace has been there since before that.
    preloaded_copier: Option<String>,
}

impl CopiedCode {
    pub fn has(&self, elf: &Elf) -> bool {
        self.unprobed.contains(&elf.id)
    }
}

impl Tracee {
    /// For a program that is just starting. A preloaded library does its work before `main`.
    pub(super) fn look_for_preloaded_copier(&mut self, files: &mut ElfCache) {
        let process = &self.process;
        let list = process.variable("LD_PRELOAD").unwrap_or_default();
        let names = list.as_bytes().split(|byte| b": ".contains(byte)).filter(|name| !name.is_empty());
        let mut preloads = names.take(MAX_PRELOADS).map(OsStr::from_bytes).filter_map(|name| {
            let text = name.to_string_lossy();
            let paths = if text.contains('/') { vec![name.into()] } else { search::candidates(process, &[], &text) };
            paths.iter().find_map(|path| files.open(process.open_path(path).ok()?, &text).ok())
        });
        // Such a library is small. A large one with those calls is more likely a compiler.
        let copier =
            preloads.find(|elf| !fills_a_huge_page(elf) && copied::has_mover(elf)).map(|elf| elf.file_name().into());
        let hugetlbfs =
            || process.variable("HUGETLB_ELFMAP").filter(|value| value != "no").map(|_| "libhugetlbfs".into());
        self.copied_code.preloaded_copier = copier.or_else(hugetlbfs);
    }

    /// Whether a file must go without probes. If so, a note says it.
    pub(super) fn may_be_copied(&mut self, elf: &Elf, tracer: &mut Tracer, sink: &mut impl Sink) -> bool {
        if tracer.probes_copied_code || self.copied_code.has(elf) {
            return !tracer.probes_copied_code;
        }
        let is_program = self.process.executable().is_some_and(|program| program == Path::new(&*elf.path));
        let by_library = self.copied_code.preloaded_copier.as_deref().filter(|_| is_program || fills_a_huge_page(elf));
        let Some(copier) = by_library.or_else(|| tracer.moves_itself(elf, is_program).then_some("the file itself"))
        else {
            return false;
        };
        if self.has_moved(elf) {
            return false;
        }
        let has_sites = tracer.survey(elf).has_sites();
        let loss = if has_sites { "Calls to its functions are not seen" } else { "Stacks have no Python frames" };
        let text = format!(
            "PID {} has no probes in {}, since {copier} can move that code, as to huge pages, and a copy of a probe would \
             end the process. {loss}. If the code is never moved, give --probe-copied-code.",
            self.process.pid(),
            elf.path
        );
        sink(Event::Note(Note { text, missed_calls: has_sites }));
        self.copied_code.unprobed.insert(elf.id);
        true
    }

    /// Python frames need a probe in the interpreter.
    pub(super) fn interpreter_may_be_copied(
        &mut self,
        files: &[Arc<Elf>],
        tracer: &mut Tracer,
        sink: &mut impl Sink,
    ) -> bool {
        let program = self.process.executable();
        // A program that has Python linked in may have any name.
        let is_python = |elf: &&Arc<Elf>| {
            let is_program = program.as_deref() == Some(Path::new(&*elf.path));
            let exports_interpreter =
                || elf.symbols().take_while(|it| it.exported).any(|it| it.name_starts_with(b"_PyRuntime\0"));
            elf.file_name().starts_with("libpython") || (is_program && exports_interpreter())
        };
        tracer.options.python && files.iter().filter(is_python).any(|elf| self.may_be_copied(elf, tracer, sink))
    }

    /// Text is moved once. After that, what is left of the file's own can have probes.
    fn has_moved(&self, elf: &Elf) -> bool {
        let module = self.space.modules().find(|module| module.elf.id == elf.id);
        let Some(text) = module.zip(elf.code_range()).map(|(module, text)| module.in_memory(&text)) else {
            return false;
        };
        self.process.unprobeable_code().iter().any(|moved| moved.start < text.end && text.start < moved.end)
    }
}

fn fills_a_huge_page(elf: &Elf) -> bool {
    elf.code_range().is_some_and(|text| text.end.saturating_sub(text.start) >= HUGE_PAGE_BYTES)
}
