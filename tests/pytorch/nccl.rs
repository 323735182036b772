//! The calls, and the layout of a communicator, in the NCCL that PyTorch installs, or in the one that `GPUTRACE_NCCL` names.
//!
//! gdb gives the offsets, a script makes up a communicator with them, and a dump must read it back.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use gputrace_testkit::{nccl, tool, torch};
use serde_json::{Map, Value, json};

use crate::harness::{self, Report, Running, Trace, assert_fields, entries, rows};

/// Returns the value of each name that gdb knows.
fn ask_gdb(library: &Path) -> Result<Map<String, Value>> {
    let members = [
        ("ncclComm", &["endMagic", "abortFlag", "commHash", "rank", "nRanks"][..]),
        ("ncclKernelPlan", &["comm", "collTaskQueue"]),
        ("ncclTaskColl", &["func"]),
    ];
    let members =
        members.iter().flat_map(|(of, names)| names.iter().map(move |it| (*it, format!("&(({of} *) 0)->{it}"))));
    let symbols =
        ["ncclGetVersion", "ncclProfilerStartTaskEvents", "ncclComms", "nNcclComms"].map(|it| (it, format!("&{it}")));
    let kinds =
        ["ncclFuncBroadcast", "ncclFuncReduce", "ncclFuncAllGather", "ncclFuncReduceScatter", "ncclFuncAllReduce"];
    let mut gdb = Command::new("gdb");
    gdb.args(["-batch", "-nx", "-iex", "set debuginfod enabled off", "-ex", "set language c++"]);
    for (name, expression) in symbols.into_iter().chain(members).chain(kinds.map(|it| (it, it.into()))) {
        gdb.arg("-ex").arg(format!(r#"printf "{name} %lu\n", (unsigned long) {expression}"#));
    }
    // gdb's status is that of its last command, so a name that it does not know fails nothing.
    let printed = tool::run(gdb.args(["-ex", "echo"]).arg(library))?;
    let pairs = printed.lines().filter_map(|line| line.split_once(' '));
    Ok(pairs.filter_map(|(name, value)| Some((name.into(), value.parse::<u64>().ok()?.into()))).collect())
}

fn dump(library: &Path, offsets: &Value) -> Result<Report> {
    let script = torch::script("nccl_forged.py")?.arg(library).arg(offsets.to_string());
    let mut running = Running::spawn(&mut script.command())?;
    running.wait_stdout("ready")?;
    harness::dump(running.pid(), &["--duration=50ms"])
}

#[test]
fn a_communicator_is_read_as_gdb_lays_it_out_with_or_without_dwarf() -> Result<()> {
    let installed = torch::Release::current()?.packages()?.join("nvidia/nccl/lib/libnccl.so.2");
    let library = env::var_os("GPUTRACE_NCCL").map_or(installed, PathBuf::from);
    let offsets = ask_gdb(&library)?;
    offsets.get("ncclGetVersion").context("gdb did not read the library")?;

    let unused = dump(&library, &json!({}))?;
    assert!(rows(&unused["communicators"]).is_empty());
    if !offsets.contains_key("ncclComms") {
        assert!(unused.notes("it lists them only from 2.24"), "{}", unused["quality"]);
        return Ok(());
    }
    assert!(!unused.notes("NCCL"), "{}", unused["quality"]);

    let dir = harness::scratch()?;
    let without_dwarf = dir.path().join("libnccl.so.2");
    tool::run(Command::new("objcopy").arg("--strip-debug").arg(&library).arg(&without_dwarf))?;
    let by_kind = json!({"broadcast": 1, "reduce": 2, "all_gather": 3, "reduce_scatter": 4, "all_reduce": 5});
    for (library, layout) in [(library, "dwarf"), (without_dwarf, "code")] {
        let report = dump(&library, &offsets.clone().into())?;
        let [communicator] = rows(&report["communicators"]) else { panic!("{layout}: {}", report["quality"]) };
        assert_fields(communicator, &json!({"hash": "0x1122334455667788", "size": 12, "missing": [[0, 4], [6, 11]]}));
        assert_fields(
            &communicator["ranks"][0],
            &json!({"rank": 5, "collectives": 15, "by_kind": by_kind, "layout": layout}),
        );
    }
    Ok(())
}

#[test]
fn calls_made_through_the_real_header_are_read_in_the_real_library() -> Result<()> {
    let program = nccl::real_job(&torch::Release::current()?.packages()?.join("nvidia/nccl"))?;
    for sites in ["emulated", "symbol"] {
        let Trace { report, totals, .. } =
            harness::attach(&program.clone().arg("--no-communicator"), &["--sites", sites])?;
        report.assert_complete();
        for (name, bytes) in entries(&totals["bytes"]) {
            let codes = json!([{"code": 4, "name": "ncclInvalidArgument", "count": 1}]);
            assert_fields(report.call(name), &json!({"name": name, "count": 1, "bytes": bytes, "error_codes": codes}));
        }
    }
    Ok(())
}
