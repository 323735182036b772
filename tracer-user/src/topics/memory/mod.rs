//! Allocations, grouped by the stack that made them: totals, leaks, peaks and churn.

pub mod findings;
pub mod rows;
pub(crate) mod tables;
pub mod fold;
pub mod saved;
