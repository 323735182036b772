//! Which frame a row is named after, and which line a finding blames.

use crate::{
    model::Recording,
    probes::api::Space,
    report::{Report, fixture::*},
};

const TORCH_CALL: &str = "[python]|_call_impl|/env/lib/python3.12/site-packages/torch/nn/modules/module.py|1";
const START: &str = "[python]|<module>|/job/train.py|99";

fn line(function: &str, line: u32) -> String {
    format!("[python]|{function}|/job/train.py|{line}")
}

/// Adds a site that grows throughout, or that keeps allocating and freeing.
fn add(recording: &mut Recording, frames: &[&str], grows: bool) {
    let stack = add_stack(recording, &[frames, &[START]].concat(), None);
    let site = add_site_in(recording, Space::Device, Some(stack), 12, if grows { MIB } else { 0 });
    if !grows {
        site.totals.freed = site.totals.allocated;
    }
}

fn blamed(build: impl Fn(&mut Recording)) -> Vec<u32> {
    let mut recording = host();
    build(&mut recording);
    let mut lines: Vec<_> = Report::new(&recording).findings.iter().filter_map(|it| it.place.as_ref()?.line).collect();
    lines.sort();
    lines
}

#[test]
fn the_place_is_the_innermost_line_that_the_user_wrote() {
    let place = |frames: &[&str]| {
        let mut recording = waiting();
        let stack = add_stack(&mut recording, frames, None);
        add_site(&mut recording, Some(stack), 1, 1);
        Report::new(&recording).leaks[0].place.as_ref().unwrap().function.clone()
    };
    let library = "[python]|generate|/env/lib/python3.12/site-packages/vllm/engine.py|5";
    let launcher = "[python]|<module>|/env/bin/vllm|8";
    let compiled = "[python]|call|/tmp/torchinductor_me/ab/cab.py|40";
    let node = "libtorch_cpu.so|torch::autograd::generated::MulBackward0::apply(std::vector<at::Tensor>&&)";
    let python_node = "libtorch_python.so|torch::autograd::PyNode::apply(std::vector<at::Tensor>&&)";
    let engine = "libtorch_cpu.so|torch::autograd::Engine::evaluate_function(int)";
    assert_eq!(place(&[compiled, TORCH_CALL, library, &line("step", 1), START]), "step");
    assert_eq!(place(&[TORCH_CALL, library, launcher]), "generate");
    assert_eq!(place(&["libtorch_cpu.so|at::mul()", TORCH_CALL, node, engine]), "MulBackward0");
    assert_eq!(place(&[library, python_node, engine]), "generate");
    assert_eq!(place(&[&line("hook", 1), engine]), "hook");
    assert_eq!(place(&["libtorch_cpu.so|at::add()", engine]), "autograd engine");
}

#[test]
fn the_stacks_of_one_line_are_one_row_and_stay_apart_for_scripts() {
    let mut recording = host();
    (1..=3).for_each(|caller| add(&mut recording, &[&line("load", 7), &line("main", caller)], true));
    let report = Report::new(&recording);
    let rows: Vec<_> = report.leak_rows().iter().map(|row| (row.bytes, row.stacks.len())).collect();
    assert_eq!((report.leaks.len(), rows), (3, vec![(36 * MIB, 3)]));
}

#[test]
fn one_line_of_a_model_that_keeps_its_results_is_blamed_itself() {
    let lines = blamed(|recording| {
        for layer in 20..24 {
            add(
                recording,
                &[&line("forward", 7), TORCH_CALL, &line("net", layer), TORCH_CALL, &line("train", 30)],
                true,
            );
        }
    });
    assert_eq!(lines, [7]);
}

#[test]
fn the_call_of_a_model_is_blamed_if_only_that_call_grows() {
    let lines = blamed(|recording| {
        add(recording, &[&line("forward", 7), TORCH_CALL, &line("train", 30)], false);
        add(recording, &[&line("forward", 7), TORCH_CALL, &line("validate", 40)], true);
    });
    assert_eq!(lines, [40]);
}

#[test]
fn many_lines_are_one_finding_under_their_caller_unless_all_work_is_under_it() {
    let lines = |other_work: &str| {
        blamed(|recording| {
            (1..=4).for_each(|at| add(recording, &[&line(&format!("layer{at}"), at), &line("main", 50)], true));
            add(recording, &[&line("update", 9), other_work], false);
        })
    };
    assert_eq!(lines(&line("main", 51)), [50]);
    assert_eq!(lines(&line("main", 50)), [1, 2, 3]);
}

#[test]
fn growth_that_is_tiny_or_very_slow_is_no_finding() {
    let findings = |ticks: u64, bytes| {
        let mut recording = waiting();
        recording.total.end_ns = ticks * TICK_NS;
        add_site(&mut recording, None, ticks, bytes);
        Report::new(&recording).findings.len()
    };
    assert_eq!([findings(12, 4), findings(10_000, 143), findings(12, MIB / 8)], [0, 0, 1]);
}
