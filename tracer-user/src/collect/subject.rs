//! What the collector hands to those who look at its processes from outside.

use std::sync::Arc;

use gputrace_ebpf::pace::{Gap, Wake};

use super::python::Interpreter;
use crate::{
    symbols::AddressSpace,
    target::{Pid, Process, ProcessId},
};

/// A traced process or a worker, with what is needed to read its stacks.
#[derive(Clone)]
pub(crate) struct Subject {
    pub process: Arc<Process>,
    /// Its row in the list of processes, if it has one yet.
    pub row: Option<ProcessId>,
    /// The probed process that has its files: itself, or for a worker its ancestor.
    pub owner: ProcessId,
    pub parent: Option<Pid>,
    pub space: Arc<AddressSpace>,
    pub python: Option<Arc<Interpreter>>,
}

/// The records that make sense only together with samples of the threads.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PaceRecord {
    Gap(Gap),
    Wake(Wake),
}
