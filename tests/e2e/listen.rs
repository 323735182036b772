//! `--listen`, as Prometheus and `promtool` see it.

use std::fs;
use std::net::TcpListener;

use anyhow::Result;
use gputrace_testkit::{Cuda, Linkage, standins, workloads};

use crate::harness::{self, Prometheus, Tracer, curl};

#[test]
fn prometheus_scrapes_the_metrics_and_can_run_the_alerts_and_the_dashboard() -> Result<()> {
    let mut workload = workloads::vector(Linkage::Shared(Cuda::V13))?.arg("--leak").spawn()?;
    let nvml = standins(Cuda::V13)?.nvml;
    let mut tracer = Tracer::attach(&[workload.pid()], &["--listen", "0", "--nvml-lib", &nvml.to_string_lossy()])?;
    let url = &*harness::metrics_url(&mut tracer.process)?;
    assert!(url.starts_with("http://127.0.0.1:"), "{url}");
    harness::work(&mut workload)?;
    let is_whole = |page: &String| {
        page.contains("gputrace_memory_freed_bytes_total{space=\"device\"} 1000000")
            && page.contains("gputrace_gpu_power_watts{")
    };
    let page = harness::wait_for("the metrics", || Ok(Some(curl(&[url])?).filter(is_whole)))?;
    harness::lint(&page)?;
    assert!(curl(&[&url.replace("metrics", "other")]).is_err());

    let server = Prometheus::start(&[url], "alerts.yml")?;
    harness::wait_until("a scrape", || Ok(server.ask("gputrace_complete").is_ok_and(|value| value == "1")))?;
    for (query, expected) in [
        ("gputrace_calls_total{function='cudaMalloc'}", "6"),
        ("gputrace_call_duration_seconds_bucket{function='cudaMalloc',le='+Inf'}", "6"),
        ("gputrace_memory_peak_bytes{space='device'}", "600000"),
        ("gputrace_gpu_utilization_ratio", "0.73"),
    ] {
        assert_eq!(server.ask(query)?, expected, "{query}");
    }

    server.check("grafana.json", "alerts.yml", &page)
}

#[test]
fn a_port_that_is_taken_is_an_error_before_anything_runs() -> Result<()> {
    let (taken, dir) = (TcpListener::bind("127.0.0.1:0")?, harness::scratch()?);
    let mut command = harness::gputrace();
    command.args(["run", "--listen", &taken.local_addr()?.to_string(), "echo", "ran"]).current_dir(&dir);
    let output = harness::output(&mut command)?;
    assert!(output.status.code() == Some(125) && output.stderr.contains("Give --listen another"), "{output:?}");
    assert_eq!((output.stdout.as_str(), fs::read_dir(&dir)?.count()), ("", 0));
    Ok(())
}
