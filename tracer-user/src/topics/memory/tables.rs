//! The tables of memory: its totals, what is never freed, what a scan or a rule made of that, the peak, and churn.

mod leaks;
mod sites;
mod totals;

pub use self::{
    leaks::{CLASSES, LEAKS, SUPPRESSED, held_under, holding, leak_detail, write_leak},
    sites::{CHURN, PEAK, origin_detail, origin_identity, spread, write_churn, write_peak},
    totals::{LEDGERS, TOTALS},
};
