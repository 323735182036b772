use std::{
    fs::File,
    io::{Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::fs::OpenOptionsExt,
    },
    time::Instant,
};

use proptest::prelude::*;
use ratatui::{layout::Rect, style::Color};
use rustix::termios::{self, LocalModes};

use super::{
    action::{Action, Motion},
    state::Pane,
    *,
};
use crate::{
    report::{Report, StackCache, fixture::*},
    text,
};

const PATIENCE: Duration = Duration::from_secs(20);

fn live(recording: &Recording) -> Report {
    Report::live(recording, &mut StackCache::default())
}

/// The screen after typing `keys`, with a drawing before each as in the real loop.
fn after(state: &mut State, keys: &str, width: u16, height: u16) -> String {
    let area = Rect::new(0, 0, width, height);
    for action in Keys::default().feed(keys.as_bytes()) {
        draw::screen(state, area, true);
        let _ = state.apply(action);
    }
    let screen = draw::screen(state, area, true);
    let row = |y| (0..width).map(|x| screen[(x, y)].symbol()).collect::<String>().trim_end().to_owned();
    (0..height).map(row).collect::<Vec<_>>().join("\n")
}

fn screen(recording: &Recording, keys: &str, width: u16, height: u16) -> String {
    after(&mut State::new(live(recording)), keys, width, height)
}

#[test]
fn screens_at_named_sizes() {
    let recording = training(40);
    for (name, keys, width, height) in [
        ("overview_80x24", "", 80, 24),
        ("overview_120x40", "", 120, 40),
        ("calls_80x24", "jjz", 80, 24),
        ("pool_stack_80x24", "2G33", 80, 24),
        ("kernels_80x24", "4", 80, 24),
        ("gpu_120x40", "66", 120, 40),
        ("help_80x24", "?", 80, 24),
    ] {
        insta::assert_snapshot!(name, screen(&recording, keys, width, height));
    }
}

#[test]
fn a_scanned_host_without_cuda() {
    insta::assert_snapshot!("host_120x40", screen(&scanned(), "", 120, 40));
    insta::assert_snapshot!("host_leaks_80x24", screen(&scanned(), "2jz", 80, 24));
}

#[test]
fn waiting_without_nvml() {
    let mut recording = waiting();
    recording.meta.nvml_absent = Some("libnvidia-ml.so.1 was not found".into());
    insta::assert_snapshot!(screen(&recording, "", 80, 24));
}

#[test]
fn a_small_terminal_gets_a_message() {
    assert!(screen(&training(4), "", 79, 24).contains("needs 80×24"));
    assert!(screen(&training(4), "", 80, 23).contains("needs 80×24"));
}

#[test]
fn losses_and_the_latest_overhead_are_always_in_sight() {
    let mut recording = training(4);
    recording.total.quality.lost_events = 1234;
    Arc::make_mut(recording.intervals.last_mut().unwrap()).overhead.busiest_thread_ns = TICK_NS / 4;
    for keys in ["", "?", "11", "22", "33", "44", "55", "66", "77"] {
        let screen = screen(&recording, keys, 80, 24);
        assert!(screen.lines().last().unwrap().contains("lost 1,234 · est. overhead 25% · INCOMPLETE"), "{screen}");
    }
}

#[test]
fn a_chosen_row_stays_chosen_when_the_order_changes() {
    let selected = |state: &State| (state.leaks.index, state.leaks.of(&state.report.leaks).unwrap().bytes);
    let mut state = State::new(live(&training(2)));
    after(&mut state, "2jj", 80, 24);
    assert_eq!(selected(&state), (2, 2 * 4 * MIB));
    state.refresh(live(&training(40)));
    assert_eq!(selected(&state), (0, 40 * 4 * MIB));
}

#[test]
fn long_tables_and_deep_stacks_scroll_to_their_ends() {
    let mut recording = training(1);
    let frames: Vec<String> = (0..200).map(|depth| format!("app|depth_{depth}")).collect();
    let stack = add_stack(&mut recording, &frames.iter().map(String::as_str).collect::<Vec<_>>(), None);
    for _ in 0..20_000 {
        add_site(&mut recording, Some(stack), 1, 1);
    }
    let mut state = State::new(live(&recording));
    assert!(after(&mut state, "2G", 80, 24).contains("20,003 of 20,003"));
    assert!(after(&mut state, "33G", 80, 24).contains("depth_199"));
    assert!(after(&mut state, "2k", 80, 24).contains("›depth_0"), "another leak's stack starts at its top");
}

#[test]
fn no_color_leaves_no_colour() {
    let coloured = |colour| {
        let screen = draw::screen(&mut State::new(live(&training(8))), Rect::new(0, 0, 120, 40), colour);
        screen.content.iter().any(|cell| (cell.fg, cell.bg) != (Color::Reset, Color::Reset))
    };
    assert_eq!([true, false].map(coloured), [true, false]);
}

#[test]
fn keys_are_decoded_across_reads() {
    let mut keys = Keys::default();
    assert_eq!(keys.feed(b"\x1b"), []);
    assert_eq!(keys.feed(b"[6"), []);
    assert_eq!(
        keys.feed(b"~\x1bOA2"),
        [Action::Move(Motion::PageDown), Action::Move(Motion::Up), Action::Focus(Pane::Leaks)]
    );
    assert_eq!(keys.feed(b"\x1a\x1b[1;5Q\x1bq8"), [], "Ctrl-Z, Ctrl-F2, Alt-q and 8 mean nothing");
    assert_eq!(keys.feed(b"\x1b[1\x03\x1b"), [Action::Quit]);
    assert_eq!(keys.feed(b""), [Action::Escape]);
}

