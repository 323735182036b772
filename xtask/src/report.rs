//! The parts of `gputrace report --format json` that tasks look at.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use gputrace_testkit::tool;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Report {
    pub quality: Quality,
    pub copies: Vec<Copies>,
    pub kernels: Vec<Kernel>,
    pub memory: Memory,
    pub leaks: Vec<Leak>,
    pub regions: Vec<Region>,
}

#[derive(Deserialize)]
pub struct Quality {
    pub complete: bool,
    pub lost_events: u64,
    pub notes: Vec<String>,
}

#[derive(Deserialize)]
pub struct Copies {
    pub direction: String,
    pub bytes: Option<u64>,
}

#[derive(Deserialize)]
pub struct Kernel {
    pub name: Option<String>,
    pub count: u64,
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
}

#[derive(Deserialize)]
pub struct Memory {
    pub device: Usage,
}

#[derive(Deserialize)]
pub struct Usage {
    pub allocs: u64,
    pub frees: u64,
    pub peak_bytes: u64,
}

#[derive(Deserialize)]
pub struct Leak {
    pub bytes: u64,
    pub stack: Option<Vec<Frame>>,
}

#[derive(Deserialize)]
pub struct Frame {
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Deserialize)]
pub struct Region {
    pub name: String,
    pub count: u64,
}

impl Report {
    /// Has `gputrace` report on a capture.
    pub fn read(gputrace: &Path, capture: &Path) -> Result<Self> {
        let json = tool::run(Command::new(gputrace).args(["report", "--format", "json"]).arg(capture))?;
        serde_json::from_str(&json).with_context(|| format!("cannot parse the report of {}", capture.display()))
    }

    pub fn bytes_copied(&self, direction: &str) -> u64 {
        self.copies.iter().filter(|row| row.direction == direction).filter_map(|row| row.bytes).sum()
    }
}

impl Leak {
    pub fn frames(&self) -> &[Frame] {
        self.stack.as_deref().unwrap_or_default()
    }
}
