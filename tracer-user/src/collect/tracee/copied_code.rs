//! Leaves a file without probes if its code may yet be copied, as to huge pages. A copied breakpoint would kill the
//! process; `probes/copied.rs` has the details.

use std::{path::Path, sync::Arc};

use rustc_hash::FxHashSet;

use super::Tracee;
use crate::{
    collect::{Notes, Sink, detacher::detach_now, needed},
    probes::Tracer,
    symbols::{Elf, ElfCache, FileId},
    target::search,
};

/// Text that is smaller than a huge page cannot be moved to one.
const HUGE_PAGE_BYTES: u64 = 2 << 20;
/// The most entries of `LD_PRELOAD` that are looked at.
const MAX_PRELOADS: usize = 16;

#[derive(Default)]
pub(super) struct CopiedCode {
    /// The files that have been left without probes.
    unprobed: FxHashSet<FileId>,
    /// The name of a library that moves text as the program starts, if gputrace has been there since about then.
    copier: Option<String>,
    /// The files that are mapped when the program starts, if all of them are known.
    at_start: Option<FxHashSet<FileId>>,
}

impl CopiedCode {
    pub fn has(&self, elf: &Elf) -> bool {
        self.unprobed.contains(&elf.id)
    }

    /// Returns the name of the library that may move this file's text.
    fn copier_of(&self, elf: &Elf, is_program: bool) -> Option<&str> {
        let is_there_at_start = self.at_start.as_ref().is_none_or(|files| files.contains(&elf.id));
        self.copier.as_deref().filter(|_| is_program || (is_there_at_start && fills_a_huge_page(elf)))
    }

    /// Whether a library must not be probed before it is mapped. Probes outlast an `exec`, and so does `LD_PRELOAD`.
    pub fn forbids_probing_ahead(&self, elf: &Elf) -> bool {
        self.copier.is_some() && fills_a_huge_page(elf)
    }
}

impl Tracee {
    /// Looks for a library that moves text in a program that is just starting. Such a library acts before `main`, or
    /// first thing in it.
    ///
    /// The tracer remembers its search of each file's code. The list of libraries is made anew each time, because it
    /// depends on the environment and on files that can change, and a stale answer could kill the process.
    pub(super) fn look_for_copier(&mut self, tracer: &mut Tracer) {
        let process = &self.process;
        let program = process.executable().and_then(|path| needed::open(process, &path, &mut tracer.files));
        let Some(program) = program.filter(|_| !tracer.probes_copied_code) else { return };
        let mut at_start = vec![program];
        at_start.extend(self.preloads(&mut tracer.files));
        let first_linked = at_start.len();
        let is_whole = needed::add_libraries(&mut at_start, process, tracer, |_, _| false);
        // Such a library is small. A large one with those calls is more likely a compiler.
        let libraries = at_start.iter().enumerate().skip(1).filter(|(_, elf)| !fills_a_huge_page(elf));
        let mut suspects = libraries.filter(|(index, elf)| *index < first_linked || can_find_text(elf));
        let copier = suspects.find(|(_, elf)| tracer.moves_itself(elf, true)).map(|(_, elf)| elf.file_name().into());
        let uses_hugetlbfs = || self.settings("HUGETLB_ELFMAP").iter().any(|value| value != "no");
        self.copied_code.copier = copier.or_else(|| uses_hugetlbfs().then(|| "libhugetlbfs".into()));
        self.copied_code.at_start = is_whole.then(|| at_start.iter().map(|elf| elf.id).collect());
    }

    /// Removes the probes that an earlier program of the process left in files that this one may move. The program is
    /// running already, so this can come too late.
    pub(super) fn withdraw_from_copier(&mut self) {
        let is_at_risk = |elf: &Elf| self.copied_code.copier_of(elf, self.is_program(elf)).is_some();
        if self.copied_code.copier.is_some() && self.coverage.probed_files().any(is_at_risk) {
            detach_now(self.take_links());
        }
    }

    /// Returns the value of a variable, and those that the command line gives it for the next program, as with `env`.
    fn settings(&self, name: &str) -> Vec<String> {
        let command = self.process.command().unwrap_or_default();
        let assigned = command.split_whitespace().filter_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        let own = self.process.variable(name).map(|value| value.to_string_lossy().into_owned());
        own.into_iter().chain(assigned.map(String::from)).collect()
    }

    fn preloads(&self, files: &mut ElfCache) -> Vec<Arc<Elf>> {
        let lists = self.settings("LD_PRELOAD");
        let names = lists.iter().flat_map(|list| list.split([':', ' '])).filter(|name| !name.is_empty());
        let open = |name: &str| {
            let paths =
                if name.contains('/') { vec![name.into()] } else { search::candidates(&self.process, &[], name) };
            paths.iter().find_map(|path| needed::open(&self.process, path, files))
        };
        names.take(MAX_PRELOADS).filter_map(open).collect()
    }

    /// Whether a file must go without probes. If so, a note says it.
    pub(super) fn may_be_copied(&mut self, elf: &Elf, tracer: &mut Tracer, sink: &mut impl Sink) -> bool {
        if tracer.probes_copied_code || self.copied_code.has(elf) {
            return !tracer.probes_copied_code;
        }
        let is_program = self.is_program(elf);
        let by_library = self.copied_code.copier_of(elf, is_program);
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
        if has_sites {
            sink.note_missed(text)
        } else {
            sink.note(text)
        }
        self.copied_code.unprobed.insert(elf.id);
        self.description.has_unprobed_cuda |= !tracer.survey(elf).sites.is_empty();
        true
    }

    /// Whether the interpreter must go without the probe that Python frames need.
    pub(super) fn interpreter_may_be_copied(
        &mut self,
        files: &[Arc<Elf>],
        tracer: &mut Tracer,
        sink: &mut impl Sink,
    ) -> bool {
        let program = self.process.executable();
        let is_program = |elf: &Elf| program.as_deref() == Some(Path::new(&*elf.path));
        // A program that has Python linked in may have any name.
        let is_python = |elf: &&Arc<Elf>| {
            let exports_interpreter =
                || elf.symbols().take_while(|it| it.exported).any(|it| it.name_starts_with(b"_PyRuntime\0"));
            elf.file_name().starts_with("libpython") || (is_program(elf) && exports_interpreter())
        };
        files.iter().filter(is_python).any(|elf| self.may_be_copied(elf, tracer, sink))
    }

    fn is_program(&self, elf: &Elf) -> bool {
        self.process.executable().is_some_and(|program| program == Path::new(&*elf.path))
    }

    /// Whether the file's text has been moved already. That happens once, and what is left in the file can then have
    /// probes.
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

/// Whether a library can learn where the code of other files lies. One that only generates code has no need to.
fn can_find_text(elf: &Elf) -> bool {
    let lists_mappings = |(_, constants): (u64, &[u8])| memchr::memmem::find(constants, b"/proc/self/maps").is_some();
    elf.imports().any(|name| matches!(name, b"dl_iterate_phdr" | b"getauxval"))
        || elf.section(".rodata").is_some_and(lists_mappings)
}
