//! Checks `gputrace dump` on the machine's PyTorch and NCCL. It needs no BPF.

use super::{frameworks::nccl_program, *};

pub fn check_census(table: &mut Table, rig: &Rig) -> Result<()> {
    let (mut job, _) = rig.warm_up(&script!(rig, ["torch"], "selftest_torch.py")?)?;
    job.ask()?;
    let (known, report) = (job.ask()?, rig.dump(&job)?);
    let (census, main) = (&report["census"], first(&report["threads"], json!({ "name": "main" })));
    for name in ["allocated_bytes", "reserved_bytes"] {
        table.equal(&format!("{name}, by memory_stats()"), &known[name], &census["devices"][0][name]);
    }
    table.note("bytes that no tensor has", &census["unaccounted_bytes"]);
    table.note("NVML's bytes of the process", &census["devices"][0]["nvml_bytes"]);
    let kept = sum(&census["tensors"], json!({"device": 0, "held_by": "__main__.kept[*]"}), "count");
    table.equal("tensors that one list holds", &known["kept_tensors"], kept);
    table.equal("the function that the main thread waits in", "serve", &main["place"]["function"]);
    job.finish()
}

pub fn check_communicators(table: &mut Table, rig: &Rig) -> Result<()> {
    let (mut job, said) = rig.warm_up(&nccl_program(rig)?)?;
    table.note("version", &said["version"]);
    let (before, known, after) = (rig.dump(&job)?, job.ask()?, rig.dump(&job)?);
    if known["is_listed"] == false {
        return absent("NCCL lists its communicators, and counts their collectives, only from 2.26");
    }
    let ranks = |report: &Value, name: &str| -> Vec<_> {
        all(&report["communicators"]).flat_map(|it| all(&it["ranks"])).map(|rank| rank[name].clone()).collect()
    };
    let sizes: Vec<_> = all(&after["communicators"]).map(|it| &it["size"]).collect();
    table.equal("the size of each communicator", json!([known["ranks"]]), json!(sizes));
    table.equal("its ranks", Vec::from_iter(0..number(&known, "ranks")?), ranks(&after, "rank"));
    table.note("where its layout came from", ranks(&after, "layout"));
    let [before, after] = [&before, &after].map(|report| ranks(report, "collectives"));
    let more: Vec<_> =
        before.iter().zip(&after).map(|(before, after)| after.as_u64()?.checked_sub(before.as_u64()?)).collect();
    table.equal("collectives of each rank between two dumps", &known["counted"], more);
    job.finish()
}
