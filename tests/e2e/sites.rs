//! Probe sites, judged by binutils and by the counts that they give.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use gputrace::probes::choose_offsets;
use gputrace::symbols::Elf;
use gputrace_testkit::{Arch, Cuda, Driver, Linkage, real_driver, tool, toolkit, workloads};

use crate::harness::{self, Trace, assert_same_entries, entries};

/// More of a function's start than a probe ever passes over.
const PROLOGUE_BYTES: u64 = 96;
/// Registers that hold neither an argument nor a place in the stack.
const SCRATCH_REGISTERS: [&str; 8] = ["rax", "eax", "ax", "al", "r10", "r10d", "r11", "r11d"];

/// One line of objdump, for x86-64 in Intel's syntax.
#[derive(Debug)]
struct Instruction {
    mnemonic: String,
    /// The first, which is the one written.
    operand: String,
    others: Vec<String>,
    /// Where it branches to, if it does so directly.
    target: Option<u64>,
}

impl Instruction {
    fn parse(text: &str) -> Self {
        let text = text.split(['<', '/']).next().unwrap_or_default();
        let mut words = text.split([' ', '\t', ',']).filter(|word| !matches!(*word, "" | "bnd")).map(String::from);
        let [mnemonic, operand] = [words.next(), words.next()].map(Option::unwrap_or_default);
        let others: Vec<_> = words.collect();
        let target = match (Arch::THIS, mnemonic.split('.').next().unwrap_or_default()) {
            (Arch::Aarch64, "b" | "bl" | "cbz" | "cbnz" | "tbz" | "tbnz") => others.last().or(Some(&operand)),
            (Arch::X86_64, it) if it.starts_with('j') || it.starts_with("loop") || it == "call" => Some(&operand),
            _ => None,
        };
        let target = target.and_then(|target| u64::from_str_radix(target.trim_start_matches("0x"), 16).ok());
        Self { mnemonic, operand, others, target }
    }

    /// Whether a probe on it is cheap, but must not move onto it.
    fn leaves(&self) -> bool {
        matches!(self.mnemonic.as_str(), "call" | "bl" | "blr" | "br" | "ret")
    }

    fn is_emulated(&self) -> bool {
        match self.mnemonic.as_str() {
            it if Arch::THIS == Arch::Aarch64 => self.target.is_some() || self.leaves() || it.starts_with("adr"),
            "push" => self.operand.starts_with('r'),
            "nop" => self.operand.is_empty(),
            _ => self.target.is_some(),
        }
    }

    fn is_harmless(&self) -> bool {
        if Arch::THIS == Arch::Aarch64 {
            let number = self.operand.strip_prefix(['x', 'w']).and_then(|number| number.parse::<u8>().ok());
            let is_scratch = number.is_some_and(|number| (8..29).contains(&number));
            return match self.mnemonic.as_str() {
                _ if self.others.iter().any(|other| other.contains("x30") || other.ends_with('!')) => false,
                "bti" | "nop" | "cmp" | "cmn" | "tst" | "ccmp" => true,
                "mov" | "movk" | "add" | "sub" | "subs" | "and" | "orr" | "lsl" | "lsr" | "ldr" | "ldrb" => is_scratch,
                _ => false,
            };
        }
        match self.mnemonic.as_str() {
            "cmp" | "test" | "endbr64" | "nop" => true,
            "mov" | "movzx" | "movsxd" | "movabs" | "lea" | "xor" | "and" | "or" | "add" | "sub" => {
                SCRATCH_REGISTERS.contains(&self.operand.as_str())
            }
            "pxor" | "movq" | "movd" | "movdqa" | "movdqu" | "movaps" | "movups" => self.operand.starts_with("xmm"),
            _ => false,
        }
    }
}

/// What objdump sees in and around the starts of functions.
#[derive(Default)]
struct Disassembly {
    prologues: BTreeMap<u64, Instruction>,
    /// The addresses in those prologues to which a branch anywhere in the file goes.
    landings: BTreeSet<u64>,
}

impl Disassembly {
    fn of(file: &Path, starts: &BTreeSet<u64>) -> Result<Self> {
        let in_prologue = |at: u64| starts.range(..=at).next_back().is_some_and(|start| at - start < PROLOGUE_BYTES);
        let mut objdump = Command::new("objdump");
        let syntax = (Arch::THIS == Arch::X86_64).then_some("-Mintel");
        objdump.args(["--disassemble", "--no-show-raw-insn"]).args(syntax).arg(file).stdout(Stdio::piped());
        let mut objdump = objdump.spawn().context("cannot run objdump: install binutils")?;
        let mut found = Self::default();
        for line in BufReader::new(objdump.stdout.take().context("objdump has no output")?).lines() {
            let line = line?;
            let Some((address, text)) = line.split_once(":\t") else { continue };
            let address = u64::from_str_radix(address.trim_start(), 16)?;
            let instruction = Instruction::parse(text);
            found.landings.extend(instruction.target.filter(|target| in_prologue(*target)));
            if in_prologue(address) {
                found.prologues.insert(address, instruction);
            }
        }
        ensure!(objdump.wait()?.success(), "objdump failed on {}", file.display());
        Ok(found)
    }

