//! The compiled BPF programs, which `cargo xtask build-ebpf` builds from `tracer-ebpf`, and the choice between them.

use anyhow::{Result, bail};
use aya::{
    include_bytes_aligned,
    programs::ProgramType,
    sys::{BpfHelper, is_helper_supported},
};

use super::Kernel;

/// Setting this to `legacy` or `modern` overrides the choice.
const VARIABLE: &str = "GPUTRACE_PROGRAMS";

#[cfg(target_arch = "x86_64")]
static OBJECTS: [&[u8]; 2] = [
    include_bytes_aligned!("../../../tracer-ebpf/objects/x86_64.bpf.o"),
    include_bytes_aligned!("../../../tracer-ebpf/objects/x86_64-legacy.bpf.o"),
];
#[cfg(target_arch = "aarch64")]
static OBJECTS: [&[u8]; 2] = [
    include_bytes_aligned!("../../../tracer-ebpf/objects/aarch64.bpf.o"),
    include_bytes_aligned!("../../../tracer-ebpf/objects/aarch64-legacy.bpf.o"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Object {
    Modern,
    /// The same source, built with only what Linux 5.10 has. It runs on perf links.
    Legacy,
}

impl Object {
    pub(super) fn bytes(self) -> &'static [u8] {
        OBJECTS[self as usize]
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Modern => "modern",
            Self::Legacy => "legacy",
        }
    }

    /// The objects to try, best first. Distributions backport features, so the kernel's version says nothing.
    pub(super) fn candidates(kernel: &Kernel) -> Result<&'static [Self]> {
        let helpers =
            [BpfHelper::BPF_FUNC_loop, BpfHelper::BPF_FUNC_get_attach_cookie, BpfHelper::BPF_FUNC_task_pt_regs];
        let has = |helper| is_helper_supported(ProgramType::KProbe, helper).unwrap_or(false);
        let is_modern = || kernel.layout.legacy.has_allocator != 0 && helpers.into_iter().all(has);
        Ok(match std::env::var_os(VARIABLE).filter(|value| !value.is_empty()) {
            None if is_modern() => &[Self::Modern, Self::Legacy],
            None => &[Self::Legacy],
            Some(value) if value == Self::Legacy.name() => &[Self::Legacy],
            Some(value) if value == Self::Modern.name() => &[Self::Modern],
            Some(value) => bail!("{VARIABLE} is {value:?}. Set it to legacy or modern, or unset it"),
        })
    }
}

#[cfg(test)]
mod tests {
    use aya_obj::{
        ProgramSection,
        generated::{BPF_F_NO_PREALLOC, bpf_map_type},
    };

    use super::*;

    /// Uprobe programs can be preempted, so nothing per-CPU is private to them. A kernel that does not show the fault
    /// proves nothing, so the compiled object is checked instead.
    #[test]
    fn uprobe_programs_share_nothing_per_cpu() {
        OBJECTS.into_iter().for_each(shares_nothing_per_cpu);
    }

    fn shares_nothing_per_cpu(bytes: &[u8]) {
        const CALL: u8 = 0x85;
        const TAIL_CALL: i32 = 12;
        const FRAME_POINTER: u8 = 10;
        let object = aya_obj::Object::parse(bytes).unwrap();
        let mut guarded = 0;
        for (name, program) in &object.programs {
            let code = &object.functions[&program.function_key()].instructions;
            let uses_stack = code.iter().any(|step| step.src_reg() == FRAME_POINTER || step.dst_reg() == FRAME_POINTER);
            let calls = code.iter().any(|step| step.code == CALL);
            if matches!(program.section, ProgramSection::UProbe { .. } | ProgramSection::URetProbe { .. })
                && (uses_stack || calls)
            {
                let tail_call = code.iter().any(|step| (step.code, step.src_reg(), step.imm) == (CALL, 0, TAIL_CALL));
                assert!(tail_call, "{name} could be given a per-CPU stack");
                guarded += 1;
            }
        }
        assert_eq!(guarded, 7);

        let shared = [
            bpf_map_type::BPF_MAP_TYPE_ARRAY,
            bpf_map_type::BPF_MAP_TYPE_HASH,
            bpf_map_type::BPF_MAP_TYPE_PROG_ARRAY,
            bpf_map_type::BPF_MAP_TYPE_RINGBUF,
        ];
        for (name, map) in &object.maps {
            assert!(shared.map(|kind| kind as u32).contains(&map.map_type()), "{name} may be per-CPU");
        }
    }

    /// An old kernel would load such a table all the same, with a warning that stops a machine with `panic_on_warn`.
    #[test]
    fn only_the_modern_programs_allocate() {
        let allocates = |object: Object| {
            let maps = aya_obj::Object::parse(object.bytes()).unwrap().maps;
            maps.values().any(|map| map.map_flags() & BPF_F_NO_PREALLOC != 0)
        };
        assert_eq!([Object::Modern, Object::Legacy].map(allocates), [true, false]);
    }
}
