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
use gputrace_testkit::{Cuda, Driver, Linkage, real_driver, tool, toolkit, workloads};

use crate::harness::{self, Trace, assert_same_entries, entries};

/// More of a function's start than a probe ever passes over.
const PROLOGUE_BYTES: u64 = 96;
/// Registers that hold neither an argument nor a place in the stack.
const SCRATCH_REGISTERS: [&str; 8] = ["rax", "eax", "ax", "al", "r10", "r10d", "r11", "r11d"];

/// One line of `objdump -M intel`.
#[derive(Debug)]
struct Instruction {
    mnemonic: String,
    /// The first, which is the one written.
    operand: String,
}

impl Instruction {
    fn is_emulated(&self) -> bool {
        match self.mnemonic.as_str() {
            "push" => self.operand.starts_with('r'),
            "nop" => self.operand.is_empty(),
            mnemonic => branch_target(mnemonic, &self.operand).is_some(),
        }
    }

    fn is_harmless(&self) -> bool {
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

fn branch_target(mnemonic: &str, operand: &str) -> Option<u64> {
    let branches = mnemonic.starts_with('j') || mnemonic.starts_with("loop") || mnemonic == "call";
    branches.then(|| u64::from_str_radix(operand.trim_start_matches("0x"), 16).ok())?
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
        objdump.args(["--disassemble", "--no-show-raw-insn", "-M", "intel"]).arg(file).stdout(Stdio::piped());
        let mut objdump = objdump.spawn().context("cannot run objdump: install binutils")?;
        let mut found = Self::default();
        for line in BufReader::new(objdump.stdout.take().context("objdump has no output")?).lines() {
            let line = line?;
            let Some((address, text)) = line.split_once(":\t") else { continue };
            let address = u64::from_str_radix(address.trim_start(), 16)?;
            let mut words = text.split([' ', ',']).filter(|word| !matches!(*word, "" | "bnd"));
            let [mnemonic, operand] = [words.next(), words.next()].map(Option::unwrap_or_default);
            found.landings.extend(branch_target(mnemonic, operand).filter(|target| in_prologue(*target)));
            if in_prologue(address) {
                found.prologues.insert(address, Instruction { mnemonic: mnemonic.into(), operand: operand.into() });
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
        let is_call = instruction.mnemonic == "call" && site != function.start;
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
    for (function, offset, how) in [
        ("cudaDeviceSynchronize", "+4 ", "emulated"),
        ("cudaThreadSynchronize", "+4 ", "emulated"),
        ("cudaFree", "+4 ", "emulated"),
        ("cudaSetDevice", "+2 ", "emulated"),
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
