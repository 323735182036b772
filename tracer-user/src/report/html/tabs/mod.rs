//! What is on each tab, a file for each.

mod calls;
mod devices;
mod handles;
mod memory;
mod overview;
mod run;
mod tasks;
mod tensors;
mod work;

use super::page::Page;

pub fn fill(page: &mut Page<'_>) {
    page.tab("overview", "Overview", overview::fill);
    page.tab("memory", "Memory", memory::fill);
    page.tab("calls", "Calls", calls::fill);
    page.tab("work", "Kernels and copies", work::fill);
    page.tab("tasks", "Task tree", tasks::fill);
    page.tab("gpus", "GPUs", devices::fill);
    page.tab("run", "Processes and quality", run::fill);
}
