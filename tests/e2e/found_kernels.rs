//! Kernels that a program finds by enumerating a library, or through a library's module.

use anyhow::Result;
use gputrace_testkit::{handles, kernels};
use serde_json::json;

use crate::harness::{self, Trace, assert_fields, rows, text};

#[test]
fn a_kernel_that_is_found_without_its_name_gets_one_where_that_is_certain() -> Result<()> {
    let program =
        handles::found_kernels()?.arg(handles::cubin_of_one_kernel()?).arg(kernels::cubin()?).arg("_Z5tiledPf");
    let Trace { report, totals, .. } = harness::attach(&program, &[])?;
    let mut kernels = rows(&report["kernels"]).to_vec();
    kernels.sort_by_key(|row| row["grid"][0].as_u64());
    let [only, unknown, asked, of_module] = &kernels[..] else { panic!("{kernels:#?}") };
    assert_fields(only, &json!({"name": "void gemm<128>(float*)", "count": 20, "architecture": "sm_80"}));
    assert!(text(&unknown["name"]).starts_with("[unnamed kernel"), "{unknown}");
    assert!(text(&unknown["resources_note"]).contains("enumeration"), "{unknown}");
    assert_eq!(asked["name"], totals["asked"]);
    assert_fields(of_module, &json!({"name": "tiled(float*)", "architecture": "sm_80"}));
    Ok(())
}
