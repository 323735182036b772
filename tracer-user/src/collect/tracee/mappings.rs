//! Keeps a process's modules in step with its loads, unloads and execs.

use std::{
    ffi::{CStr, OsStr},
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use gputrace_ebpf::record::{self, Kin, Notice};

use super::{Addresses, Tracee};
use crate::{
    collect::{Notes, Sink, detacher::detach_now, event::Event, now_ns, unseen},
    probes::Tracer,
    symbols::{AddressSpace, Module},
};

impl Tracee {
    /// Forgets what is known of addresses, if a record shows that there has been an unload or an exec since.
    pub fn reach_generation(&mut self, generation: u32) {
        if generation > self.generation {
            (self.generation, self.stale, self.addresses) = (generation, true, Addresses::default());
            // After an unload, another kernel's host stub can come to lie at the same address.
            self.handles.launched.clear();
        }
    }

    pub fn library_listed(&mut self, bytes: &[u8]) {
        self.listed.push(record::read(bytes));
    }

    /// Takes the record that the dynamic loader has finished loading or unloading.
    pub fn loader_done(&mut self, notice: &Notice, tracer: &mut Tracer, sink: &mut impl Sink) {
        self.reach_generation(notice.generation);
        let listed = std::mem::take(&mut self.listed);
        // In a new generation the list names every library that is left.
        if self.stale && notice.header.flags & Notice::WHOLE_LIST != 0 {
            self.space.retain(|module| listed.iter().any(|library| library.bias == module.bias));
            self.stale = false;
        }
        if !self.read_mappings(tracer, sink) {
            for library in listed.iter().filter(|library| !self.space.has_bias(library.bias)).collect::<Vec<_>>() {
                let path = CStr::from_bytes_until_nul(&library.path).unwrap_or_default().to_bytes();
                // The program itself has no name in the list, and the vDSO no file.
                if path.contains(&b'/') {
                    let path = Path::new(OsStr::from_bytes(path));
                    if !self.space.add_by_name(&self.process, path, library.bias, library.dynamic, &mut tracer.files) {
                        self.note_unusable(path, &io::Error::other("it was gone before gputrace could open it"), sink);
                    }
                }
            }
        }
        self.follow(tracer, notice.time_ns, sink);
    }

    pub fn exec(&mut self, kin: &Kin, program: &Path, tracer: &mut Tracer, sink: &mut impl Sink) {
        self.program_over(tracer, sink);
        self.reach_generation(kin.generation);
        (self.space, self.handles, self.stale) = Default::default();
        self.program = Some(program.into());
        self.listed.clear();
        self.python.exec();
        if kin.header.flags & Kin::NEW_LEADER != 0 {
            // The kernel tied the probes to the main thread, which is gone, so they set no breakpoints any more. But a
            // multi link would still fire on those of the new probes, and count each call twice. See `uprobe_prog_run`
            // in <https://github.com/torvalds/linux/blob/v6.12/kernel/trace/bpf_trace.c>.
            let old = self.take_links();
            if old.slow() == 0 { detach_now(old) } else { self.old_links.append(old) }
        }
        sink(Event::Exec(self.id));
        if let Some(command) = self.process.command() {
            (self.description.command, self.description.rank) = (command, self.process.rank());
            self.description.visible_devices = self.process.visible_devices();
        }
        if !self.introduced {
            (self.description.libraries, self.description.allocators) = Default::default();
            self.description.from_start = true;
        }
        self.unread_program = Some(program.into());
        self.look_for_copier(tracer);
        self.withdraw_from_copier();
        self.read_mappings(tracer, sink);
        self.follow(tracer, kin.time_ns, sink);
        let ahead = self.cover_ahead(tracer, sink).inspect_err(|error| self.note_failure(error, sink));
        if let Some(ahead) = ahead.ok().filter(|ahead| !ahead.is_empty()) {
            self.unread_program = Some(program.into());
            self.read_mappings(tracer, sink);
            for elf in &ahead {
                if self.space.modules().any(|module| module.elf.id == elf.id) {
                    self.note_late(elf, Some(now_ns() - kin.time_ns), sink);
                }
            }
            self.follow(tracer, kin.time_ns, sink);
        }
    }

    /// Call it when the process exits or execs. It reports a program that ended before its mappings could be read.
    pub fn program_over(&mut self, tracer: &mut Tracer, sink: &mut impl Sink) {
        if let Some(program) = self.unread_program.take()
            && unseen::could_call(&program, &self.process, tracer)
        {
            let (pid, program) = (self.process.pid(), program.display());
            sink.note_missed(format!("PID {pid} ran {program}, which ended before it could be probed."));
        }
    }

    /// Catches up after records of loads or execs were lost at some time since `since_ns`.
    pub fn resynchronise(&mut self, since_ns: u64, tracer: &mut Tracer, sink: &mut impl Sink) {
        self.reach_generation(tracer.maps.generation(self.id));
        self.read_mappings(tracer, sink);
        self.follow(tracer, since_ns, sink);
    }

    /// Finds the module that holds an address. Code can also be mapped without the loader, so a miss reads the mappings
    /// again.
    pub fn module_at(&mut self, address: u64, tracer: &mut Tracer, sink: &mut impl Sink) -> Option<Module> {
        if self.stale || self.space.find(address).is_none() {
            self.read_mappings(tracer, sink);
        }
        self.space.find(address).cloned()
    }

    /// Updates the modules from `/proc`, unless the process has exited, or has since unloaded something: then `/proc`
    /// no longer shows what the events at hand refer to.
    fn read_mappings(&mut self, tracer: &mut Tracer, sink: &mut impl Sink) -> bool {
        let is_current = || tracer.maps.generation(self.id) == self.generation;
        let Some(mappings) = self.process.mappings().filter(|_| is_current()) else { return false };
        let mut space = if self.stale { AddressSpace::default() } else { self.space.clone() };
        let failures = space.update(&self.process, mappings, &mut tracer.files);
        // Opening the files took time, in which the process may have moved on.
        if !is_current() || (!failures.is_empty() && self.process.mappings().is_none()) {
            return false;
        }
        (self.space, self.stale, self.unread_program) = (space, false, None);
        failures.iter().for_each(|(mapping, error)| self.note_unusable(&mapping.path, error, sink));
        true
    }
}