#[test]
fn escape_closes_the_help_before_it_quits() {
    let mut state = State::new(live(&waiting()));
    assert_eq!(
        [Action::Help, Action::Escape, Action::Escape].map(|key| state.apply(key).is_break()),
        [false, false, true]
    );
}

#[test]
fn only_a_costly_report_of_an_idle_target_skips_intervals() {
    let outdated = |cost_ms, ticks: u64, calls| {
        feed::Built { elapsed_ns: 0, calls: 0, cost: Duration::from_millis(cost_ms) }
            .is_outdated(ticks * TICK_NS, calls)
    };
    assert!(!outdated(0, 0, 1), "no new interval");
    assert!(outdated(1, 1, 0) && outdated(30, 1, 1));
    assert!(!outdated(30, 10, 0) && outdated(30, 20, 0));
}

/// The UI on a pseudo-terminal.
struct Session {
    tui: Tui,
    master: File,
    slave: File,
    recording: Arc<Mutex<Recording>>,
    quit: mpsc::Receiver<()>,
}

impl Session {
    fn start() -> Self {
        let master = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx").unwrap();
        let fd = master.as_raw_fd();
        // SAFETY: `fd` is an open master, and the descriptor that the ioctl returns has no other owner.
        let slave = unsafe {
            assert_eq!(libc::unlockpt(fd), 0);
            let slave = libc::ioctl(fd, libc::TIOCGPTPEER, libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC);
            assert!(slave >= 0);
            File::from_raw_fd(slave)
        };
        let terminal = Terminal::new(slave.try_clone().unwrap(), slave.try_clone().unwrap()).unwrap();
        let (recording, (on_quit, quit)) = (Arc::new(Mutex::new(waiting())), mpsc::channel());
        let tui = Tui::start_on(terminal, recording.clone(), Suppressions::default(), None, move || {
            on_quit.send(()).unwrap()
        })
        .unwrap();
        let session = Self { tui, master, slave, recording, quit };
        read_until(&session.master, b"Waiting");
        assert!(is_raw(&session.slave));
        session
    }
}

fn is_raw(terminal: &File) -> bool {
    !termios::tcgetattr(terminal).unwrap().local_modes.contains(LocalModes::ICANON)
}

fn read_until(mut master: &File, wanted: &[u8]) {
    use rustix::event::{PollFd, PollFlags, poll};
    let (mut seen, mut bytes) = (Vec::new(), [0; 4096]);
    while memchr::memmem::find(&seen, wanted).is_none() {
        let ready = poll(&mut [PollFd::new(master, PollFlags::IN)], Some(&PATIENCE.try_into().unwrap())).unwrap();
        assert_eq!(ready, 1, "only saw {:?}", String::from_utf8_lossy(&seen));
        let length = master.read(&mut bytes).unwrap();
        seen.extend(&bytes[..length]);
    }
}

#[test]
fn each_quit_key_restores_the_terminal_and_tells_the_owner() {
    for key in [b"q", b"\x1b", b"\x03"] {
        let mut session = Session::start();
        session.master.write_all(key).unwrap();
        session.quit.recv_timeout(PATIENCE).unwrap();
        read_until(&session.master, terminal::LEAVE);
        assert!(!is_raw(&session.slave));
    }
}

#[test]
fn it_follows_the_recording_and_the_size_until_it_is_dropped() {
    let session = Session::start();
    *session.recording.lock().unwrap() = training(4);
    read_until(&session.master, b"cudaMalloc");
    termios::tcsetwinsize(&session.master, termios::Winsize { ws_row: 10, ws_col: 40, ws_xpixel: 0, ws_ypixel: 0 })
        .unwrap();
    read_until(&session.master, "40×10".as_bytes());
    drop(session.tui);
    read_until(&session.master, terminal::LEAVE);
    assert!(!is_raw(&session.slave));
    assert_eq!(session.quit.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
}

#[test]
fn a_panic_on_another_thread_restores_the_terminal_and_quits() {
    let session = Session::start();
    session.tui.terminal.restore_on_panic();
    thread::spawn(|| panic!("on purpose")).join().unwrap_err();
    assert!(!is_raw(&session.slave));
    read_until(&session.master, terminal::LEAVE);
    assert_eq!(session.quit.recv_timeout(PATIENCE), Ok(()));
}

#[test]
fn a_hang_up_quits() {
    let session = Session::start();
    drop(session.master);
    assert_eq!(session.quit.recv_timeout(PATIENCE), Ok(()));
}

#[test]
fn a_blocked_terminal_holds_up_neither_the_recording_nor_the_end() {
    let session = Session::start();
    termios::tcflow(&session.slave, termios::Action::OOff).unwrap();
    *session.recording.lock().unwrap() = training(4);
    thread::sleep(3 * TICK);
    let start = Instant::now();
    drop(session.recording.lock().unwrap());
    drop(session.tui);
    assert!(start.elapsed() < PATIENCE && !is_raw(&session.slave));
    termios::tcflow(&session.slave, termios::Action::OOn).unwrap();
    read_until(&session.master, terminal::LEAVE);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_size_keys_or_recording_panics_or_reaches_the_terminal(
        steps in prop::collection::vec(
            (0..5usize, "([1-7jkgGz?\t]|\x1b\\[[56]~){0,4}", prop_oneof![(0..90u16, 0..30u16), (80..200u16, 24..60u16)]),
            1..5,
        )
    ) {
        let mut state = State::new(live(&Recording::default()));
        for (recording, keys, (width, height)) in steps {
            let recordings: [fn() -> Recording; 5] = [corrupt, scanned, waiting, || training(8), Recording::default];
            state.refresh(live(&recordings[recording]()));
            let screen = after(&mut state, &keys, width, height);
            prop_assert!(screen.chars().all(|character| character == '\n' || !text::is_active(character)));
        }
    }
}
