//! A PyTorch job on each page that knows tensors.

use super::*;

#[test]
fn the_first_screen_has_the_finding_the_picture_and_the_lines() {
    insta::assert_snapshot!("pytorch_80x24", Ui::new(pytorch(20)).after(""));
    insta::assert_snapshot!("pytorch_120x40", Ui::new(pytorch(20)).sized(120, 40).after(""));
    insta::assert_snapshot!("pytorch_out_of_memory_80x24", Ui::new(pytorch_out_of_memory()).after(""));
}

#[test]
fn the_parts_of_the_picture_differ_in_ascii_without_colour() {
    let mut ui = Ui::new(pytorch(20));
    ui.state.appearance = Appearance { theme: Theme::Mono, ascii: true, mouse: false };
    // 132, 500, 128, 32 and 300 MiB share 78 columns.
    let bar = [("#", 9), ("%", 37), (":", 9), ("+", 2), (".", 21)].map(|(it, length)| it.repeat(length)).concat();
    assert_shows(&ui.after(""), &[&format!("|{bar}|"), "# tensors seen", "% earlier", ": free", "+ outside", ". unex"]);
}

#[test]
fn a_line_opens_into_its_stacks() {
    let mut ui = Ui::new(pytorch(20));
    assert_shows(&ui.after("3\r"), &["120.0 MiB in 40 blocks", "80.0 MiB in 20", "Linear.forward", "stack 1 of 2"]);
    assert_shows(&ui.after("l"), &["40.0 MiB in 20", "softmax", "stack 2 of 2"]);
}

#[test]
fn the_pages_of_memory_have_tensors_and_not_the_segments_around_them() {
    for (keys, words) in [
        (
            "3",
            &["Trainer.step (train.py:41)", "tensor", "120.0 MiB", "connect (train.py:20)", "device", "32.0 MiB"][..],
        ),
        ("33", &["all 164.0 MiB", "tensor memory 132.0 MiB"]),
        ("3333", &["Trainer.step (train.py:41)", "tensor", "120.0 MiB", "1 of 2 stacks"]),
        ("33333", &["Trainer.step (train.py:41)", "tensor", "40", "120.0 MiB", "1 of 2 stacks"]),
        ("333333j", &["device", "192.0 MiB", "tensors, inside device", "132.0 MiB", "Memory on GPU 0"]),
        ("333333j\r", &["632.0 MiB", "760.0 MiB", "stack 1 of 3"]),
        ("7", &["tensors held", "192.0 MiB", "132.0 MiB", "1.1 GiB by NVML = 132.0 MiB tensors seen"]),
    ] {
        let screen = Ui::new(pytorch(20)).sized(120, 40).after(keys);
        assert_shows(&screen, words);
        assert_hides(&screen, "Trainer.update");
    }
}

#[test]
fn a_mark_lists_the_lines_that_grew() {
    let mut recording = pytorch(20);
    recording.tables.regions.marks.insert(1, crate::model::Mark::default());
    let screen = Ui::new(recording).sized(120, 40).after("333");
    assert_shows(&screen, &["since mark 1", "Trainer.step (train.py:41)", "tensor", "+120.0 MiB"]);
    assert_hides(&screen, "Trainer.update");
}

#[test]
fn a_failure_has_its_cause_and_its_culprit() {
    let mut ui = Ui::new(pytorch_out_of_memory());
    assert_shows(&ui.click("Out of memory"), &["cause", "leak", "Culprit: Trainer.step (train.py:41)"]);
}

#[test]
fn no_page_fails_on_corrupt_tensors() {
    let mut ui = Ui::new(corrupt_pytorch());
    for _ in ui.state.view.pages.clone() {
        assert!(!ui.after("\t").contains(|it| it != '\n' && text::is_active(it)));
    }
}
