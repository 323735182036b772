//! A fuzz test for each parser. It gives the valid samples, and runs everything that gputrace does with such input.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::fd::AsFd,
    process::Command,
    sync::Arc,
};

use clap::ValueEnum;
use gputrace_ebpf::{python::Part, record};
use rustix::fs::{MemfdFlags, memfd_create};

use super::{fuzz, mutate};
use crate::{
    capture::{self, block::Block},
    dump::{census_samples, nccl_samples},
    export,
    probes::{self, ProbePlan},
    report::{self, Report, Suppressions, fixture},
    symbols::{
        self, Elf, Names,
        device_code::{DeviceCode, fatbin},
        jit::{Generated, JitObject},
        python::{Build, Code, LAYOUTS, layouts},
    },
    target::{Process, path_of},
};

fn in_memory(bytes: &[u8]) -> File {
    let mut file = File::from(memfd_create("fuzz", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file
}

fn library(flags: &[&str]) -> Vec<u8> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("library.c"), include_str!("library.c")).unwrap();
    let code_size = LAYOUTS.iter().find(|layout| layout.minor == 13).unwrap().code_size;
    let mut cc = Command::new("cc");
    // Small pages leave little padding for mutations to be wasted on.
    cc.args(["-O2", "-shared", "-fPIC", "-nostdlib", "-fno-builtin", "-Wl,-z,max-page-size=16,-z,common-page-size=16"]);
    cc.args(["-Wl,-soname,libsample.so,-rpath,$ORIGIN", &format!("-DCODE_SIZE={code_size}"), "library.c"]);
    assert!(cc.args(flags).current_dir(&dir).status().unwrap().success());
    fs::read(dir.path().join("a.out")).unwrap()
}

/// Covers headers, symbols, code, unwind tables, debug information, and CPython's type objects.
#[test]
fn elf() {
    let samples =
        [&["-g"][..], &["-g", "-gz"], &["-g", "-gsplit-dwarf"], &["-s"], &["-Wl,--no-eh-frame-hdr"]].map(library);
    fuzz("elf", 300, &samples, mutate::bytes, |bytes| {
        let Ok(elf) = Elf::open(in_memory(bytes), "/sample").map(Arc::new) else { return false };
        let plan = ProbePlan::of(&elf, &probes::Options { host: true, host_copies: Some(0), ..Default::default() });
        let process = Process::myself().unwrap();
        let (python, mut names) = (Build::find(&elf, true), Names::load(&elf, &process));
        let _ = (
            elf.built_in_path(),
            elf.imports().count(),
            DeviceCode::default().registrations(&elf).name_of_stub(&elf, 0),
        );
        for address in elf.symbols().take(64).map(|symbol| symbol.address().wrapping_add(4)) {
            let _ = (symbols::rule_at(&elf, address), names.frames(address, &process), elf.string_at(address));
        }
        plan.is_allocator() && !plan.sites.is_empty() && python.is_some_and(|build| build.is_ok())
    });
}

/// The sample is an object as a JIT compiler registers it: not yet relocated, and with an address for its code.
#[test]
fn jit_object() {
    const CODE: u64 = 0x7f00_0000_0000;
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("sample.o");
    fs::write(&path, library(&["-g", "-c", "-o", "a.out"])).unwrap();
    let moved = format!("--change-section-address=.text={CODE}");
    assert!(Command::new("objcopy").arg(moved).arg(&path).status().unwrap().success());
    fuzz("jit_object", 300, &[fs::read(path).unwrap()], mutate::bytes, |bytes| {
        let Some(object) = JitObject::link(bytes.into()).map(Arc::new) else { return false };
        let (has_rule, code) = (object.rule(CODE).is_some(), Generated::Object(object));
        let frames: Vec<_> = (CODE..CODE + 128).step_by(16).flat_map(|at| code.location(at).frames).collect();
        has_rule && frames.iter().any(|frame| frame.function.as_deref() == Some("cudaMalloc") && frame.line.is_some())
    });
}

