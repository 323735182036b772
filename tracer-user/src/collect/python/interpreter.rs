//! Finds the CPython interpreter among a process's modules, and tells the BPF programs where it is.

use std::{collections::hash_map::Entry, path::Path};

use anyhow::Result;
use gputrace_ebpf::{control::Cookie, python};

use super::Python;
use crate::{
    collect::{Notes, Sink},
    probes::{Program, Tracer},
    symbols::{
        AddressSpace, Module,
        python::{Build, threads::Runtime},
    },
    target::{Process, ProcessId},
};

#[derive(Clone)]
pub struct Interpreter {
    pub module: Module,
    pub build: Build,
}

impl Interpreter {
    pub fn runtime(&self) -> Runtime {
        let [address, code_type] =
            [self.build.runtime, self.build.code_type].map(|it| it.wrapping_add(self.module.bias));
        Runtime { layout: self.build.layout, address, code_type }
    }

    pub fn evaluates_at(&self, pc: u64) -> bool {
        self.build.evaluates_at(pc.wrapping_sub(self.module.bias))
    }
}

impl Python {
    /// Has the BPF programs read Python frames, if an interpreter is among the modules.
    pub fn follow(
        &mut self,
        id: ProcessId,
        process: &Process,
        space: &AddressSpace,
        tracer: &mut Tracer,
        sink: &mut impl Sink,
    ) {
        let is_mapped = |wanted: &Module| {
            space.modules().any(|module| (module.elf.id, module.bias) == (wanted.elf.id, wanted.bias))
        };
        if let Some(unloaded) = self.interpreter.take_if(|interpreter| !is_mapped(&interpreter.module)) {
            self.seen.remove(&unloaded.module.elf.id);
            tracer.maps.forget_interpreter(id);
        }
        if self.interpreter.is_some() {
            return;
        }
        let (pid, program) = (process.pid(), process.executable());
        // The program comes first: one that has Python linked in may also load it as a library, and leave that idle.
        let is_program = |module: &Module| program.as_deref() == Some(Path::new(&*module.elf.path));
        let mut modules: Vec<_> = space.modules().filter(|module| !self.seen.contains(&module.elf.id)).collect();
        modules.sort_by_key(|module| !is_program(module));
        for module in modules {
            self.seen.insert(module.elf.id);
            let (path, build) = (&module.elf.path, Build::find(&module.elf, is_program(module)));
            module.elf.release_pages();
            let problem = match build {
                None => continue,
                Some(Err(unsupported)) => {
                    format!("{path} is {unsupported}, and gputrace reads ordinary builds of CPython 3.9 to 3.15")
                }
                Some(Ok(build)) => {
                    let interpreter = Interpreter { module: module.clone(), build };
                    let started = self.start(id, process, &interpreter, tracer);
                    self.interpreter = Some(interpreter);
                    match started {
                        Err(error) if !process.has_exited() => format!("{path} cannot be probed: {error:#}"),
                        _ => return,
                    }
                }
            };
            sink.note(format!("The stacks of PID {pid} have no Python frames: {problem}."));
            if self.interpreter.is_some() {
                return;
            }
        }
    }

    /// Probes the destructor of code objects, and then turns the reading of frames on. In this order, no code object
    /// that was sent is freed unseen.
    fn start(&mut self, id: ProcessId, process: &Process, found: &Interpreter, tracer: &mut Tracer) -> Result<()> {
        let Interpreter { module, build } = found;
        if let Entry::Vacant(entry) = self.links.entry(module.elf.id) {
            let point = (build.code_destructor, Cookie::call(id.0, 0, 0));
            entry.insert(tracer.programs.attach(Program::CodeFreed, &module.elf, process.pid(), &[point])?);
        }
        let code = module.in_memory(&module.elf.code_range().unwrap_or_default());
        let runtime = build.runtime.wrapping_add(module.bias);
        tracer
            .maps
            .set_interpreter(id, python::Interpreter { runtime, code: [code.start, code.end], layout: build.layout })
    }
}
