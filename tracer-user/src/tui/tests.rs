mod handles;
mod regions;
mod stacks;
mod tensors;
mod terminal;

use proptest::prelude::*;
use ratatui::{buffer::Buffer, layout::Rect, style::Color};

use super::{
    feed::Feed,
    keys::{Key, Keys},
    look::{Appearance, Theme},
    state::{Effect, State},
    view::Request,
    *,
};
use crate::{report::fixture::*, text};

const USUAL: Appearance = Appearance { theme: Theme::Terminal, ascii: false, mouse: true };
const ESCAPE: &str = "\x1b";

/// The loop of `run`, without a terminal.
struct Ui {
    recording: Arc<Mutex<Recording>>,
    feed: Feed,
    state: State,
    area: Rect,
    effects: Vec<Effect>,
}

impl Ui {
    fn new(recording: Recording) -> Self {
        let recording = Arc::new(Mutex::new(recording));
        let mut feed = Feed::new(recording.clone(), Origin::Live, Suppressions::default());
        let state = State::new(feed.view(Request::default()), USUAL);
        Self { recording, feed, state, area: Rect::new(0, 0, 80, 24), effects: Vec::new() }
    }

    fn sized(self, width: u16, height: u16) -> Self {
        Self { area: Rect::new(0, 0, width, height), ..self }
    }

    fn grow_to(&mut self, recording: Recording) -> String {
        *self.recording.lock().unwrap() = recording;
        if self.feed.has_news() {
            self.state.refresh(self.feed.view(self.state.request()));
        }
        self.after("")
    }

    /// Once the source files that it shows have been read, and its flame graph built.
    fn buffer(&mut self) -> Buffer {
        let screen = draw::screen(&mut self.state, self.area);
        if !self.state.flame.poll(Duration::from_secs(60)) && self.state.sources.reads() == 0 {
            return screen;
        }
        while self.state.sources.reads() > 0 {
            self.state.sources.poll();
            thread::yield_now();
        }
        self.buffer()
    }

    fn press(&mut self, key: Key) {
        self.buffer();
        self.effects.extend(self.state.press(key));
        self.feed.serve(&mut self.state);
    }

    /// The screen after typing `keys`.
    fn after(&mut self, keys: &str) -> String {
        let mut decoder = Keys::default();
        [decoder.feed(keys.as_bytes()), decoder.feed(b"")].concat().into_iter().for_each(|key| self.press(key));
        let (screen, area) = (self.buffer(), self.area);
        let row = |y| (0..area.width).map(|x| screen[(x, y)].symbol()).collect::<String>().trim_end().to_owned();
        (0..area.height).map(row).collect::<Vec<_>>().join("\n")
    }

    /// On the first place that shows `words`.
    fn click(&mut self, words: &str) -> String {
        let screen = self.after("");
        let found =
            screen.lines().enumerate().find_map(|(y, line)| Some((line[..line.find(words)?].chars().count(), y)));
        let (x, y) = found.unwrap_or_else(|| panic!("no {words} in\n{screen}"));
        self.after(&format!("\x1b[<0;{};{}M", x + 1, y + 1))
    }
}

#[track_caller]
fn assert_shows(screen: &str, words: &[&str]) {
    let mut rest = screen;
    for word in words {
        rest = rest.split_once(word).unwrap_or_else(|| panic!("no {word:?} at its place in\n{screen}")).1;
    }
}

#[track_caller]
fn assert_hides(screen: &str, word: &str) {
    assert!(!screen.contains(word), "{word:?} is in\n{screen}");
}

#[test]
fn screens_at_named_sizes() {
    for (name, keys, width, height) in [
        ("overview_80x24", "", 80, 24),
        ("overview_120x40", "", 120, 40),
        ("calls_80x24", "2jj", 80, 24),
        ("leaks_120x40", "3", 120, 40),
        ("flame_80x24", "33", 80, 24),
        ("pool_stack_80x24", "3G\r", 80, 24),
        ("kernels_80x24", "4", 80, 24),
        ("gpu_120x40", "6", 120, 40),
        ("processes_80x24", "7", 80, 24),
        ("help_80x24", "3?", 80, 24),
    ] {
        insta::assert_snapshot!(name, Ui::new(training(40)).sized(width, height).after(keys));
    }
}

