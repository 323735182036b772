//! Allocations, grouped by the stack that made them: totals, leaks, peaks and churn.

pub mod findings;
pub mod fold;
pub mod rows;
pub mod saved;
pub(crate) mod tables;
