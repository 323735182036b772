//! Keys become actions.

use super::{
    export::Format,
    keys::Key,
    pages::{Page, Tab},
    view::Window,
};
use crate::target::ProcessId;

/// What `?` shows.
pub const HELP: [(&str, &str); 22] = [
    ("1-8", "go to a tab; again, to its next page"),
    ("Tab, Shift-Tab", "next or previous page"),
    ("→ ←, l h", "the same; in a flame graph or among stacks, move sideways"),
    ("↓ ↑, j k", "select or scroll; also PgDn, PgUp, Home, End, g, G"),
    ("Enter", "open the row: its stacks, with their source"),
    ("Esc", "go back, or clear a search or filter; failing that, quit"),
    ("z", "give the table the whole screen; zoom a flame graph"),
    ("Space", "fold or unfold a branch of the task tree, or library frames"),
    ("> <, r", "sort by the next or previous column; reverse"),
    ("f", "filter: keep the rows whose names or frames hold a text"),
    ("/, n N", "search for a text; next or previous match"),
    ("p", "pause the screen; tracing goes on"),
    ("m", "set a mark, to see what grows from here on"),
    ("d", "dump: read every thread's stack, and what holds the memory"),
    ("w", "choose the whole run or a recent window"),
    ("P, D", "choose a process; choose a device"),
    ("e", "export what is chosen, now, into the working folder"),
    ("s", "with --scan, pause the target and scan it"),
    ("x", "switch between sampled and exact tracing"),
    ("t, M", "next theme; mouse off or on (off, the terminal selects text)"),
    ("Ctrl-L", "redraw"),
    ("q, Ctrl-C", "quit, which ends tracing"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Quit,
    /// Closes whatever was opened last, and otherwise quits.
    Escape,
    Help,
    Redraw,
    Scan,
    Mark,
    Dump,
    /// Switches between sampled and exact tracing.
    Switch,
    Pause,
    Theme,
    Mouse,
    Tab(Tab),
    Page(Page),
    NextPage(Side),
    Sideways(Side),
    Move(Motion),
    Open,
    Zoom,
    Fold,
    NextSort(Side),
    Sort(usize),
    Reverse,
    Prompt(Purpose),
    NextMatch(Side),
    Menu(Topic),
    Choose(Choice),
    /// A click on the row at this place of a page's table.
    Row(Page, usize),
    /// A click on a frame, of the open stack or of the flame graph.
    Frame(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    Up,
    Down,
    PageUp,
    PageDown,
    First,
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Back,
    Forward,
}

impl Side {
    /// The neighbour of `at` in a ring of `length`.
    pub fn step(self, at: usize, length: usize) -> usize {
        let steps = if self == Self::Forward { 1 } else { length.saturating_sub(1) };
        (at + steps).checked_rem(length).unwrap_or(0)
    }

    /// Every place in a ring of `length`, from the neighbour of `at` round to `at`.
    pub fn round(self, at: usize, length: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(at), move |at| Some(self.step(*at, length))).skip(1).take(length)
    }
}

/// What a text is typed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Filter,
    Search,
}

/// What a menu is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Window,
    Process,
    Device,
    Export,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Window(Window),
    Process(Option<ProcessId>),
    Device(Option<u32>),
    Export(Format),
}

pub fn action(key: Key) -> Option<Action> {
    Some(match key {
        Key::Char('q' | 'Q') | Key::Control(b'c') => Action::Quit,
        Key::Escape => Action::Escape,
        Key::Char('?') => Action::Help,
        Key::Control(b'l') => Action::Redraw,
        Key::Char('s') => Action::Scan,
        Key::Char('m') => Action::Mark,
        Key::Char('d') => Action::Dump,
        Key::Char('x') => Action::Switch,
        Key::Char('p') => Action::Pause,
        Key::Char('t') => Action::Theme,
        Key::Char('M') => Action::Mouse,
        Key::Char(digit @ '1'..='9') => Action::Tab(*Tab::ALL.get(digit as usize - '1' as usize)?),
        Key::Tab => Action::NextPage(Side::Forward),
        Key::BackTab => Action::NextPage(Side::Back),
        Key::Right | Key::Char('l') => Action::Sideways(Side::Forward),
        Key::Left | Key::Char('h') => Action::Sideways(Side::Back),
        Key::Up | Key::Char('k') | Key::WheelUp => Action::Move(Motion::Up),
        Key::Down | Key::Char('j') | Key::WheelDown => Action::Move(Motion::Down),
        Key::PageUp | Key::Control(b'b' | b'u') => Action::Move(Motion::PageUp),
        Key::PageDown | Key::Control(b'f' | b'd') => Action::Move(Motion::PageDown),
        Key::Home | Key::Char('g') => Action::Move(Motion::First),
        Key::End | Key::Char('G') => Action::Move(Motion::Last),
        Key::Enter => Action::Open,
        Key::Char('z') => Action::Zoom,
        Key::Char(' ') => Action::Fold,
        Key::Char('>' | '.') => Action::NextSort(Side::Forward),
        Key::Char('<' | ',') => Action::NextSort(Side::Back),
        Key::Char('r') => Action::Reverse,
        Key::Char('f') => Action::Prompt(Purpose::Filter),
        Key::Char('/') => Action::Prompt(Purpose::Search),
        Key::Char('n') => Action::NextMatch(Side::Forward),
        Key::Char('N') => Action::NextMatch(Side::Back),
        Key::Char('w') => Action::Menu(Topic::Window),
        Key::Char('P') => Action::Menu(Topic::Process),
        Key::Char('D') => Action::Menu(Topic::Device),
        Key::Char('e') => Action::Menu(Topic::Export),
        _ => return None,
    })
}
