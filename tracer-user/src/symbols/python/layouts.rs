//! The struct offsets of each version of CPython on 64-bit Linux. A test checks them against that version's headers.

use gputrace_ebpf::python::Layout;

const V3_9: Layout = Layout {
    minor: 9,
    runtime_interpreters: 32,
    interpreter_next: 0,
    interpreter_threads: 8,
    thread_next: 8,
    thread_id: 176,
    thread_frame: 24,
    cframe_frame: 0,
    frame_previous: 24,
    frame_code: 32,
    frame_position: 104,
    frame_entry: 0,
    code_name: 112,
    code_file: 104,
    code_lines: 120,
    code_first_line: 40,
    code_first_traceable: 0,
    code_size: 176,
    ascii_size: 48,
    unicode_size: 72,
    header_extra: 0,
    state_shift: 0,
    frame_tlbc_index: 0,
    code_tlbc: 0,
};

const V3_10: Layout = Layout { minor: 10, frame_position: 96, ..V3_9 };

const V3_11: Layout = Layout {
    minor: 11,
    runtime_interpreters: 40,
    interpreter_threads: 16,
    thread_id: 152,
    thread_frame: 56,
    cframe_frame: 8,
    frame_previous: 48,
    frame_position: 56,
    frame_entry: 68,
    code_name: 128,
    code_file: 112,
    code_lines: 136,
    code_first_line: 72,
    code_first_traceable: 168,
    code_size: 184,
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    interpreter_threads: 72,
    thread_id: 136,
    cframe_frame: 0,
    frame_previous: 8,
    frame_code: 0,
    frame_entry: 70,
    code_first_line: 68,
    code_first_traceable: 176,
    code_size: 192,
    ascii_size: 40,
    unicode_size: 56,
    ..V3_11
};

const V3_13: Layout = Layout {
    minor: 13,
    runtime_interpreters: 632,
    interpreter_next: 7264,
    interpreter_threads: 7344,
    thread_id: 152,
    thread_frame: 72,
    code_first_traceable: 184,
    code_size: 200,
    ..V3_12
};

const V3_14: Layout = Layout {
    minor: 14,
    runtime_interpreters: 808,
    interpreter_next: 7272,
    frame_entry: 74,
    code_first_traceable: 192,
    code_size: 208,
    ..V3_13
};

const V3_15: Layout = Layout {
    minor: 15,
    runtime_interpreters: 936,
    interpreter_next: 7264,
    interpreter_threads: 7336,
    thread_id: 176,
    ..V3_14
};

/// The same version without the GIL. Its objects have longer headers, which move all their fields.
const fn free_threaded(usual: Layout) -> Layout {
    const EXTRA: u16 = 16;
    let moved = Layout {
        header_extra: EXTRA,
        code_name: usual.code_name + EXTRA,
        code_file: usual.code_file + EXTRA,
        code_lines: usual.code_lines + EXTRA,
        code_first_line: usual.code_first_line + EXTRA,
        code_first_traceable: usual.code_first_traceable + EXTRA,
        code_size: usual.code_size + EXTRA,
        ascii_size: usual.ascii_size + EXTRA,
        unicode_size: usual.unicode_size + EXTRA,
        ..usual
    };
    match usual.minor {
        13 => moved,
        _ => Layout { state_shift: 6, frame_tlbc_index: 72, frame_entry: 78, code_tlbc: 224, code_size: 232, ..moved },
    }
}

/// The builds with the GIL, up to 3.14. [`layouts`] has every build.
pub const LAYOUTS: [Layout; 6] = [V3_9, V3_10, V3_11, V3_12, V3_13, V3_14];

/// The layout of every build that gputrace reads.
pub fn layouts() -> impl Iterator<Item = Layout> {
    LAYOUTS.into_iter().chain([V3_15]).chain([V3_13, V3_14, V3_15].map(free_threaded))
}
