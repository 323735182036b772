//! Prometheus and `promtool`, unpacked and not installed, since installing would start a server.

use std::path::PathBuf;

use anyhow::Result;

use crate::recipe::{Source, download};

/// The folder that holds both programs.
pub fn prometheus() -> Result<PathBuf> {
    Ok(download("prometheus", Source::Debian, include_str!("../pins/prometheus.txt"))?.join("usr/bin"))
}
