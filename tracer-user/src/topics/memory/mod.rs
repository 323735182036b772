//! Allocations, grouped by the stack that made them: totals, leaks, peaks and churn.

pub mod fold;
pub mod saved;