    /// The offset of the first instruction that the kernel emulates, if a probe there sees what one at the start would.
    fn site(&self, function: &Range<u64>) -> Option<u64> {
        let mut code = self.prologues.range(function.clone());
        let (&site, instruction) = code.find(|(_, found)| found.is_emulated() || !found.is_harmless())?;
        // A probe does not move onto a call.
        let is_call = instruction.leaves() && site != function.start;
        let entered = self.landings.range(function.start..=site).any(|landing| *landing != function.start);
        (instruction.is_emulated() && !is_call && !entered).then_some(site - function.start)
    }
}

/// Checks the site of every function that `nm` lists with `flags` and whose name starts with `prefix`.
fn check_sites(file: &Path, flags: &[&str], prefix: &str) -> Result<()> {
    let listing = tool::run(Command::new("nm").args(["--defined-only", "--print-size"]).args(flags).arg(file))?;
    let mut named = BTreeMap::new();
    for line in listing.lines() {
        if let [start, size, "T" | "t" | "W", name] = line.split(' ').collect::<Vec<_>>()[..]
            && name.trim_start_matches('_').starts_with(prefix)
        {
            let start = u64::from_str_radix(start, 16)?;
            named.insert(start, (name, start..start + u64::from_str_radix(size, 16)?));
        }
    }
    assert!(named.len() > 300, "{} has only {} functions", file.display(), named.len());

    let code = Disassembly::of(file, &named.keys().copied().collect())?;
    let functions: Vec<_> = named.values().map(|(_, range)| (range.clone(), u16::MAX)).collect();
    let chosen = choose_offsets(&Elf::open(File::open(file)?, &file.to_string_lossy())?, &functions);
    assert_eq!(chosen.len(), named.len());
    for ((name, range), chosen) in named.values().zip(chosen) {
        let start: Vec<_> = code.prologues.range(range.clone()).take(8).collect();
        assert_eq!(chosen.ok(), code.site(range), "{name} in {}, {chosen:?}: {start:x?}", file.display());
    }
    Ok(())
}

#[test]
fn every_export_of_driver_535() -> Result<()> {
    check_sites(&real_driver(Driver::V535)?, &["--dynamic"], "")
}

#[test]
fn every_export_of_driver_595() -> Result<()> {
    check_sites(&real_driver(Driver::V595)?, &["--dynamic"], "")
}

#[test]
fn every_export_of_the_runtimes() -> Result<()> {
    for cuda in Cuda::ALL {
        check_sites(&toolkit(cuda)?.cudart, &["--dynamic"], "")?;
    }
    for cuda in [Cuda::V12, Cuda::V13] {
        check_sites(&workloads::failing_runtime_calls(Linkage::RealStatic(cuda))?.path, &[], "cuda")?;
    }
    Ok(())
}

#[track_caller]
fn assert_awkward_calls(Trace { report, totals, .. }: &Trace) {
    report.assert_complete();
    // Either name may stand for the function that has two.
    let tally = entries(&report.tally()).clone().into_iter();
    assert_same_entries(&tally.map(|(name, row)| (name.replace("Thread", "Device"), row)).collect(), totals);
    assert_eq!(report.counts().len(), entries(totals).len());
    assert_eq!(report.copies().into_keys().collect::<Vec<_>>(), ["DtoH", "HtoD"]);
}

#[test]
fn awkward_prologues_give_exact_counts_and_arguments() -> Result<()> {
    assert_awkward_calls(&harness::attach(&workloads::awkward_sites()?, &[])?);
    Ok(())
}

#[test]
fn perf_links_give_the_same() -> Result<()> {
    let trace = harness::attach(&workloads::awkward_sites()?, &["--links", "perf"])?;
    assert_eq!(trace.report["run"]["links"], "perf");
    assert_awkward_calls(&trace);
    Ok(())
}

#[test]
fn doctor_lists_each_function_with_its_site() -> Result<()> {
    let workload = workloads::awkward_sites()?.spawn()?;
    let page =
        harness::output(harness::gputrace().args(["doctor", "--pid", &workload.pid().to_string()]))?.success()?;
    // On arm64 the first of these signs its return address, which must have been replaced by then.
    let [free, set_device] = match Arch::THIS {
        Arch::X86_64 => [("+4 ", "emulated"), ("+2 ", "emulated")],
        Arch::Aarch64 => [("+0 ", "stepped: the stack or an argument changes"), ("+4 ", "emulated")],
    };
    for (function, offset, how) in [
        ("cudaDeviceSynchronize", "+4 ", "emulated"),
        ("cudaThreadSynchronize", "+4 ", "emulated"),
        ("cudaFree", free.0, free.1),
        ("cudaSetDevice", set_device.0, set_device.1),
        ("cudaEventSynchronize", "+0 ", "stepped: other code jumps into"),
        ("cudaMemcpy", "+0 ", "stepped: other code jumps into"),
        ("cudaMemset", "+0 ", "stepped: the stack or an argument changes"),
        ("cudaMemcpy2D", "+0 ", "stepped: the stack or an argument changes"),
    ] {
        let line = page.stdout.lines().find(|line| line.split_whitespace().next() == Some(function));
        assert!(line.is_some_and(|line| line.contains(offset) && line.contains(how)), "{function}:\n{}", page.stdout);
    }
    Ok(())
}
