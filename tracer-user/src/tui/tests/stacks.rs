//! Folded frames in an opened row.

use super::*;

const FOLD: &str = "… 2 frames in libtorch_cpu.so, torch";

/// Opens a row whose place has two frames of PyTorch's above it.
fn opened() -> Ui {
    let mut recording = training(1);
    let torch = "[python]|_call_impl|/env/site-packages/torch/nn/modules/module.py|1";
    let stack = add_stack(&mut recording, &["libtorch_cpu.so|at::add", torch, "[python]|step|/src/train.py|14"], None);
    add_site(&mut recording, Some(stack), 1, 1024 * MIB);
    let mut ui = Ui::new(recording).sized(120, 40);
    assert_shows(&ui.after("3\r"), &["▸", FOLD, "›step"]);
    ui
}

#[test]
fn enter_space_and_a_click_open_and_close_a_fold() {
    let mut ui = opened();
    assert_hides(&ui.after("k"), "module.py");
    for key in ["\r", " "] {
        assert_shows(&ui.after(key), &["▾", FOLD, "│at::add", "│_call_impl", "›step"]);
        assert_hides(&ui.after(key), "module.py");
    }
    assert_shows(&ui.click(FOLD), &["│at::add", "│_call_impl"]);
    assert_hides(&ui.click(FOLD), "module.py");
    assert_hides(&ui.after(" jj "), "module.py");
    assert!(ui.state.drill.is_some());
}

#[test]
fn a_search_opens_the_fold_that_has_the_match() {
    let mut ui = opened();
    assert_shows(&ui.after("/call_impl\r"), &["╭ module.py:1 ", "│_call_impl"]);
    assert_shows(&ui.after("j"), &["╭ train.py:14 ", "│_call_impl"]);
}