/// The sample is a code object, followed by one object that serves as its name, its file and its line table.
#[test]
fn python_code() {
    const CODE_BYTES: usize = size_of::<gputrace_ebpf::python::Code>();
    // In the object: a length of 24, and the flags of a compact ASCII string.
    let object = [&[0; 16][..], &24u64.to_le_bytes(), &[0; 8], &[0x64; 96]].concat();
    fuzz("python_code", 2000, &[[&[0; CODE_BYTES][..], &object].concat()], mutate::bytes, |bytes| {
        let (code, object) = (record::read(bytes), bytes.get(CODE_BYTES..).unwrap_or_default());
        let frames = layouts().flat_map(|layout| {
            let read = Code::read(&layout, &code, |_: Part, _| object);
            [0, 6, u32::from(layout.code_size) + 6, u32::MAX].map(|position| read.frame_at(position))
        });
        frames.flatten().filter(|frame| frame.file.is_some()).count() > 0
    });
}

/// The samples are cubins, alone and in fat binaries with each kind of compression.
#[test]
fn cubin() {
    fuzz("cubin", 2000, &fatbin::tests::images(), mutate::bytes, |bytes| {
        let _ = (fatbin::image_bytes(bytes), fatbin::kernels_of_section(bytes));
        fatbin::kernels(bytes).is_ok_and(|kernels| !kernels.is_empty())
    });
}

#[test]
fn symbol() {
    let samples = [
        "_Z6VecAddPKiS0_Pii",
        "_ZN2at6native6kernelILi4EZZNS0_15_GLOBAL__N__0375clampERNS_4IterEENKUlvE_clEvEUnvhdl0_0_0_3_PFvS4_EEEviT0_",
        "_ZN4core3fmt5write17h0123456789abcdefE",
        "_RNvNtCsjhhVK9eMhUO_8programs5stack6record",
    ];
    fuzz("symbol", 2000, &samples.map(Vec::from), mutate::bytes, |bytes| symbols::demangle(bytes).as_bytes() != bytes);
}

#[test]
fn suppressions() {
    let sample = "# a comment\n{\n  name\n  Memcheck:Leak\n  match-leak-kinds: definite,possible\n  fun:cuda*\n  ...\n  \
                  obj:*/lib?.so\n  src:train.c:12\n}\n";
    fuzz("suppressions", 300, &[sample.into()], mutate::bytes, |bytes| {
        let file = in_memory(bytes);
        let loaded = Suppressions::load(&[path_of(file.as_fd())], true);
        loaded.map(|suppressions| Report::suppressing(&fixture::scanned(), &suppressions)).is_ok()
    });
}

/// Damages the contents of a block but keeps its checksum right, and then writes every report and export.
#[test]
fn capture() {
    let recordings = [fixture::training(3), fixture::scanned()];
    let samples = recordings.map(|recording| rmp_serde::to_vec_named(&recording.to_delta()).unwrap());
    fuzz("capture", 150, &samples, mutate::message_pack, |content| {
        let block = Block { content: content.into(), continued: false }.to_bytes(0).unwrap();
        let file = in_memory(&[&capture::MAGIC[..], &capture::VERSION.to_le_bytes(), &block].concat());
        let Ok(recording) = capture::read(&path_of(file.as_fd())) else { return false };
        let report = Report::new(&recording);
        report::write_summary(&report, &mut io::sink()).unwrap();
        for format in report::Format::value_variants() {
            report::write(&report, *format, &mut io::sink()).unwrap();
        }
        for format in export::Format::value_variants() {
            // A capture may lack what a format shows.
            let _ = export::write(&recording, *format, &export::Options::default(), &mut io::sink());
        }
        true
    });
}

/// The sample is the memory of a real interpreter, with threads and objects of many kinds.
#[test]
fn python_heap() {
    let image = census_samples::PythonImage::take();
    fuzz("python_heap", 60, std::slice::from_ref(&image.bytes), mutate::words, |bytes| image.read(bytes));
}

/// The sample has a tensor with its storage and its autograd node, and the caching allocator.
#[test]
fn tensors() {
    fuzz("tensors", 1000, &[census_samples::tensors()], mutate::words, census_samples::read_tensors);
}

/// The sample has the DWARF of a communicator, and a list with one of them.
#[test]
fn nccl() {
    fuzz("nccl", 2000, &[nccl_samples::communicator()], mutate::bytes, nccl_samples::read_communicator);
}