#[test]
fn a_scanned_host_without_cuda() {
    insta::assert_snapshot!("host_120x40", Ui::new(scanned()).sized(120, 40).after(""));
    insta::assert_snapshot!("host_leaks_80x24", Ui::new(scanned()).after("3j"));
}

#[test]
fn waiting_without_nvml() {
    let mut recording = waiting();
    recording.meta.nvml_absent = Some("libnvidia-ml.so.1 was not found".into());
    insta::assert_snapshot!(Ui::new(recording).after(""));
}

#[test]
fn a_small_terminal_gets_a_message() {
    assert_shows(&Ui::new(training(4)).sized(79, 24).after(""), &["needs 80×24"]);
    assert_shows(&Ui::new(training(4)).sized(80, 23).after(""), &["needs 80×24"]);
}

#[test]
fn losses_and_the_latest_overhead_are_always_in_sight() {
    let mut recording = training(4);
    recording.total.quality.lost_events = 1234;
    Arc::make_mut(recording.intervals.last_mut().unwrap()).overhead.busiest_thread_ns = TICK_NS / 4;
    let mut ui = Ui::new(recording);
    let pages = ui.state.view.pages.len();
    for keys in ["\t"].repeat(pages).into_iter().chain(["3\r", "?", "?e", "ef"]) {
        assert_shows(ui.after(keys).lines().last().unwrap(), &["lost 1,234 · est. overhead 25% · INCOMPLETE"]);
    }
}

#[test]
fn a_chosen_row_stays_chosen_when_the_order_changes() {
    let mut ui = Ui::new(training(2));
    assert_shows(&ui.after("3jj"), &["load_weights", "›load_batch", "8.0 MiB", "3 of 3"]);
    assert_shows(&ui.grow_to(training(40)), &["›load_batch", "160.0 MiB", "load_weights", "1 of 3"]);
}

#[test]
fn an_open_row_follows_the_run_and_says_when_it_has_gone() {
    let mut ui = Ui::new(training(2));
    assert_shows(&ui.after("3G\rj"), &["8.0 MiB in 2 blocks", "train.c:47 ─"]);
    assert_shows(&ui.grow_to(training(40)), &["160.0 MiB in 40 blocks", "train.c:47 ─"]);
    let mut freed = training(41);
    freed.tables.sites.pop_first();
    assert_shows(&ui.grow_to(freed), &["160.0 MiB in 40 blocks", "this row has gone"]);
}

#[test]
fn long_tables_and_deep_stacks_scroll_to_their_ends() {
    let mut recording = training(1);
    let frames: Vec<String> = (0..200).map(|depth| format!("app|depth_{depth}")).collect();
    let stack = add_stack(&mut recording, &frames.iter().map(String::as_str).collect::<Vec<_>>(), None);
    for device in 0..20_000 {
        add_site(&mut recording, Some(stack), 1, 1).ledger.device = Some(device);
    }
    let mut ui = Ui::new(recording);
    assert_shows(&ui.after("3G"), &["20,003 of 20,003"]);
    assert_shows(&ui.after("\rG"), &["depth_199"]);
    assert_shows(&ui.after("/depth_77\r"), &["╭ app ", "depth_77"]);
    assert_shows(&ui.after("\rk\r"), &["›depth_0"]);
}

#[test]
fn any_column_sorts_both_ways() {
    let mut ui = Ui::new(training(40));
    assert_shows(&ui.after("2>"), &["function▲", "cudaLaunchKernel", "cudaMalloc", "cudaMemcpy", "cudaStream"]);
    assert_shows(&ui.after(">"), &["count▼", "4,000", "2,000", "1,200", " 40 "]);
    assert_shows(&ui.after("r"), &["count▲", " 40 ", "1,200", "2,000", "4,000"]);
    assert_shows(&ui.after(">r"), &["bytes▲", "cudaMalloc", "cudaMemcpy", "cudaStream"]);
    assert_hides(&ui.after("<<<"), "▼");
}

