//! Reads and writes the BPF maps from user space.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, HashMap, Map, MapData, MapError},
};
use gputrace_ebpf::{
    control::{Counter, LostCalls, LostKey, Newborn, ProcessControl},
    meter::Spent,
    plan::Plan,
    python::Interpreter,
    unwind::{Rule, RuleBucket, space_key},
};

use super::{Gates, api, threads::Threads};
use crate::{
    sys::bpf::Shared,
    target::{Pid, ProcessId},
};

pub struct Maps {
    seed: u64,
    pub threads: Threads,
    pub(crate) gates: Gates,
    processes: Array<MapData, Shared<ProcessControl>>,
    generations: Array<MapData, u64>,
    moving: Array<MapData, u64>,
    pids: HashMap<MapData, u32, u32>,
    newborn: HashMap<MapData, u32, Shared<Newborn>>,
    host_pids: Array<MapData, u32>,
    rules: Array<MapData, Shared<RuleBucket>>,
    lost: HashMap<MapData, Shared<LostKey>, Shared<LostCalls>>,
    counters: Array<MapData, u64>,
    spent: HashMap<MapData, u32, Shared<Spent>>,
    shed: Array<MapData, u64>,
    interpreters: Array<MapData, Shared<Interpreter>>,
}

pub(super) fn random_seed() -> u64 {
    RandomState::new().hash_one(())
}

pub(super) fn take<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T> {
    Ok(ebpf.take_map(name).with_context(|| format!("the map {name} is missing"))?.try_into()?)
}

impl Maps {
    /// Takes the maps from the loaded object, and fills in the API table.
    pub(super) fn take(ebpf: &mut Ebpf, seed: u64) -> Result<Self> {
        let mut plans: Array<_, Shared<Plan>> = take(ebpf, "PLANS")?;
        for row in api::rows() {
            plans.set(row.id.0.into(), Shared(row.plan), 0)?;
        }
        Ok(Self {
            seed,
            threads: Threads::take(ebpf)?,
            gates: Gates(Arc::new(Mutex::new(take(ebpf, "GATES")?))),
            processes: take(ebpf, "PROCESSES")?,
            generations: take(ebpf, "GENERATIONS")?,
            moving: take(ebpf, "MOVING")?,
            pids: take(ebpf, "PIDS")?,
            newborn: take(ebpf, "NEWBORN")?,
            host_pids: take(ebpf, "HOST_PIDS")?,
            rules: take(ebpf, "RULES")?,
            lost: take(ebpf, "LOST")?,
            counters: take(ebpf, "COUNTERS")?,
            spent: take(ebpf, "SPENT")?,
            shed: take(ebpf, "SHED")?,
            interpreters: take(ebpf, "INTERPRETERS")?,
        })
    }

    pub fn control(&mut self, process: ProcessId, control: ProcessControl) -> Result<()> {
        Ok(self.processes.set(process.0.into(), Shared(control), 0)?)
    }

    /// Tells the programs to read a process's Python frames. `runtime` switches that on, so it is written last, and no
    /// program sees half a layout.
    pub fn set_interpreter(&mut self, process: ProcessId, interpreter: Interpreter) -> Result<()> {
        self.interpreters.set(process.0.into(), Shared(Interpreter { runtime: 0, ..interpreter }), 0)?;
        Ok(self.interpreters.set(process.0.into(), Shared(interpreter), 0)?)
    }

    pub fn forget_interpreter(&mut self, process: ProcessId) {
        let _ = self.interpreters.set(process.0.into(), Shared(bytemuck::Zeroable::zeroed()), 0);
    }

    /// Tells the programs to report the execs, forks and exit of a PID.
    pub fn watch(&mut self, pid: Pid, process: ProcessId) -> Result<()> {
        Ok(self.pids.insert(pid.0, u32::from(process.0), 0)?)
    }

    /// Undoes [`Self::watch`], unless the PID belongs to another process by now.
    pub fn unwatch(&mut self, pid: Pid, process: ProcessId) {
        if self.pids.get(&pid.0, 0).is_ok_and(|number| number == u32::from(process.0)) {
            let _ = self.pids.remove(&pid.0);
        }
    }

    /// Resets the maps' entries for a process id that may have been used before. Returns its new generation.
    pub fn renew(&mut self, process: ProcessId) -> u32 {
        let generation = self.generation(process) + 1;
        let _ = self.generations.set(process.0.into(), u64::from(generation), 0);
        let _ = self.host_pids.set(process.0.into(), 0, 0);
        self.gates.change(process, |gate| *gate = Default::default());
        self.forget_interpreter(process);
        self.generation(process)
    }

    /// When a child was forked, unless it has exited or been forgotten.
    pub fn born_ns(&self, child: Pid) -> Option<u64> {
        self.newborn.get(&child.0, 0).ok().map(|entry| entry.0.born_ns)
    }

    pub fn forget_newborn(&mut self, child: Pid) {
        let _ = self.newborn.remove(&child.0);
    }

    pub fn forget_newborn_but(&mut self, keep: impl Fn(Pid) -> bool) {
        let others: Vec<_> = self.newborn.keys().flatten().map(Pid).filter(|child| !keep(*child)).collect();
        others.into_iter().for_each(|child| self.forget_newborn(child));
    }

    /// The process's PID in the initial namespace, which is known once it has made a call.
    pub fn host_pid(&self, process: ProcessId) -> Option<Pid> {
        self.host_pids.get(&process.0.into(), 0).ok().filter(|pid| *pid != 0).map(Pid)
    }

    /// How many times the process has unloaded libraries or called exec, as of now.
    pub fn generation(&self, process: ProcessId) -> u32 {
        self.generations.get(&process.0.into(), 0).unwrap_or(0) as u32
    }

    /// Whether a thread of the process is inside `realloc`.
    pub fn is_moving_a_block(&self, process: ProcessId) -> bool {
        self.moving.get(&process.0.into(), 0).is_ok_and(|count| count != 0)
    }

    /// Adds an unwind rule to the programs' table. If that fails, they go on sending copies of the stack instead.
    pub fn install_rule(&mut self, process: ProcessId, generation: u32, pc: u64, rule: Rule) {
        let (key, index) = RuleBucket::locate(space_key(self.seed, process.0, generation), pc);
        let index = index % self.rules.len();
        if let Ok(mut bucket) = self.rules.get(&index, 0)
            && bucket.0.find(key) != Some(rule)
        {
            bucket.0.insert(key, rule);
            let _ = self.rules.set(index, bucket, 0);
        }
    }

    /// With `--max-overhead`, the running totals of each live thread.
    pub fn spent(&self) -> impl Iterator<Item = (u32, Spent)> {
        self.spent.iter().flatten().map(|(thread, spent)| (thread, spent.0))
    }

    /// Tells the programs which optional work to skip. If this fails, the probes go on recording until they are
    /// detached.
    pub(super) fn set_shed(&mut self, bits: u64) {
        let _ = self.shed.set(0, bits, 0);
    }

    /// Running totals of the calls that were lost.
    pub fn lost(&self) -> impl Iterator<Item = (LostKey, LostCalls)> {
        self.lost.iter().flatten().map(|(key, calls)| (key.0, calls.0))
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        self.counters.get(&(counter as u32), 0).unwrap_or(0)
    }
}
