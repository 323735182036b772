//! `--listen`, as Prometheus and `promtool` see it.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use gputrace_testkit::{Cuda, Linkage, prometheus, standins, tool, workloads};
use serde_json::Value;

use crate::harness::{self, Running, Tracer, rows, text};

fn curl(arguments: &[&str]) -> Result<String> {
    tool::run(Command::new("curl").args(["--silent", "--fail", "--noproxy", "*"]).args(arguments))
}

#[test]
fn prometheus_scrapes_the_metrics_and_can_run_the_alerts_and_the_dashboard() -> Result<()> {
    let (programs, dir) = (prometheus()?, harness::scratch()?);
    let mut workload = workloads::vector(Linkage::Shared(Cuda::V13))?.arg("--leak").spawn()?;
    let nvml = standins(Cuda::V13)?.nvml;
    let mut tracer = Tracer::attach(&[workload.pid()], &["--listen", "0", "--nvml-lib", &nvml.to_string_lossy()])?;
    let line = tracer.process.wait_stderr("gputrace: serving")?;
    let url = line.rsplit(' ').next().context("no address")?;
    let target = url.strip_prefix("http://").and_then(|url| url.strip_suffix("/metrics")).context("no URL")?;
    assert!(target.starts_with("127.0.0.1:"), "{url}");
    harness::work(&mut workload)?;
    let is_whole = |page: &String| {
        page.contains("gputrace_memory_freed_bytes_total{space=\"device\"} 1000000")
            && page.contains("gputrace_gpu_power_watts{")
    };
    let page = harness::wait_for("the metrics", || Ok(Some(curl(&[url])?).filter(is_whole)))?;
    let mut promtool = Running::spawn(Command::new(programs.join("promtool")).args(["check", "metrics"]))?;
    promtool.write(&page)?;
    promtool.wait()?.success()?;
    assert!(curl(&[&url.replace("metrics", "other")]).is_err());

    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("monitoring");
    let configuration = format!(
        "rule_files: [{:?}]\nscrape_configs: [{{job_name: test, scrape_interval: 1s, static_configs: [{{targets: ['{target}']}}]}}]",
        examples.join("alerts.yml")
    );
    fs::write(dir.path().join("prometheus.yml"), configuration)?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut server = Command::new(programs.join("prometheus"));
    server.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={address}"),
    ]);
    let _server = Running::spawn(server.current_dir(&dir))?;
    let ask = |query: &str| -> Result<Value> {
        let answer = curl(&["--data-urlencode", &format!("query={query}"), &format!("http://{address}/api/v1/query")])?;
        Ok(serde_json::from_str::<Value>(&answer)?["data"]["result"][0]["value"][1].clone())
    };
    harness::wait_until("a scrape", || Ok(ask("gputrace_complete").is_ok_and(|value| value == "1")))?;
    for (query, expected) in [
        ("gputrace_calls_total{function='cudaMalloc'}", "6"),
        ("gputrace_call_duration_seconds_bucket{function='cudaMalloc',le='+Inf'}", "6"),
        ("gputrace_memory_peak_bytes{space='device'}", "600000"),
        ("gputrace_gpu_utilization_ratio", "0.73"),
    ] {
        assert_eq!(ask(query)?, expected, "{query}");
    }

    let dashboard: Value = serde_json::from_str(&fs::read_to_string(examples.join("grafana.json"))?)?;
    let queries =
        rows(&dashboard["panels"]).iter().flat_map(|panel| rows(&panel["targets"])).map(|target| text(&target["expr"]));
    queries
        .clone()
        .try_for_each(|query| ask(&query.replace("$instance", ".*").replace("$__rate_interval", "1m")).map(drop))?;
    let alerts = fs::read_to_string(examples.join("alerts.yml"))?;
    let words = queries.chain([&*alerts]).flat_map(|text| text.split(|it: char| !it.is_alphanumeric() && it != '_'));
    for metric in words.filter(|word| word.starts_with("gputrace_")) {
        assert!(page.contains(&format!("# TYPE {} ", metric.trim_end_matches("_bucket"))), "there is no {metric}");
    }
    Ok(())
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
