//! The end-to-end tests that some of the emulated machines cannot run, and why.

use gputrace_testkit::Arch;

use super::Machine;

struct Need {
    /// The reason that is printed for a machine that does not meet it.
    lack: &'static str,
    is_met: fn(&Machine) -> bool,
    tests: &'static [&'static str],
}

const NEEDS: &[Need] = &[
    Need {
        lack: "this kernel has no multi links, which --sampled needs",
        is_met: |machine| machine.kernel.has_multi_links(),
        tests: &[
            "debuggers::windows_that_a_gdb_keeps_closed_are_reported",
            "manual::commands::every_command_of_the_manual_runs",
            "node::prometheus_gathers_the_jobs_of_two_nodes_and_counters_outlast_them",
            "sampled::frequent_calls_are_estimated_and_marked_and_allocations_stay_exact",
            "tui::x_switches_between_sampled_and_exact",
        ],
    },
    Need {
        lack: "with one processor a busy thread is preempted whenever gputrace looks at it: give --cpus 2",
        is_met: |machine| machine.cpus > 1,
        tests: &[
            "findings::a_busy_host_and_a_spinning_wait_are_told_apart_from_each_other_and_from_sleep",
            "findings::no_verdict_is_drawn_from_a_refused_metric",
            "gaps::a_lock_the_gil_and_a_collection_are_told_apart_in_every_python",
            "gaps::a_wait_for_a_queue_or_a_pipe_names_the_line_at_the_other_end",
        ],
    },
    Need {
        lack: "perf links close before a second gputrace has begun: give --cpus 2, and a later kernel than 5.10",
        is_met: |machine| machine.cpus > 1 && machine.kernel.series != "5.10",
        tests: &[
            "perf_links::a_second_gputrace_need_not_wait_for_the_first_ones_probes_to_go_and_vouches_for_no_child_meanwhile",
        ],
    },
    Need {
        lack: "the smallest buffer is a page, and one of 64 KiB loses no event here",
        is_met: |machine| !machine.kernel.has_large_pages,
        tests: &["loaders::a_worker_is_probed_even_if_word_of_its_exec_was_lost"],
    },
    Need {
        lack: "with pages of 64 KiB no 32-bit program runs",
        is_met: |machine| !machine.kernel.has_large_pages,
        tests: &[
            "node::a_process_that_cannot_be_traced_is_counted_and_tried_again",
            "untrusted::a_32_bit_target_is_refused_and_left_running",
        ],
    },
    Need {
        lack: "a package that it needs is not pinned for arm64",
        is_met: |machine| machine.kernel.arch == Arch::X86_64,
        tests: &[
            "exports::csv_has_the_calls_kernels_and_leaks",
            "exports::pythons_hdrhistogram_finds_the_reports_counts_and_percentiles",
            "python_frames::an_unknown_interpreter_gets_native_stacks_and_a_note",
            "selftest::sources::nvcc_12_builds_the_program_with_its_static_runtime",
            "selftest::sources::ptxas_assembles_the_kernels_for_old_and_new_gpus",
            "sites::every_export_of_driver_595",
        ],
    },
];

/// Returns what a machine lacks for a test, if anything.
pub fn unmet(machine: &Machine, test: &str) -> Option<&'static str> {
    NEEDS.iter().find(|need| need.tests.contains(&test) && !(need.is_met)(machine)).map(|need| need.lack)
}
