//! OpenCL, on the real ICD loader and PoCL.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::Result;
use gputrace::probes::api::{self, Layer};
use gputrace_testkit::memory::opencl;
use serde_json::json;

use crate::harness::{self, assert_fields, assert_same_entries, entries, rows, text};
use crate::memory::assert_as_expected;

#[test]
fn every_row_is_counted_once_with_its_memory_copies_and_kernels() -> Result<()> {
    let cache = harness::scratch()?;
    let program = opencl()?.env("POCL_CACHE_DIR", cache.path());
    for trace in [harness::attach(&program, &[])?, harness::run(&program, &[])?] {
        assert_as_expected(&trace);
        assert_same_entries(&json!(trace.report.counts()), &trace.totals["calls"]);
        let table = api::rows().iter().filter(|row| row.layer == Layer::OpenCl).map(|row| row.symbol);
        assert_eq!(table.collect::<BTreeSet<_>>(), entries(&trace.totals["calls"]).keys().map(|it| &**it).collect());

        let mut handles = BTreeMap::<_, u64>::new();
        for row in rows(&trace.report["handles"]) {
            *handles.entry(text(&row["kind"])).or_default() += harness::number(&row["count"]);
        }
        assert_eq!(json!(handles), trace.totals["handles"]);
        let unnamed =
            |call: &&serde_json::Value| rows(&call["error_codes"]).iter().any(|error| error["name"] == "NULL");
        let unnamed: Vec<_> = rows(&trace.report["calls"]).iter().filter(unnamed).map(|call| &call["name"]).collect();
        assert_eq!(unnamed, ["clCreateBuffer"], "every other function was given a place for its code");

        let create = trace.report.call("clCreateBuffer");
        assert_fields(create, &json!({"layer": "opencl", "errors": 2}));
        let errors: BTreeSet<_> = rows(&create["error_codes"]).iter().map(|error| text(&error["name"])).collect();
        assert_eq!(errors, ["CL_INVALID_BUFFER_SIZE", "NULL"].into());
        assert_eq!(trace.report.call("clSVMFree")["errors"], 0);
    }
    let trace = harness::attach(&program, &["--entry-only"])?;
    assert_same_entries(&json!(trace.report.counts()), &trace.totals["calls"]);
    Ok(())
}

#[test]
fn error_names_are_those_of_the_header() -> Result<()> {
    let header = fs::read_to_string("/usr/include/CL/cl.h")?;
    let codes = header.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["#define", name, value] => Some((value.parse::<i32>().ok().filter(|code| *code < 0)?, name.to_owned())),
        _ => None,
    });
    // The statuses of builds come later, and are negative too.
    let names: BTreeMap<_, _> = codes.rev().collect();
    assert!(names.len() > 60);
    for code in -72..0 {
        assert_eq!(api::error_name(Layer::OpenCl, code).as_ref(), names.get(&code));
    }
    Ok(())
}