#[test]
fn a_filter_looks_into_stacks_and_says_what_it_hides() {
    let mut ui = Ui::new(training(40));
    let screen = ui.after("3fRUN_EPOCHq\x7f\r");
    assert_shows(&screen, &["›load_batch", "filter \"RUN_EPOCH\" hides 2", "1 of 1"]);
    assert_hides(&screen, "load_weights");
    assert_shows(&ui.after("3"), &["all 160.0 MiB"]);
    assert_shows(&ui.after(ESCAPE), &["all 244.0 MiB"]);
    assert_eq!(ui.effects, [], "neither the q that was typed nor this Esc quits");
    ui.after(ESCAPE);
    assert_eq!(ui.effects, [Effect::Quit]);
}

#[test]
fn a_search_goes_round_the_matches() {
    let mut ui = Ui::new(training(40));
    assert_shows(&ui.after("2/cudam\r"), &["›cudaMemcpyAsync", "•cudaMalloc"]);
    assert_shows(&ui.after("n"), &["›cudaMalloc"]);
    assert_shows(&ui.after("n"), &["›cudaMemcpyAsync"]);
    assert_shows(&ui.after("N"), &["›cudaMalloc"]);
    assert_shows(&ui.after("/zzz"), &["No match for \"zzz\""]);
}

#[test]
fn a_pause_holds_every_page() {
    let mut ui = Ui::new(training(2));
    ui.after("p");
    assert_shows(&ui.grow_to(training(40)), &["PAUSED", "1.00 s"]);
    assert_shows(&ui.after("2"), &["cudaLaunchKernel", " 200 "]);
    assert_shows(&ui.after("p"), &["20.0 s", "cudaLaunchKernel", "4,000"]);
}

#[test]
fn the_mouse_turns_pages_sorts_selects_and_opens() {
    let mut ui = Ui::new(training(40));
    assert_shows(&ui.click("cudaMemcpyAsync"), &["Functions", "›cudaMemcpyAsync"]);
    ui.click("Memory");
    assert_shows(&ui.click("blocks"), &["blocks▼"]);
    assert_shows(&ui.click("load_weights"), &["›load_weights", "2 of 3"]);
    assert_shows(&ui.after("\x1b[<64;1;1M"), &["1 of 3"]);
    assert_shows(&ui.click("load_batch"), &["160.0 MiB in 40 blocks", "Esc back"]);
    ui.click("Esc back");
    assert_shows(&ui.click("Flame"), &["all 244.0 MiB"]);
    ui.after("e");
    assert_hides(&ui.click("quit"), "Export into");
    assert_eq!(ui.effects, [], "a click beside a menu only closes it");
}

#[test]
fn the_flame_graph_adds_up_zooms_and_keeps_its_frame() {
    let mut ui = Ui::new(training(40));
    assert_shows(&ui.after("33"), &["main 224.0 MiB", "›load_batch", "160.0 MiB, 66% of all: load_batch"]);
    assert_shows(&ui.after("kl"), &["64.0 MiB, 26% of all: load_weights"]);
    assert_hides(&ui.after("z"), "run_epoch");
    assert_shows(&ui.grow_to(training(108)), &["›load_weights 64.0 MiB", "12% of all", "zoomed"]);
    assert_shows(&ui.after("k\r"), &["496.0 MiB was outstanding, in 2 rows", "load_batch", "stack 1 of 2"]);
    assert_shows(&ui.after("l"), &["load_weights", "stack 2 of 2"]);
}

