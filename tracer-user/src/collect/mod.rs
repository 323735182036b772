//! Drains the ring buffer into typed events.

mod actions;
pub mod ahead;
mod budget;
mod collector;
mod detacher;
pub mod event;
mod flights;
mod gap;
mod kernels;
mod losses;
mod memory;
mod needed;
mod nodes;
mod opencl;
mod python;
mod reader;
mod regions;
mod stacks;
mod task_event;
mod tensors;
mod tracee;
mod unseen;
mod worker_rows;

pub use self::{
    budget::{Budget, Shed},
    collector::Collector,
    reader::{Batch, Reader, readable},
};
pub use crate::target::clock::now_ns;

/// Takes the events. They borrow from the collector, so that none needs an allocation.
pub trait Sink: FnMut(event::Event) {}

impl<F: FnMut(event::Event)> Sink for F {}
