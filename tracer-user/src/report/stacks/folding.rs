//! Lays out a stack for people. The user's own frames stay, and each run of framework frames is folded into one line.

use std::sync::Arc;

use crate::{
    report::{Frame, Shown, Stack},
    text::counted,
};

/// The most libraries that a folded line names.
const NAMED_LIBRARIES: usize = 4;

/// One line of a stack in which every fold is open.
pub(crate) struct StackLine<'a> {
    pub shown: Shown<'a>,
    /// The index of the folded line that hides this frame until it is opened.
    pub fold: Option<usize>,
}

impl Stack {
    /// Returns every frame, innermost first, with a [`Shown::Folded`] before each run that starts out hidden.
    ///
    /// A stack with neither a frame of the user's nor an autograd node has only the framework's to show, so there only
    /// the interpreter is folded.
    pub(crate) fn outline(&self) -> Vec<StackLine<'_>> {
        let has_python = self.has_python();
        let is_users = |frame: &Arc<Frame>| match has_python {
            true => frame.is_users_line(),
            false => frame.framework().is_none() && frame.owner.as_ref().is_some_and(|owner| owner.is_application()),
        };
        let has_users = self.is_backward() || self.frames.iter().any(is_users);
        let folds =
            |frame: &Frame| if has_users { frame.framework().is_some() } else { has_python && frame.interpreter };
        let hidden: Vec<_> =
            self.frames.iter().enumerate().map(|(at, it)| at != self.place_index && folds(it)).collect();
        let (mut lines, mut start) = (Vec::new(), 0);
        for run in hidden.chunk_by(|inner, outer| *inner && *outer) {
            let frames = &self.frames[start..start + run.len()];
            let fold = (frames.len() > 1).then_some(lines.len());
            lines.extend(fold.map(|_| StackLine { shown: Shown::Folded(folded_text(frames)), fold: None }));
            let is_place = start == self.place_index;
            lines.extend(frames.iter().map(|frame| StackLine { shown: Shown::Frame { frame, is_place }, fold }));
            start += run.len();
        }
        lines
    }

    /// Returns the lines for a view that cannot open a fold: either every frame, or the stack with its folds closed.
    pub(crate) fn lines(&self, all_frames: bool) -> impl Iterator<Item = Shown<'_>> {
        let is_wanted = move |line: &StackLine| match line.shown {
            Shown::Folded(_) => !all_frames,
            Shown::Frame { .. } => all_frames || line.fold.is_none(),
        };
        self.outline().into_iter().filter(is_wanted).map(|line| line.shown)
    }
}

/// Returns text such as `… 14 frames in torch, libtorch_cpu.so`. The interpreter is named last, as `Python`.
fn folded_text(frames: &[Arc<Frame>]) -> String {
    let mut libraries = Vec::<&str>::new();
    for library in frames.iter().filter(|frame| !frame.interpreter).filter_map(|frame| frame.framework()) {
        // `libc.so.6` and the `libc` that is linked into the program are one library.
        if libraries.iter().all(|known| known.split('.').next() != library.split('.').next()) {
            libraries.push(library);
        }
    }
    libraries.extend((!libraries.is_empty() && frames.iter().any(|frame| frame.interpreter)).then_some("Python"));
    let (count, named) = (frames.len() as u64, libraries[..libraries.len().min(NAMED_LIBRARIES)].join(", "));
    match libraries.len() {
        0 => format!("… {}", counted(count, "interpreter frame")),
        1..=NAMED_LIBRARIES => format!("… {} in {named}", counted(count, "frame")),
        all => format!("… {} in {named} and {} more", counted(count, "frame"), all - NAMED_LIBRARIES),
    }
}

#[cfg(test)]
mod tests {
    use crate::report::{self, Format, Report, Shown, fixture::*};

    const TORCH: &str = "[python]|Module._call_impl|/env/site-packages/torch/nn/modules/module.py|1";
    const EVAL: &str = "python3.12|_PyEval_EvalFrameDefault";
    const ADD: &str = "libtorch_cpu.so|at::add";

    fn report(frames: &[&str]) -> Report {
        let mut recording = host();
        (1..=2).for_each(|bytes| add_heap_site(&mut recording, frames, 1, bytes).allocator = bytes.to_string().into());
        Report::new(&recording)
    }

    fn lines(frames: &[&str]) -> Vec<String> {
        let report = report(frames);
        let text = |shown| match shown {
            Shown::Frame { frame, is_place } => format!("{}{}", if is_place { ">" } else { "" }, frame.name()),
            Shown::Folded(text) => text,
        };
        report.leaks[0].stack.as_ref().unwrap().lines(false).map(text).collect()
    }

    #[test]
    fn runs_of_framework_frames_are_folded_and_name_their_libraries() {
        let (step, main) = ("[python]|step|/src/train.py|14", "[python]|main|/src/train.py|40");
        assert_eq!(
            lines(&[ADD, EVAL, TORCH, TORCH, step, TORCH, main, EVAL, EVAL]),
            [
                "… 4 frames in libtorch_cpu.so, torch, Python",
                ">step",
                "Module._call_impl",
                "main",
                "… 2 interpreter frames"
            ]
        );
        let native = ["libv.so|std::vector<int>::resize", "libv.so|std::__fill", "libv.so|v_open", "app|main"];
        assert_eq!(
            lines(&[&native[..], &["libc.so.6", "libc.so.6|__libc_start_main", "app|_start"]].concat()),
            ["… 2 frames in std", ">v_open", "main", "… 3 frames in libc.so.6"]
        );
    }

    #[test]
    fn a_stack_of_the_backward_pass_is_folded_around_its_node() {
        let node = "libtorch_cpu.so|torch::autograd::generated::MulBackward0::apply";
        let folded = "… 2 frames in libtorch_cpu.so";
        assert_eq!(
            lines(&[ADD, ADD, node, ADD, ADD]),
            [folded, ">torch::autograd::generated::MulBackward0::apply", folded]
        );
    }

    #[test]
    fn the_place_is_never_folded() {
        assert_eq!(lines(&[ADD, ADD, ADD, "app|main"]), [">at::add", "… 2 frames in libtorch_cpu.so", "main"]);
    }

    #[test]
    fn a_stack_without_a_frame_of_the_users_keeps_the_frameworks() {
        assert_eq!(lines(&[ADD, ADD, "libgomp.so.1|work"]), [">at::add", "at::add", "work"]);
        let served = lines(&[ADD, EVAL, EVAL, TORCH, "[python]|run|/env/site-packages/vllm/engine.py|5"]);
        assert_eq!(served, ["at::add", "… 2 interpreter frames", "Module._call_impl", ">run"]);
    }

    #[test]
    fn text_says_once_how_to_see_all_frames_and_html_has_them() {
        let mut report = report(&[ADD, TORCH, "[python]|step|/src/train.py|14"]);
        let counts = |report: &Report, format| {
            let mut out = Vec::new();
            report::write(report, format, &mut out).unwrap();
            let text = String::from_utf8(out).unwrap();
            ["2 frames in", "--all-frames", "at::add"].map(|words| text.matches(words).count())
        };
        assert_eq!(counts(&report, Format::Text), [2, 1, 0]);
        assert!(matches!(counts(&report, Format::Html), [1, 0, frames] if frames > 0));
        report.all_frames = true;
        assert_eq!(counts(&report, Format::Text), [0, 0, 2]);
    }
}