#[test]
fn the_flame_graph_tells_namesakes_apart_and_finds_the_smallest_frame() {
    let models = |ticks| {
        let mut recording = training(ticks);
        for (file, inner, bytes) in [("a", "wide", 3072 * MIB), ("b", "narrow", 1024 * MIB), ("c", "speck", 1)] {
            let frames = [format!("app|{inner}"), format!("[python]|forward|/{file}.py|1")];
            let stack = add_stack(&mut recording, &frames.each_ref().map(String::as_str), None);
            add_site(&mut recording, Some(stack), 1, bytes);
        }
        recording
    };
    let mut ui = Ui::new(models(1));
    assert_shows(&ui.after("33klz"), &["›forward 1.0 GiB", "narrow"]);
    assert_shows(&ui.grow_to(models(2)), &["›forward 1.0 GiB", "narrow", "zoomed"]);
    assert_shows(&ui.after("/speck\r"), &["1 B, <0.01% of all: speck"]);
}

#[test]
fn the_heat_map_shows_when_calls_slowed_down() {
    let mut recording = training(0);
    let intervals = [1_500, 1_500, 900_000].into_iter().zip(0..).map(|(ns, tick)| crate::model::Interval {
        start_ns: tick * TICK_NS,
        end_ns: (tick + 1) * TICK_NS,
        calls: [((PROCESS, function("cudaFree")), stats(&[ns; 9], None))].into(),
        ..Default::default()
    });
    recording.apply(crate::model::Delta { intervals: intervals.collect(), ..Default::default() });
    let screen = Ui::new(recording).after("2");
    let mut hot = screen.lines().filter_map(|line| line.split("││").nth(1)).filter(|map| map.contains('█'));
    assert!(hot.next().unwrap().ends_with("          ███████████│"), "{screen}");
    assert!(hot.next().unwrap().starts_with("  1µs┤██████████████████████ ") && hot.next().is_none(), "{screen}");
}

#[test]
fn a_stack_shows_its_source_where_the_file_exists() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "void grow(void) {\n\tcudaMalloc(&block, 9); // \x1b[2J\n}\n").unwrap();
    let (mut recording, path) = (training(1), file.path().display());
    let frames = [format!("app|grow|{path}|2"), format!("app|main|{path}|9"), "app|start|/no/such.c|1".into()];
    let stack = add_stack(&mut recording, &frames.each_ref().map(String::as_str), None);
    add_site(&mut recording, Some(stack), 1, 1024 * MIB);
    let mut ui = Ui::new(recording);
    assert_shows(&ui.after("3"), &["›grow", r"└ cudaMalloc(&block, 9); // \u{1b}[2J"]);
    assert_shows(&ui.after("\r"), &[" 1  void grow", "›2      cudaMalloc(&block", " 3  }", "newer than the run"]);
    assert_shows(&ui.after("j"), &["has no line 9"]);
    assert_shows(&ui.after("j"), &["it is not on this machine"]);
}

#[test]
fn every_page_can_do_without_colour_and_unicode() {
    let mut ui = Ui::new(regions::with_regions(8)).sized(120, 40);
    let is_coloured =
        |screen: Buffer| screen.content.iter().any(|cell| (cell.fg, cell.bg) != (Color::Reset, Color::Reset));
    assert!(is_coloured(ui.buffer()));
    ui.state.appearance = Appearance { theme: Theme::Mono, ascii: true, mouse: true };
    for keys in ["\t"].repeat(ui.state.view.pages.len()).into_iter().chain(["3>\r", "?"]) {
        let screen = ui.after(keys);
        assert!(screen.is_ascii() && !is_coloured(ui.buffer()), "{screen}");
        assert_hides(&screen.replace("? help", ""), "?");
    }
}

