//! The verdicts in a capture, and valgrind's on the same program.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result};
use gputrace::model::{Class, Recording, ScanSummary, Site};
use gputrace::probes::api::Space;
use gputrace_testkit::Program;

use crate::harness::{self, Trace};

/// The bytes and blocks of each class, in valgrind's order: definite, indirect, possible, reachable.
pub type Totals = [(u64, u64); 4];

const CLASSES: [(Class, &str); 4] = [
    (Class::Definite, "definitely lost:"),
    (Class::Indirect, "indirectly lost:"),
    (Class::Possible, "possibly lost:"),
    (Class::Reachable, "still reachable:"),
];

pub struct Verdicts(Recording);

impl Verdicts {
    pub fn of(trace: &Trace) -> Result<Self> {
        Ok(Self(gputrace::capture::read(&trace.capture)?))
    }

    #[track_caller]
    pub fn summary(&self) -> &ScanSummary {
        self.0.meta.scans.values().next().expect("there was a scan")
    }

    /// Why nothing was classed.
    #[track_caller]
    pub fn failure(&self) -> &str {
        assert!(self.0.tables.sites.values().all(|site| site.classes.is_empty()));
        self.summary().failure.as_deref().expect("the scan failed")
    }

    /// The sites in `space` that have `function` in their stack.
    pub fn sites(&self, space: Space, function: &str) -> impl Iterator<Item = &Site> {
        let tables = &self.0.tables;
        tables.sites.values().filter(move |site| {
            let locations = site.stack.iter().flat_map(|stack| &tables.stacks[stack].locations);
            let mut frames = locations.flat_map(|location| &tables.locations[location].frames);
            site.ledger.space == space && frames.any(|frame| frame.function.as_deref() == Some(function))
        })
    }

    /// Asserts that each function allocated one outstanding block, of the given class.
    #[track_caller]
    pub fn assert_classes(&self, space: Space, expected: &[(&str, Class)]) {
        let classes = |function| -> Vec<_> {
            let classes = self.sites(space, function).flat_map(|site| &site.classes);
            classes.flat_map(|(class, amount)| std::iter::repeat_n(*class, amount.blocks as usize)).collect()
        };
        let found: BTreeMap<_, _> = expected.iter().map(|(function, _)| (*function, classes(function))).collect();
        let expected: BTreeMap<_, _> = expected.iter().map(|(function, class)| (*function, vec![*class])).collect();
        assert_eq!(found, expected, "{:?} {:?}", self.summary(), self.0.meta.notes);
    }

    pub fn heap(&self) -> Totals {
        CLASSES.map(|(class, _)| {
            let sites = self.0.tables.sites.values().filter(|site| site.ledger.space == Space::Heap);
            let amounts = sites.filter_map(|site| site.classes.get(&class));
            amounts.fold((0, 0), |(bytes, blocks), amount| (bytes + amount.bytes, blocks + amount.blocks))
        })
    }
}

pub fn valgrind(program: &Program) -> Result<Totals> {
    let mut command = Command::new("valgrind");
    command.args(["--leak-check=full", "--run-libc-freeres=no", "--run-cxx-freeres=no"]);
    // At its usual low addresses, the cycle counts in the loader's data now and then point into a block.
    command.arg("--aspace-minaddr=0x200000000");
    let log = harness::output(command.arg(&program.path).args(&program.args).envs(&program.env))?.success()?.stderr;
    let mut totals = Totals::default();
    for (total, (_, label)) in totals.iter_mut().zip(CLASSES) {
        // "definitely lost: 1,024 bytes in 2 blocks"
        let (_, rest) = log.split_once(label).with_context(|| format!("no `{label}` in {log}"))?;
        let words: Vec<_> = rest.split_whitespace().take(4).map(|word| word.replace(',', "")).collect();
        *total = (words[0].parse()?, words[3].parse()?);
    }
    Ok(totals)
}
