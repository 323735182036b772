//! Reads the running kernel's struct offsets and features from its BTF.

mod btf;

use anyhow::{Context, Result};
use gputrace_ebpf::{
    control::{KernelLayout, LegacyLayout},
    regions::SchedulerLayout,
};

use self::btf::Btf;
use crate::{
    arch::{Arch, Native},
    sys::uprobe,
};

const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

#[derive(Clone, Debug)]
pub struct Kernel {
    pub layout: KernelLayout,
    /// The scheduler's struct offsets. Without them, it is unknown how long a waiting thread slept.
    pub scheduler: Option<SchedulerLayout>,
    /// Whether return probes enter the kernel through a system call, as they do from Linux 6.11.
    pub has_uretprobe_call: bool,
}

pub fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

impl Kernel {
    pub fn inspect() -> Result<Self> {
        let bytes = std::fs::read(BTF_PATH).with_context(|| {
            format!(
                "cannot read the kernel's type information in {BTF_PATH}. gputrace needs Linux 5.10 or later, built with \
                 CONFIG_DEBUG_INFO_BTF, as distribution kernels are; in a container, /sys must be mounted"
            )
        })?;
        let types = Btf::parse(&bytes).with_context(|| format!("{BTF_PATH} is not in a format that gputrace knows"))?;
        let layout = types.layout().with_context(|| {
            format!(
                "Linux {} lacks a struct member that gputrace reads. It needs Linux 5.10 or later on {}",
                release(),
                Native::NAME
            )
        })?;
        Ok(Self {
            layout,
            scheduler: types.scheduler(),
            has_uretprobe_call: Native::URETPROBE_FUNCTIONS.iter().any(|name| types.has(name)),
        })
    }
}

impl Btf<'_> {
    fn layout(&self) -> Option<KernelLayout> {
        Some(KernelLayout {
            task_group_leader: self.offset("task_struct", "group_leader")?,
            task_thread_pid: self.offset("task_struct", "thread_pid")?,
            task_signal: self.offset("task_struct", "signal")?,
            signal_live: self.offset("signal_struct", "live")?,
            signal_flags: self.offset("signal_struct", "flags")?,
            signal_exit_code: self.offset("signal_struct", "group_exit_code")?,
            mm_auxv: self.offset("mm_struct", "saved_auxv")?,
            // Before Linux 5.17, and so in RHEL 9, it has the other name.
            signal_exec_task: (self.offset("signal_struct", "group_exec_task"))
                .or_else(|| self.offset("signal_struct", "group_exit_task"))?,
            task_mm: self.offset("task_struct", "mm")?,
            task_utask: self.offset("task_struct", "utask")?,
            utask_returns: self.offset("uprobe_task", "return_instances")?,
            return_next: self.offset("return_instance", "next")?,
            return_sp: self.offset("return_instance", "stack")?,
            return_address: self.offset("return_instance", "orig_ret_vaddr")?,
            binprm_interp: self.offset("linux_binprm", "interp")?,
            task_thread_pointer: self.offset("task_struct", "thread")?
                + self.offset("thread_struct", Native::THREAD_POINTER_MEMBER)?,
            mm_start_stack: self.offset("mm_struct", "start_stack")?,
            pid_level: self.offset("pid", "level")?,
            pid_numbers: self.offset("pid", "numbers")?,
            upid_size: self.size("upid")?,
            upid_ns: self.offset("upid", "ns")?,
            pid_namespace_inum: self.offset("pid_namespace", "ns")? + self.offset("ns_common", "inum")?,
            mm_slots: self.offset("mm_struct", "uprobes_state")? + self.offset("uprobes_state", "xol_area")?,
            slots_address: self.offset("xol_area", "vaddr")?,
            legacy: self.legacy(),
        })
    }

    /// A kernel that needs no legacy programs may lack any of this, which then stays 0.
    fn legacy(&self) -> LegacyLayout {
        let features = LegacyLayout {
            has_registers_helper: self.has("bpf_task_pt_regs").into(),
            has_private_stacks: self.has("priv_stack_ptr").into(),
            has_allocator: self.has("bpf_mem_alloc").into(),
            filters_returns: self.offset("uprobe_consumer", "id").is_some().into(),
            ..LegacyLayout::default()
        };
        let with_cookie = self.path_to_cookie(features).unwrap_or(features);
        self.path_to_registers(with_cookie).unwrap_or(with_cookie)
    }

    fn path_to_cookie(&self, rest: LegacyLayout) -> Option<LegacyLayout> {
        let list = self.offset("perf_event", "hw")? + self.offset("hw_perf_event", "tp_list")?;
        Some(LegacyLayout {
            utask_dispatch: self.offset("uprobe_task", "vaddr")?,
            dispatch_probe: self.offset("uprobe_dispatch_data", "tu")?,
            dispatch_address: self.offset("uprobe_dispatch_data", "bp_addr")?,
            probe_event: self.offset("trace_uprobe", "tp")? + self.offset("trace_probe", "event")?,
            event_list: self.offset("trace_probe_event", "filter")?
                + self.offset("trace_uprobe_filter", "perf_events")?,
            list_cookie: (self.offset("perf_event", "attr")? + uprobe::COOKIE_OFFSET) as i32 - list as i32,
            ..rest
        })
    }

    fn path_to_registers(&self, rest: LegacyLayout) -> Option<LegacyLayout> {
        Some(LegacyLayout {
            task_stack: self.offset("task_struct", "stack")?,
            task_stack_area: self.offset("task_struct", "stack_vm_area")?,
            area_pages: self.offset("vm_struct", "nr_pages")?,
            page_bytes: rustix::param::page_size() as u32,
            registers_bytes: self.size("pt_regs")?,
            ..rest
        })
    }

    fn scheduler(&self) -> Option<SchedulerLayout> {
        let entity = |member| Some(self.offset("task_struct", "se")? + self.offset("sched_entity", member)?);
        let run_delay = || Some(self.offset("task_struct", "sched_info")? + self.offset("sched_info", "run_delay")?);
        Some(SchedulerLayout {
            task_exec_start: entity("exec_start")?,
            task_exec_runtime: entity("sum_exec_runtime")?,
            task_queue: entity("cfs_rq")?,
            task_sleeps: self.offset("task_struct", "nvcsw")?,
            task_run_delay: run_delay().unwrap_or(0),
            queue_cpu: self.offset("cfs_rq", "rq")?,
            cpu_clock: self.offset("rq", "clock")?,
            cpu_task_clock: self.offset("rq", "clock_task")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_task_that_execs_is_found_under_its_older_name() {
        let bytes = std::fs::read(BTF_PATH).unwrap();
        let offset_as = |name: &[u8; 15]| {
            let mut renamed = bytes.clone();
            let names = [b"\0group_exec_task\0", b"\0group_exit_task\0"];
            let at = names.iter().find_map(|name| memchr::memmem::find(&bytes, *name)).unwrap() + 1;
            renamed[at..at + name.len()].copy_from_slice(name);
            Btf::parse(&renamed).unwrap().layout().map(|layout| layout.signal_exec_task)
        };
        assert_eq!(offset_as(b"group_exit_task"), Some(offset_as(b"group_exec_task").unwrap()));
        assert_eq!(offset_as(b"group_none_task"), None);
    }
}
