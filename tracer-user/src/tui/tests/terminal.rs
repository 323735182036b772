//! The UI's thread, on a pseudo-terminal.

use std::{
    fs::File,
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
    time::Instant,
};

use rustix::termios::{self, LocalModes};

use crate::{
    report::fixture::*,
    sys::testing::open_pty_slave,
    tui::{terminal, *},
};

const TIMEOUT: Duration = Duration::from_secs(20);

#[test]
fn only_an_idle_target_skips_intervals_and_more_of_them_if_its_report_is_costly() {
    let outdated = |cost_ms, ticks: u64, calls| {
        feed::Built { elapsed_ns: 0, calls: 0, cost: Duration::from_millis(cost_ms) }
            .is_outdated(ticks * TICK_NS, calls)
    };
    assert!(!outdated(0, 0, 1), "no new interval");
    assert!(outdated(1, 1, 1) && outdated(30, 1, 1));
    assert!(!outdated(1, 1, 0) && outdated(1, 2, 0));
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
        let slave = open_pty_slave(&master);
        let terminal = Terminal::new(slave.try_clone().unwrap(), slave.try_clone().unwrap()).unwrap();
        let (recording, (on_quit, quit)) = (Arc::new(Mutex::new(waiting())), mpsc::channel());
        let tui = Tui::start_on(terminal, recording.clone(), Origin::Live, Options::default(), None, move || {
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
        let ready = poll(&mut [PollFd::new(master, PollFlags::IN)], Some(&TIMEOUT.try_into().unwrap())).unwrap();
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
        session.quit.recv_timeout(TIMEOUT).unwrap();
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
    read_until(&session.master, b"needs");
    drop(session.tui);
    read_until(&session.master, terminal::LEAVE);
    assert!(!is_raw(&session.slave));
    assert_eq!(session.quit.recv_timeout(TIMEOUT), Err(mpsc::RecvTimeoutError::Disconnected));
}

#[test]
fn a_panic_on_another_thread_restores_the_terminal_and_quits() {
    let session = Session::start();
    session.tui.terminal.restore_on_panic();
    thread::spawn(|| panic!("on purpose")).join().unwrap_err();
    assert!(!is_raw(&session.slave));
    read_until(&session.master, terminal::LEAVE);
    assert_eq!(session.quit.recv_timeout(TIMEOUT), Ok(()));
}

#[test]
fn a_hang_up_quits() {
    let session = Session::start();
    drop(session.master);
    assert_eq!(session.quit.recv_timeout(TIMEOUT), Ok(()));
}

#[test]
fn a_blocked_terminal_holds_up_neither_the_recording_nor_the_end() {
    let session = Session::start();
    termios::tcflow(&session.slave, termios::Action::OOff).unwrap();
    *session.recording.lock().unwrap() = training(4);
    thread::sleep(3 * run::TICK);
    let start = Instant::now();
    drop(session.recording.lock().unwrap());
    drop(session.tui);
    assert!(start.elapsed() < TIMEOUT && !is_raw(&session.slave));
    termios::tcflow(&session.slave, termios::Action::OOn).unwrap();
    read_until(&session.master, terminal::LEAVE);
}
