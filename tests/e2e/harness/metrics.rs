//! Reads metrics, directly or through a real Prometheus.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use gputrace_testkit::{prometheus, tool};
use serde_json::Value;
use tempfile::TempDir;

use super::{Running, scratch};

pub fn curl(arguments: &[&str]) -> Result<String> {
    tool::run(Command::new("curl").args(["--silent", "--fail", "--noproxy", "*"]).args(arguments))
}

/// The address of a tracer's metrics, which it prints.
pub fn metrics_url(tracer: &mut Running) -> Result<String> {
    Ok(tracer.wait_stderr("gputrace: serving")?.rsplit(' ').next().context("no address")?.into())
}

/// Fails unless `promtool` finds nothing wrong with a page.
pub fn lint(page: &str) -> Result<()> {
    let mut promtool = Running::spawn(Command::new(prometheus()?.join("promtool")).args(["check", "metrics"]))?;
    promtool.write(page)?;
    promtool.wait()?.success().map(drop)
}

pub fn monitoring(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("monitoring").join(file)
}

pub struct Prometheus {
    address: SocketAddr,
    _server: Running,
    _dir: TempDir,
}

impl Prometheus {
    /// Starts a server that scrapes `urls`, and runs the alerts of a file in `monitoring`.
    pub fn start(urls: &[&str], alerts: &str) -> Result<Self> {
        let targets: Vec<_> = urls.iter().map(|url| url.replace("http://", "").replace("/metrics", "")).collect();
        let (dir, alerts, address) = (scratch()?, monitoring(alerts), TcpListener::bind("127.0.0.1:0")?.local_addr()?);
        let configuration = format!(
            "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: [{alerts:?}]\n\
             scrape_configs: [{{job_name: test, static_configs: [{{targets: {targets:?}}}]}}]"
        );
        fs::write(dir.path().join("prometheus.yml"), configuration)?;
        let mut server = Command::new(prometheus()?.join("prometheus"));
        server.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        let _server = Running::spawn(server.arg(format!("--web.listen-address={address}")).current_dir(&dir))?;
        Ok(Self { address, _server, _dir: dir })
    }

    /// The first value that a query gives, or null.
    pub fn ask(&self, query: &str) -> Result<Value> {
        let url = format!("http://{}/api/v1/query", self.address);
        let answer = curl(&["--data-urlencode", &format!("query={query}"), &url])?;
        Ok(serde_json::from_str::<Value>(&answer)?["data"]["result"][0]["value"][1].clone())
    }

    /// Runs every query of a dashboard, and checks that it and the alerts name only metrics that `page` has.
    pub fn check(&self, dashboard: &str, alerts: &str, page: &str) -> Result<()> {
        let dashboard: Value = serde_json::from_str(&fs::read_to_string(monitoring(dashboard))?)?;
        let targets = super::rows(&dashboard["panels"]).iter().flat_map(|panel| super::rows(&panel["targets"]));
        let queries = targets.map(|target| super::text(&target["expr"]));
        for query in queries.clone() {
            self.ask(&query.replace("$instance", ".*").replace("$__rate_interval", "1m"))?;
        }
        let alerts = fs::read_to_string(monitoring(alerts))?;
        let words =
            queries.chain([&*alerts]).flat_map(|text| text.split(|it: char| !it.is_alphanumeric() && it != '_'));
        for metric in words.filter(|word| word.starts_with("gputrace_")) {
            assert!(page.contains(&format!("# TYPE {} ", metric.trim_end_matches("_bucket"))), "there is no {metric}");
        }
        Ok(())
    }
}
