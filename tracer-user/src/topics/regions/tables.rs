//! The task tree, the tables of regions, and what grew between marks.

mod growth;
mod tasks;
mod totals;

pub use self::{
    growth::GROWTH,
    tasks::TASKS,
    totals::{REGION_MEMORY, REGIONS},
};
