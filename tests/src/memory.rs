//! The workloads of pools, virtual memory, copies and OpenCL. Each prints the fields that its report must have.

use anyhow::Result;
use serde_json::Value;

use crate::build::Build;
use crate::workloads::{c_program, compile_c};
use crate::{Cuda, Linkage, Program, standins, toolkit};

/// Takes the name of a case. It links the stand-in driver, and runs on whichever the loader finds.
pub fn modern_memory(linkage: Linkage) -> Result<Program> {
    let driver = standins(Cuda::V13)?.driver;
    c_program("modern_memory", linkage, |gcc| gcc.arg(driver))
}

/// Every traced function of OpenCL, through the machine's ICD loader to PoCL, and under a preloaded library that has
/// some of the same names. Give it a folder of its own as `POCL_CACHE_DIR`.
pub fn opencl() -> Result<Program> {
    let mut build = Build::new("opencl-layer");
    let source = build.input("workloads/parts/opencl_layer.c")?;
    build.compile("gcc", &toolkit(Cuda::V13)?.include).args(["-shared", "-fPIC", "-o", "liblayer.so"]).arg(source);
    let layer = build.finish()?.join("liblayer.so");
    let mut build = Build::new("opencl");
    compile_c(&mut build, "opencl", Cuda::V13)?.args(["-lOpenCL", "-ldl"]);
    let program = Program::new(build.finish_natively()?.join("opencl"));
    Ok(program.env("OCL_ICD_VENDORS", "pocl.icd").env("LD_PRELOAD", layer))
}

pub(crate) fn prepare() -> Result<()> {
    modern_memory(Linkage::Shared(Cuda::V13))?;
    opencl().map(drop)
}

/// Where a report differs from what a workload expects. An object may have more fields; a list has just those rows;
/// and a stack is expected as the name of a function that it passes through.
pub fn differences(report: &Value, expected: &Value) -> Vec<String> {
    fn compare(path: &str, found: &Value, expected: &Value) -> Vec<String> {
        match (found, expected) {
            (Value::Object(found), Value::Object(expected)) => {
                let field = |(key, expected)| match found.get(key) {
                    Some(found) => compare(&format!("{path}.{key}"), found, expected),
                    None => vec![format!("{path}.{key} is missing")],
                };
                expected.iter().flat_map(field).collect()
            }
            (Value::Array(found), Value::Array(expected)) if found.len() != expected.len() => {
                vec![format!("{path} has {} rows, not {}", found.len(), expected.len())]
            }
            (Value::Array(found), Value::Array(expected)) => {
                let rows = found.iter().zip(expected).enumerate();
                rows.flat_map(|(at, (found, expected))| compare(&format!("{path}[{at}]"), found, expected)).collect()
            }
            (Value::Array(frames), Value::String(_)) if frames.iter().any(|it| it["function"] == *expected) => vec![],
            _ if found == expected => vec![],
            _ => vec![format!("{path} is {found}, not {expected}")],
        }
    }
    compare("report", report, expected)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_of_difference_is_found() {
        let report = json!({"rows": [{"bytes": 1, "more": 2, "stack": [{"function": "load"}]}]});
        assert!(differences(&report, &json!({"rows": [{"bytes": 1, "stack": "load"}]})).is_empty());
        for row in [json!([]), json!([{"bytes": 2}]), json!([{"stack": "save"}]), json!([{"absent": null}])] {
            assert_eq!(differences(&report, &json!({"rows": row})).len(), 1, "{row}");
        }
    }
}
