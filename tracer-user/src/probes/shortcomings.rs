//! Names what cannot be done on the running kernel. Everything else goes on as usual.

use gputrace_ebpf::control::MAX_LEGACY_THREADS;

use super::{LinkKind, LinkPolicy, Tracer, object::Object};
use crate::text;

impl Tracer {
    /// Returns a sentence for each thing that this kernel lacks, with what follows from it.
    pub(crate) fn shortcomings(&self) -> Vec<String> {
        let (is_legacy, legacy) = (self.programs.object() == Object::Legacy, &self.kernel.layout.legacy);
        let on_perf_links = self.programs.link_kind() == LinkKind::Perf && self.options.links == LinkPolicy::Auto;
        let threads = text::counted(MAX_LEGACY_THREADS.into(), "thread");
        let all = [
            (on_perf_links, "Sampling is not possible: it needs uprobe_multi links, which came with Linux 6.6.".into()),
            (
                is_legacy,
                format!(
                    "The BPF programs for kernels before 6.1 trace up to {threads} at once; calls of further ones count as lost."
                ),
            ),
            (
                is_legacy && legacy.has_registers_helper == 0 && legacy.task_stack_area == 0,
                "This kernel does not show which thread wakes which, so a gap does not say whom it waits for.".into(),
            ),
            (
                self.kernel.scheduler.is_none(),
                "This kernel's scheduler cannot be read, so it is unknown whether a wait slept or spun.".into(),
            ),
        ];
        all.into_iter().filter_map(|(applies, sentence)| applies.then_some(sentence)).collect()
    }
}
