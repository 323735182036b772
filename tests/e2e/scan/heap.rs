//! `--host --scan`, next to valgrind.

use anyhow::Result;
use gputrace::model::Class::{self, Definite, Indirect, Possible, Reachable};
use gputrace::probes::api::Space;
use gputrace_testkit::workloads;
use serde_json::{Value, json};

use super::verdicts::{Totals, Verdicts, valgrind};
use crate::harness::{self, Tracer, assert_fields, frames, functions, number};

const FLAGS: &[&str] = &["--host", "--scan"];
const BOTH_WAYS: [&[&str]; 2] = [FLAGS, &["--host", "--scan", "--preload"]];

const PLACES: [(&str, Class); 12] = [
    ("in_register", Reachable),
    ("in_vector_register", Reachable),
    ("in_red_zone", Reachable),
    ("in_tls", Reachable),
    ("in_other_stack", Reachable),
    ("in_data", Reachable),
    ("in_mapping", Reachable),
    ("in_earlier_block", Reachable),
    ("by_interior_pointer", Possible),
    ("in_freed_block", Definite),
    ("in_dead_stack", Definite),
    ("in_finished_thread", Definite),
];

/// Asserts that a leak's stack ends in nameless frames of `module`, then `exported`, then `main`.
#[track_caller]
fn assert_stripped_frames(leak: &Value, module: &str, stripped: usize, exported: &str) {
    let entry = functions(leak).iter().position(|function| *function == exported).expect("it is in the stack");
    assert_eq!(functions(leak)[entry + 1], "main");
    for frame in &frames(leak)[entry - stripped..entry] {
        let is_in_module = frame["module"].as_str().is_some_and(|name| name.starts_with(module));
        assert!(is_in_module && frame["function"].is_null() && number(&frame["offset"]) > 0, "{leak:#}");
    }
}

#[test]
fn a_stripped_library_loses_32_bytes_that_own_8() -> Result<()> {
    for flags in BOTH_WAYS {
        let trace = harness::run(&workloads::vendor_leak()?, flags)?;
        let verdicts = Verdicts::of(&trace)?;
        assert_eq!(verdicts.heap()[..3], [(32, 1), (8, 1), (0, 0)]);
        let leaks = trace.report.leaks_through("vendor_open");
        let leak = leaks.iter().find(|leak| leak["bytes"] == 32).expect("the owner is reported");
        assert_fields(leak, &json!({"class": "definite", "indirect_bytes": 8}));
        assert_stripped_frames(leak, "libvendor.so", 2, "vendor_open");
        let text = harness::output(harness::gputrace().arg("report").arg(&trace.capture))?.success()?.stdout;
        assert!(text.contains("40 (32 direct, 8 indirect) bytes in 1 block are definitely lost"), "{text}");
    }
    Ok(())
}

/// glibc's loader has two blocks of this size, to which it keeps aligned pointers. Each is reachable if the allocator happened
/// to align it, and otherwise possibly lost. valgrind has an allocator of its own, so either may be in the other class.
fn with_aligned_blocks_moved([definite, indirect, possible, reachable]: Totals) -> [Totals; 5] {
    const BYTES: i64 = 2304;
    let plus = |(bytes, blocks): (u64, u64), more: i64| {
        (bytes.wrapping_add_signed(more * BYTES), blocks.wrapping_add_signed(more))
    };
    [-2, -1, 0, 1, 2].map(|moved| [definite, indirect, plus(possible, moved), plus(reachable, -moved)])
}

