//! The communicators of a dump, on the stand-in for NCCL. `tests/pytorch/nccl.rs` has the real libraries.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use gputrace_testkit::nccl::Nccl;
use serde_json::{Value, json};

use crate::harness::{self, Report, Running, assert_fields, functions, rows, text};

/// Starts a rank for each line of arguments: see `nccl_rank.c`.
fn start(nccl: Nccl, ranks: &[&str]) -> Result<Vec<Running>> {
    let start = |arguments: &&str| {
        let words: Vec<_> = arguments.split(' ').collect();
        let program = nccl.rank()?.args(&words).env("RANK", words[0]).env("WORLD_SIZE", words[1]);
        let mut rank = Running::spawn(&mut program.command())?;
        rank.wait_stdout("ready")?;
        let main = format!("/proc/{}/syscall", rank.pid());
        let is_busy = arguments.ends_with("run") || arguments.ends_with("compute");
        harness::wait_until("it to wait", || {
            Ok(is_busy || fs::read_to_string(&main)?.starts_with(&harness::reading_input()))
        })?;
        Ok(rank)
    };
    ranks.iter().map(start).collect()
}

fn command(ranks: &[Running], duration: &str) -> Command {
    let mut command = harness::gputrace();
    command.args(["dump", "--duration", duration]).args(ranks.iter().map(|rank| format!("--pid={}", rank.pid())));
    command
}

fn json_of(command: &mut Command) -> Result<Report> {
    Ok(Report(serde_json::from_str(&harness::output(command.args(["--format", "json"]))?.success()?.stdout)?))
}

fn dump(nccl: Nccl, ranks: &[&str]) -> Result<Report> {
    json_of(&mut command(&start(nccl, ranks)?, "300ms"))
}

fn of_ranks(communicator: &Value, field: &str) -> Value {
    rows(&communicator["ranks"]).iter().map(|rank| rank[field].clone()).collect()
}

#[test]
fn the_rank_that_is_behind_is_named_with_or_without_dwarf() -> Result<()> {
    for (nccl, layout) in [(Nccl::Whole, "dwarf"), (Nccl::WithoutDwarf, "code")] {
        let ranks = start(nccl, &["0 6 1200 3 wait", "1 6 1199 3 wait", "3 6 1200 3 wait"])?;
        let report = json_of(&mut command(&ranks, "300ms"))?;
        let [world, first, second] = rows(&report["communicators"]) else { panic!("{}", report["communicators"]) };
        assert_fields(
            world,
            &json!({"hash": "0xa11", "size": 6, "state": "behind", "behind": [1], "missing": [[2, 2], [4, 5]]}),
        );
        assert_eq!(of_ranks(world, "collectives"), json!([1203, 1202, 1203]));
        assert_fields(
            &world["ranks"][1],
            &json!({"rank": 1, "pid": ranks[1].pid(), "layout": layout, "by_kind": {"all_reduce": 1199, "broadcast": 3}}),
        );
        assert_fields(first, &json!({"hash": "0xb00", "size": 2, "state": "level", "behind": [], "missing": []}));
        assert_fields(&second["ranks"][0], &json!({"rank": 1, "job_rank": 3, "collectives": 2}));
        let finding = &report["findings"][0];
        let message = "In NCCL communicator 0xa11 of 6 ranks, rank 1 is behind.";
        assert_fields(finding, &json!({"kind": "stuck_rank", "pid": ranks[1].pid(), "message": message}));
        assert!(functions(finding).contains(&"wait_for_input"), "{finding:#}");
    }
    Ok(())
}

#[test]
fn a_rank_that_launched_another_kind_is_named() -> Result<()> {
    let report = dump(Nccl::Whole, &["0 3 8 0 wait", "1 3 8 0 wait", "2 3 7 1 wait"])?;
    assert_fields(&report["communicators"][0], &json!({"state": "mismatched", "behind": []}));
    assert!(text(&report["findings"][0]["message"]).ends_with("rank 2 launched different kinds of collective."));
    Ok(())
}

#[test]
fn a_running_an_idle_and_a_late_rank_raise_nothing() -> Result<()> {
    for (second, state) in [("1 2 0 0 run", "moving"), ("1 2 9 0 wait", "level"), ("1 2 8 0 compute", "behind")] {
        let report = dump(Nccl::Whole, &["0 2 9 0 wait", second])?;
        assert_fields(&report["communicators"][0], &json!({"hash": "0xa11", "state": state}));
        assert_eq!(report["findings"], json!([]), "{second}");
    }
    Ok(())
}

#[test]
fn a_forked_worker_is_no_rank_but_a_forked_rank_is() -> Result<()> {
    let report = dump(Nccl::Whole, &["0 2 9 0 fork", "1 2 9 0 forked"])?;
    assert_eq!(rows(&report["processes"]).len(), 4);
    assert_eq!(of_ranks(&report["communicators"][0], "collectives"), json!([9, 9]));
    Ok(())
}

#[test]
fn what_cannot_be_read_is_unknown_and_a_note_says_why() -> Result<()> {
    let report = dump(Nccl::Stripped, &["0 2 9 0 wait"])?;
    assert!(report.notes("lacks the symbol ncclComms") && rows(&report["communicators"]).is_empty());

    let report = dump(Nccl::Old, &["0 2 9 0 wait", "1 2 8 0 wait"])?;
    assert_eq!(of_ranks(&report["communicators"][0], "collectives"), json!([null, null]));
    assert!(report.notes("The collectives of NCCL 2.25.1 are unknown") && rows(&report["findings"]).is_empty());

    let report = dump(Nccl::Whole, &["0 2 9 0 corrupt"])?;
    assert!(report.notes("makes no sense, so each is left out") && rows(&report["communicators"]).len() == 1);
    Ok(())
}

#[test]
fn merged_dumps_are_compared_only_if_they_were_taken_together() -> Result<()> {
    let (dir, ranks) = (harness::scratch()?, start(Nccl::Whole, &["0 3 9 0 wait", "1 3 8 0 wait"])?);
    let [first, second, later] = ["first", "second", "later"].map(|name| dir.path().join(name));
    let save = |rank: usize, duration, path: &Path| {
        Running::spawn(command(&ranks[rank..=rank], duration).arg("--save").arg(path))
    };
    for running in [save(0, "3s", &first)?, save(1, "3s", &second)?] {
        running.wait()?.success()?;
    }
    save(1, "100ms", &later)?.wait()?.success()?;
    let merge = |captures: [&Path; 2]| {
        let mut command = harness::gputrace();
        command.arg("report").args(captures);
        command
    };
    for (captures, state, findings) in
        [([&first, &second], "behind", 1), ([&first, &later], "different_times", 0), ([&second, &later], "repeated", 0)]
    {
        let report = json_of(&mut merge(captures.map(|it| it.as_path())))?;
        assert_fields(&report["communicators"][0], &json!({"hash": "0xa11", "state": state}));
        assert_eq!(rows(&report["findings"]).len(), findings, "{state}");
    }
    for (format, expected) in [("text", "8 to 9"), ("html", "8 to 9"), ("csv", "\ncommunicators,0xa11,,8,")] {
        let printed = harness::output(merge([&first, &second]).args(["--format", format]))?.success()?.stdout;
        assert!(printed.contains(expected), "{printed}");
    }
    Ok(())
}
