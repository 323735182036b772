//! Merged captures with a time between them that neither covers.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Result;
use gputrace_testkit::workloads;
use serde_json::json;

use super::{command, consume, every_format, trace_leaks};
use crate::harness::{self, Report, number, output, rows};

#[test]
fn every_format_has_the_traced_time_and_no_run_gets_the_others_gpu() -> Result<()> {
    let (began, pause) = (Instant::now(), Duration::from_millis(300));
    let first = trace_leaks()?;
    thread::sleep(pause);
    let second = harness::attach(&workloads::burst()?.args(["--pairs", "100"]), &["--nvml-lib", "/no/such/nvml"])?;
    let whole_ns = began.elapsed().as_nanos() as u64;
    let merged = |words: &str| {
        let path = first.dir.path().join(words.replace(' ', "."));
        output(command(&first.capture, words).arg(&second.capture).arg("-o").arg(&path))?.success().map(|_| path)
    };
    every_format()?.iter().try_for_each(|words| merged(words).map(drop))?;

    let report = Report(serde_json::from_slice(&fs::read(merged("report json")?)?)?);
    let [one, other, both] = [&first.report, &second.report, &report].map(|it| number(&it["run"]["elapsed_ns"]));
    let gap_ns = number(&report["run"]["untraced_ns"]);
    assert!(both == one + other && (pause.as_nanos() as u64..whole_ns - both).contains(&gap_ns), "{}", report["run"]);
    assert!(report.notes("Nothing was traced for") && report.notes("GPU metrics are missing for PID"));
    let devices = rows(&report["cuda_devices"]);
    assert!(!devices.is_empty() && devices.iter().all(|row| row["pid"] == first.report["processes"][0]["pid"]));

    let queries = [
        "select ts, dur from slice where name = 'No capture covers this time'".to_owned(),
        format!("select distinct value from counter where ts > {one} and ts < {}", one + gap_ns),
    ];
    let read = consume("read_perfetto.py", &merged("export perfetto")?, &queries)?;
    assert_eq!(read["results"], json!([[{"ts": one, "dur": gap_ns}], [{"value": 0.0}]]));
    Ok(())
}
