//! Checks the frameworks of the machine's Python. Each is attached to after it has warmed up, as a user's job would be.

use super::*;
use crate::selftest::job::Job;

fn check_script(table: &mut Table, rig: &Rig, program: &Program) -> Result<()> {
    let job = warm_up(table, rig, program)?;
    trace(table, rig, job).map(drop)
}

fn warm_up(table: &mut Table, rig: &Rig, program: &Program) -> Result<Job> {
    rig.require_tracing()?;
    let (job, said) = rig.warm_up(program)?;
    table.note("version", &said["version"]);
    Ok(job)
}

/// Traces a script's task, and checks whatever it says of its kernels and of the device memory that it keeps.
fn trace(table: &mut Table, rig: &Rig, job: Job) -> Result<Trace> {
    let mut tracing = rig.attach(job)?;
    let known = tracing.workload.ask()?;
    let trace = tracing.detach(known)?;
    let Trace { known, report, .. } = &trace;
    check_complete(table, report);
    if let Some(kernel) = known["kernel"].as_str() {
        table.equal(&format!("launches of kernels named {kernel}"), &known["launches"], launches_of(report, kernel));
    }
    if let Some(least) = known["least_launches"].as_u64() {
        table.at_least("launches with a name", least, launches_of(report, "") - launches_of(report, "[unnamed"));
    }
    if let Some(kept) = known["kept_bytes"].as_u64() {
        table.at_least("live device bytes", kept, number(&report["memory"]["device"], "live_bytes")?);
    }
    Ok(trace)
}

/// Returns the times of a training step, untraced and traced.
fn check_tensors(table: &mut Table, rig: &Rig, settings: &'static str) -> Result<[u64; 2]> {
    let program = script!(rig, ["torch"], "selftest_torch.py")?.env("PYTORCH_CUDA_ALLOC_CONF", settings);
    let mut job = warm_up(table, rig, &program)?;
    let untraced = job.ask()?;
    let Trace { known, report, .. } = trace(table, rig, job)?;
    let tensors = &report["tensors"];
    for name in ["allocs", "frees", "allocated_bytes", "peak_allocated_bytes", "reserved_bytes"] {
        table.equal(&format!("{name}, by memory_stats()"), &known[name], &tensors["allocators"][0][name]);
    }
    table.equal("growth of the cache", &known["reserved_growth"], &report["memory"]["device"]["live_bytes"]);
    let is_kept = |site: &&Value| {
        site["place"]["line"] == known["kept_line"] && shown(&site["place"]["file"]).ends_with("selftest_torch.py")
    };
    let kept = json!(all(&tensors["sites"]).filter(is_kept).collect::<Vec<_>>());
    table.equal("tensors that one line keeps", &known["kept_tensors"], sum(&kept, json!({}), "blocks"));
    table.equal("passes of an NVTX range", 1, sum(&report["regions"], json!({ "name": "keep" }), "count"));
    Ok([number(&untraced, "step_ns")?, number(&known, "step_ns")?])
}

pub fn check_pytorch(table: &mut Table, rig: &Rig) -> Result<()> {
    let [untraced, traced] = check_tensors(table, rig, "expandable_segments:False")?;
    let percent = (traced as f64 / untraced as f64 - 1.0) * 100.0;
    let [untraced, traced] = [untraced, traced].map(text::duration);
    table.note("overhead on a small training step", format!("{percent:+.0}%: from {untraced} to {traced}"));
    Ok(())
}

pub fn check_expandable(table: &mut Table, rig: &Rig) -> Result<()> {
    check_tensors(table, rig, "expandable_segments:True").map(drop)
}

pub fn nccl_program(rig: &Rig) -> Result<Program> {
    // These keep NCCL's buffers small, and its own connections on this machine.
    let settings = [
        ("NCCL_MAX_NCHANNELS", "1"),
        ("NCCL_BUFFSIZE", "1048576"),
        ("NCCL_NVLS_ENABLE", "0"),
        ("NCCL_SOCKET_IFNAME", "lo"),
        ("NCCL_NET", "Socket"),
        ("NCCL_IB_DISABLE", "1"),
    ];
    let program = script!(rig, ["torch"], "selftest_nccl.py")?;
    Ok(settings.into_iter().fold(program, |program, (name, value)| program.env(name, value)))
}

pub fn check_nccl(table: &mut Table, rig: &Rig) -> Result<()> {
    check_script(table, rig, &nccl_program(rig)?)
}

pub fn check_triton(table: &mut Table, rig: &Rig) -> Result<()> {
    check_script(table, rig, &script!(rig, ["triton", "torch"], "selftest_triton.py")?)
}

pub fn check_jax(table: &mut Table, rig: &Rig) -> Result<()> {
    // By default JAX takes three quarters of the GPU's memory at once.
    let program = script!(rig, ["jax"], "selftest_jax.py")?.env("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
    check_script(table, rig, &program.env("XLA_PYTHON_CLIENT_ALLOCATOR", "platform"))
}

pub fn check_cupy(table: &mut Table, rig: &Rig) -> Result<()> {
    check_script(table, rig, &script!(rig, ["cupy"], "selftest_cupy.py")?)
}

pub fn check_bindings(table: &mut Table, rig: &Rig) -> Result<()> {
    check_script(table, rig, &script!(rig, ["cuda"], "selftest_bindings.py")?)
}
