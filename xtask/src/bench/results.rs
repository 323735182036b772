//! Samples, and the two Markdown tables that the benchmark prints.

use std::fmt::{self, Display};

use anyhow::{Context, Result};
use serde_json::Value;

pub fn number(value: &Value) -> Result<f64> {
    value.as_f64().with_context(|| format!("{value} is not a number"))
}

#[derive(Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|other| *other < value), value);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn highest(&self) -> f64 {
        self.0.last().copied().unwrap_or(f64::NAN)
    }

    /// NaN if there are none, which meets no target.
    pub fn median(&self) -> f64 {
        self.0.get(self.0.len() / 2).copied().unwrap_or(f64::NAN)
    }
}

/// The median, and the lowest and highest. They are whole numbers, unless a precision is given.
impl Display for Samples {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let digits = formatter.precision().unwrap_or(0);
        match &self.0[..] {
            [] => Ok(()),
            [only] => write!(formatter, "{only:.digits$}"),
            [low, .., high] => write!(formatter, "{:.digits$} ({low:.digits$} to {high:.digits$})", self.median()),
        }
    }
}

/// What one tracer cost on one kind of work.
#[derive(Default)]
pub struct Cost {
    pub added_ns: Samples,
    pub tracer_ns: Samples,
    pub tracer_megabytes: Samples,
}

#[derive(Default)]
pub struct Results {
    costs: Vec<String>,
    targets: Vec<String>,
    pub missed: usize,
}

impl Results {
    pub fn cost(&mut self, work: &str, tracer: &str, cost: &Cost) {
        let Cost { added_ns, tracer_ns, tracer_megabytes } = cost;
        self.costs.push(format!("| {work} | {tracer} | {added_ns} | {tracer_ns} | {tracer_megabytes} |"));
    }

    pub fn target(&mut self, work: &str, target: &str, measured: impl Display, met: bool) {
        let row = format!("| {work} | {target} | {measured} | {} |", if met { "met" } else { "**missed**" });
        eprintln!("{row}");
        self.targets.push(row);
        self.missed += usize::from(!met);
    }

    /// Of gputrace's cost over another's.
    pub fn ratio(&mut self, work: &str, other: &str, ratios: &Samples, limit: Option<f64>) {
        match limit {
            Some(limit) => {
                let target = format!("at most {limit} times {other}");
                self.target(work, &target, format_args!("{ratios:.2}"), ratios.median() <= limit);
            }
            None => self.figure(work, format_args!("{ratios:.2} times {other}")),
        }
    }

    /// A figure that has no target.
    pub fn figure(&mut self, work: &str, measured: impl Display) {
        self.targets.push(format!("| {work} | none | {measured} | |"));
    }
}

impl Display for Results {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if !self.costs.is_empty() {
            writeln!(
                formatter,
                "| Work | Tracer | Added to the target, ns | Tracer's own CPU, ns | Tracer's memory, MB |"
            )?;
            writeln!(formatter, "|---|---|---|---|---|\n{}\n", self.costs.join("\n"))?;
        }
        writeln!(formatter, "| Work | Target | Measured | |\n|---|---|---|---|\n{}", self.targets.join("\n"))
    }
}