#[test]
fn a_theme_with_its_own_background_leaves_nothing_to_the_terminal() {
    let mut ui = Ui::new(training(8));
    for theme in ["dark", "light"] {
        assert_shows(&ui.after("t"), &["--theme", theme]);
        let is_own = |cell: &ratatui::buffer::Cell| matches!((cell.fg, cell.bg), (Color::Indexed(fg), Color::Indexed(bg)) if fg != bg);
        assert!(ui.buffer().content.iter().all(is_own));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

    #[test]
    fn no_size_keys_or_recording_panics_or_reaches_the_terminal(
        steps in prop::collection::vec(
            (
                0..5usize,
                "[1-8]([1-8jkhlgGz?\t\r<>rf/nNpwPDe a]|\x1b\\[[56]~|\x1b\\[<0;[1-7][0-9];1?[1-9]M){0,6}",
                prop_oneof![1 => (0..90u16, 0..30u16), 3 => (80..140u16, 24..45u16)],
            ),
            1..5,
        )
    ) {
        let mut ui = Ui::new(Recording::default());
        for (recording, keys, (width, height)) in steps {
            let recordings: [fn() -> Recording; 5] = [corrupt, scanned, waiting, || regions::with_regions(8), Recording::default];
            ui = ui.sized(width, height);
            ui.grow_to(recordings[recording]());
            let screen = ui.after(&keys);
            prop_assert!(screen.chars().all(|character| character == '\n' || !text::is_active(character)));
        }
    }
}

#[test]
fn every_page_and_row_of_a_corrupt_capture_is_drawn() {
    for (width, height) in [(80, 24), (130, 40)] {
        let mut ui = Ui::new(corrupt()).sized(width, height);
        for _ in ui.state.view.pages.clone() {
            for keys in ["\t", "\r", "l\rG\r", "\r>", "r"] {
                let screen = ui.after(keys);
                assert!(screen.chars().all(|character| character == '\n' || !text::is_active(character)), "{screen}");
            }
        }
    }
}

#[test]
fn a_window_narrows_the_calls_and_moves_with_the_run() {
    let mut ui = Ui::new(training(40));
    assert_shows(&ui.after("2wj\r"), &["last 10 s", "cudaLaunchKernel", "2,000", "Filtered to the time from 10.0 s"]);
    ui.after("j");
    assert_shows(&ui.grow_to(training(50)), &["cudaLaunchKernel", "2,000", "15.0 s to 25.0 s"]);
    assert_eq!(ui.feed.copy(ui.state.scope).unwrap().intervals.len(), 20);
    assert_shows(&ui.after("wg\r"), &["cudaLaunchKernel", "5,000"]);
}

#[test]
fn a_window_leaves_a_mass_of_single_calls_to_the_export() {
    use crate::model::{CallRun, Delta};
    let mut recording = training(40);
    recording.meta.run.keep_calls = Some(1_000_000);
    let last = recording.calls.newest().next().unwrap();
    recording.apply(Delta { calls: CallRun::all(0, std::iter::repeat_n(last, 100_000)), ..Delta::default() });
    let mut ui = Ui::new(recording);
    assert_shows(&ui.after("2wj\r"), &["last 10 s", "cudaLaunchKernel", "2,000"]);
    assert_eq!(ui.state.view.report.events.kept, 0);
    assert_eq!(ui.feed.copy(ui.state.scope).unwrap().calls.kept(), 100_000 + 20);
}

#[test]
fn a_process_or_a_device_narrows_the_leaks() {
    let (mut recording, second) = (training(4), crate::target::ProcessId(1));
    let process = crate::model::Process { pid: crate::target::Pid(77), ..recording.meta.processes[&PROCESS].clone() };
    recording.meta.processes.insert(second, process);
    let weights = recording.tables.sites.values_mut().nth(1).unwrap();
    (weights.ledger.process, weights.ledger.device) = (second, Some(3));
    recording.tables.ledgers.insert(weights.ledger, weights.totals);
    for (keys, badge) in [("3PG\r", "pid 77"), ("3DG\r", "device 3")] {
        let screen = Ui::new(recording.clone()).after(keys);
        assert_shows(&screen, &[badge, "›load_weights", "1 of 1"]);
        assert_hides(&screen, "load_batch");
    }
    assert_shows(&Ui::new(recording).after("3PG\rDj\r"), &["load_weights", "1 of 3", "Back to the whole run"]);
}
