//! Each kernel's launches over all its shapes.

use std::cmp::Reverse;

use serde::Serialize;

use super::Kernel;
use crate::report::groups;

#[derive(Clone, Debug, Serialize)]
pub struct KernelTotal {
    pub name: Option<String>,
    pub count: u64,
    /// With `--sampled`, the error of `count` if it is an estimate.
    pub error_percent: Option<f64>,
    pub shapes: usize,
    /// The places of its shapes in the report's `kernels`.
    #[serde(skip)]
    pub rows: Vec<usize>,
}

/// The kernel with the most launches in all comes first.
pub fn kernel_totals(kernels: &[Kernel]) -> Vec<KernelTotal> {
    let totals = groups(0..kernels.len(), |row| Some(&kernels[*row].name)).into_iter().map(|rows| KernelTotal {
        name: kernels[rows[0]].name.clone(),
        count: rows.iter().map(|row| kernels[*row].count).fold(0, u64::saturating_add),
        shapes: rows.len(),
        error_percent: None,
        rows,
    });
    let mut totals: Vec<_> = totals.collect();
    totals.sort_by_key(|total| Reverse(total.count));
    totals
}
