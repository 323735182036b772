//! A process that is being dumped: its files, its memory and its Python interpreter.

use std::{io, path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow};
use rustc_hash::FxHashMap;

use super::memory::LiveMemory;
use crate::{
    collect::python::Interpreter,
    symbols::{
        AddressSpace, ElfCache, FileId,
        python::{Build, Unsupported},
    },
    target::{Process, ProcessId},
};

/// What has been learned of files, which the processes of one job share.
#[derive(Default)]
pub struct Files {
    elves: ElfCache,
    pythons: FxHashMap<FileId, Option<Result<Build, Unsupported>>>,
}

pub struct Target {
    pub id: ProcessId,
    pub process: Arc<Process>,
    pub space: AddressSpace,
    pub memory: LiveMemory,
    pub python: Option<Interpreter>,
    /// Sentences on what is missing or uncertain in this process's part of the dump.
    pub notes: Vec<String>,
}

impl Target {
    pub fn open(id: ProcessId, process: Arc<Process>, files: &mut Files) -> Result<Self> {
        let pid = process.pid();
        let memory = LiveMemory::open(pid).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => anyhow!(
                "no permission to read the memory of PID {pid}. Run gputrace as the job's own user where \
                 /proc/sys/kernel/yama/ptrace_scope is 0 or absent, or with sudo. In a container, add CAP_SYS_PTRACE"
            ),
            _ => anyhow!("cannot read the memory of PID {pid}: {error}"),
        })?;
        let (mappings, mut space) =
            (process.mappings().with_context(|| format!("PID {pid} has exited"))?, AddressSpace::default());
        let failures = space.update(&process, mappings, &mut files.elves).into_iter();
        let notes = failures.map(|(mapping, error)| {
            format!("Stacks end at {}, which cannot be opened: {error}.", mapping.path.display())
        });
        let mut target = Self { id, process, space, memory, python: None, notes: notes.collect() };
        if target.memory.pagemap.is_none() {
            target.notes.push(format!(
                "The sandbox of PID {pid} gives neither registers nor wake-ups, also with --pause. So stacks have only \
                 Python frames, and a thread that keeps coming back to one wait seems not to move."
            ));
        }
        target.find_python(files);
        Ok(target)
    }

    fn find_python(&mut self, files: &mut Files) {
        let (pid, program) = (self.process.pid(), self.process.executable());
        // The program comes first: one that has Python linked in may also load it as a library, and leave that idle.
        let mut modules: Vec<_> =
            self.space.modules().map(|it| (program.as_deref() != Some(Path::new(&*it.elf.path)), it)).collect();
        modules.sort_by_key(|(is_library, _)| *is_library);
        for (is_library, module) in modules {
            match files.pythons.entry(module.elf.id).or_insert_with(|| Build::find(&module.elf, !is_library)) {
                None => {}
                Some(Ok(build)) => return self.python = Some(Interpreter { module: module.clone(), build: build.clone() }),
                Some(Err(unsupported)) => self.notes.push(format!(
                    "The stacks of PID {pid} have no Python frames: {} is {unsupported}, and gputrace reads ordinary builds \
                     of CPython 3.9 to 3.15.",
                    module.elf.path
                )),
            }
        }
    }
}