#[test]
fn cupti_leaks_what_valgrind_says() -> Result<()> {
    let program = workloads::cupti_leak()?;
    let expected = valgrind(&program)?;
    assert_eq!(expected[0], (1, 1));
    for flags in BOTH_WAYS {
        let trace = harness::run(&program, flags)?;
        // CUPTI starts a thread, whose table of thread-local storage has one more entry for the helper.
        let mut expected = expected;
        expected[2].0 += if trace.report.is_preloaded() { 16 } else { 0 };
        let found = Verdicts::of(&trace)?.heap();
        assert!(with_aligned_blocks_moved(expected).contains(&found), "{found:?}, not {expected:?}");
        let leaks = trace.report.leaks_through("cuptiMetricGetIdFromName");
        let leak = leaks.iter().find(|leak| leak["bytes"] == 1).expect("the byte is reported");
        assert_stripped_frames(leak, "libcupti.so", 5, "cuptiMetricGetIdFromName");
    }
    Ok(())
}

#[test]
fn random_lists_and_trees_are_classed_as_by_valgrind() -> Result<()> {
    for seed in ["1", "2", "3"] {
        let program = workloads::random_heap()?.args(["--seed", seed]);
        let expected = valgrind(&program)?;
        assert!(expected.iter().all(|(_, blocks)| *blocks > 0));
        for flags in BOTH_WAYS {
            assert_eq!(Verdicts::of(&harness::run(&program, flags)?)?.heap(), expected, "seed {seed}");
        }
    }
    Ok(())
}

#[test]
fn random_cycles_are_classed_as_by_valgrind() -> Result<()> {
    // Which block of a cycle is the definitely lost one depends on the addresses, and valgrind has its own.
    let merged = |[definite, indirect, possible, reachable]: Totals| {
        [(definite.0 + indirect.0, definite.1 + indirect.1), possible, reachable]
    };
    for seed in ["4", "5", "6"] {
        let program = workloads::random_heap()?.args(["--cycles", "--seed", seed]);
        let expected = merged(valgrind(&program)?);
        for flags in BOTH_WAYS {
            let found = Verdicts::of(&harness::run(&program, flags)?)?.heap();
            assert_eq!(merged(found), expected, "seed {seed}");
        }
    }
    Ok(())
}

#[test]
fn only_live_places_hold_a_block_when_another_thread_exits() -> Result<()> {
    for flags in BOTH_WAYS {
        let trace = Tracer::run(&workloads::hiding_places()?.args(["--exit-from-thread", "7"]), flags)?.wait()?;
        assert_eq!(trace.output.status.code(), Some(7));
        Verdicts::of(&trace)?.assert_classes(Space::Heap, &PLACES);
        assert!(!trace.report.notes("can hide a leak"));
    }
    Ok(())
}

#[test]
fn a_block_from_before_the_attach_is_a_root() -> Result<()> {
    let trace = harness::attach(&workloads::hiding_places()?, FLAGS)?;
    Verdicts::of(&trace)?.assert_classes(Space::Heap, &PLACES);
    assert!(trace.report.notes("before tracing began as roots, which can hide a leak"));
    Ok(())
}

#[test]
fn a_lost_heap_block_takes_its_device_block_with_it() -> Result<()> {
    for flags in BOTH_WAYS {
        let verdicts = Verdicts::of(&harness::run(&workloads::lost_on_device()?, flags)?)?;
        let device = [("device_held", Reachable), ("device_lost", Definite), ("device_in_lost_owner", Indirect)];
        verdicts.assert_classes(Space::Device, &device);
        verdicts.assert_classes(Space::Pinned, &[("pinned_held", Reachable), ("pinned_lost", Definite)]);
        assert_eq!(verdicts.sites(Space::Heap, "lost_owner").map(|site| site.indirect_bytes).sum::<u64>(), 4 << 20);
    }
    Ok(())
}

#[test]
fn a_long_shuffled_list_is_reachable() -> Result<()> {
    let program = workloads::linked_blocks()?.args(["--blocks", "50000", "--bytes", "50000000"]);
    let verdicts = Verdicts::of(&harness::attach(&program, FLAGS)?)?;
    let held = verdicts.sites(Space::Heap, "new_block").filter_map(|site| site.classes.get(&Reachable));
    assert_eq!(held.map(|amount| (amount.blocks, amount.bytes)).collect::<Vec<_>>(), [(50_000, 50_000_000)]);
    Ok(())
}
