//! The census of tensors, compared with PyTorch's own figures.

use anyhow::{Context, Result};
use gputrace_testkit::{Program, torch};
use serde_json::{Value, json};

use crate::harness::{self, Report, Running, assert_fields, number, rows};

const KIB: u64 = 1024;

/// Returns the dump of the workload and of its forked child, the workload's PID, and what it printed.
fn dump(program: Program) -> Result<(Report, u32, Value)> {
    let (dir, standins) = (harness::scratch()?, torch::Release::current()?.standins()?);
    let state = dir.path().join("state");
    let mut running = Running::spawn(&mut program.env("STANDIN_STATE", &state).command())?;
    let printed = serde_json::from_str(&running.wait_stdout("{")?)?;
    let mut command = harness::dump_command(running.pid(), &["--duration=100ms", "--format=json"]);
    let output =
        harness::output(command.env("STANDIN_STATE", state).env("LD_LIBRARY_PATH", standins.dir))?.success()?;
    Ok((Report(serde_json::from_str(&output.stdout)?), running.pid(), printed))
}

#[test]
fn the_census_adds_up_to_memory_allocated_and_names_each_holder() -> Result<()> {
    let (report, pid, printed) = dump(torch::holders()?)?;
    let census = &report["census"];
    assert!(census["partial"] == false && !report.notes("census"), "{}", report["quality"]);
    let on_device: Vec<_> = rows(&census["tensors"]).iter().filter(|row| row["device"] == 0).collect();
    assert_eq!(on_device.iter().map(|row| number(&row["bytes"])).sum::<u64>(), number(&printed["in_storages"]));
    let [device] = rows(&census["devices"]) else { panic!("the child has no device memory: {}", census["devices"]) };
    assert_fields(device, &json!({"allocated_bytes": printed["allocated"], "reserved_bytes": printed["reserved"]}));
    assert_eq!(census["unaccounted_bytes"], 3 * KIB);
    assert!(number(&device["nvml_bytes"]) >= number(&printed["reserved"]), "{device}");

    let weights = |role| json!({"bytes": 3 * 256 * KIB, "count": 3, "role": role, "shape": [256, 256]});
    let tensors = [
        ("__main__.trainer.model.parameters()[*]", weights("parameter")),
        ("__main__.trainer.model.parameters()[*].grad", weights("gradient")),
        ("__main__.optimizer.state[*][*]", weights("optimizer_state")),
        ("__main__.trainer.model.buffers()[*]", json!({"bytes": 7 * KIB, "role": "buffer"})),
        ("__main__.trainer.history[*]", json!({"bytes": 40 * KIB, "count": 10, "dtype": "float32", "role": null})),
        ("__main__.trainer.recent[*]", json!({"bytes": 2 * KIB, "dtype": "bfloat16", "shape": [8, 128]})),
        ("__main__.output", json!({"bytes": 16 * KIB, "only_in_cycle": false})),
        ("__main__.output.grad_fn", json!({"bytes": 48 * KIB, "count": 3, "role": "saved_for_backward"})),
        ("__main__.trainer.model.parameters()[*].main_grad", json!({"bytes": 5 * KIB, "role": null})),
        ("__main__.of_leaf", json!({"bytes": 512})),
        ("__main__.of_leaf.grad_fn", json!({"bytes": 6 * KIB})),
        ("__main__.of_function", json!({"bytes": 512})),
        ("__main__.of_function.grad_fn", json!({"bytes": 12 * KIB, "count": 2})),
        ("__main__.of_slice", json!({"bytes": 512})),
        ("__main__.of_slice.grad_fn", json!({"bytes": 14 * KIB, "count": 2})),
        ("__main__.views[*]", json!({"bytes": 64 * KIB, "count": 1})),
        ("__main__.corner", json!({"bytes": 100 * KIB, "shape": [2]})),
        ("__main__.storage", json!({"bytes": 9 * KIB, "dtype": null})),
        ("__main__.odd", json!({"bytes": 512, "dtype": "uint8"})),
        ("__main__.large", json!({"bytes": printed["large"]})),
        ("__main__.deep", json!({"shape": [2, 2, 2, 2, 2, 2, 2]})),
        ("main.<locals>.batch", json!({"bytes": 21 * KIB})),
        ("<unreachable Node>.payload", json!({"bytes": 33 * KIB, "only_in_cycle": true})),
    ];
    let find = |list: &str, path: &str| {
        let mut own = rows(&census[list]).iter().filter(|row| row["pid"] == pid);
        own.find(|row| row["held_by"] == path).with_context(|| format!("{path} is not among {on_device:#?}"))
    };
    for (path, expected) in &tensors {
        assert_fields(find("tensors", path)?, expected);
    }
    assert_eq!(on_device.len(), tensors.len(), "{on_device:#?}");
    assert_fields(find("tensors", "__main__.on_host")?, &json!({"device": null, "bytes": 40_000, "dtype": "int64"}));

    // `sys.getsizeof` also counts an array's sizes and strides.
    for (path, size) in [("__main__.arrays[*]", "array"), ("__main__.arrays[*].base", "base")] {
        assert!(number(&find("objects", path)?["bytes"]).abs_diff(number(&printed[size])) < 200, "{path}");
    }
    assert_eq!(find("objects", "__main__.boxed[*]")?["type"], "bytes");
    Ok(())
}

#[test]
fn with_another_allocator_its_totals_are_unknown() -> Result<()> {
    let program = torch::script("torch_one_tensor.py")?.env("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync");
    let (report, _, printed) = dump(program)?;
    let unknown = json!({"tensor_bytes": printed["bytes"], "allocated_bytes": null, "unaccounted_bytes": null});
    assert_fields(&report["census"]["devices"][0], &unknown);
    assert_eq!(report["census"]["tensors"][0]["held_by"], "__main__.kept");
    Ok(())
}

#[test]
fn the_allocators_totals_are_read_before_any_free_after_a_reset_and_with_expandable_segments() -> Result<()> {
    for (expandable, flags) in [("False", &[][..]), ("True", &[]), ("False", &["--reset"]), ("True", &["--reset"])] {
        let program = torch::script("torch_one_tensor.py")?.args(flags);
        let (report, _, printed) =
            dump(program.env("PYTORCH_CUDA_ALLOC_CONF", format!("expandable_segments:{expandable}")))?;
        let expected = json!({"allocated_bytes": printed["allocated"], "reserved_bytes": printed["reserved"], "unaccounted_bytes": 0});
        assert_fields(&report["census"]["devices"][0], &expected);
    }
    Ok(())
}
