//! What surrounds the page, or stands in for it.

use ratatui::{
    layout::{Margin, Rect},
    text::{Line, Span},
};

use super::{MIN_SIZE, canvas::Canvas};
use crate::{
    report::or_unknown,
    text::{self, count, counted, duration},
    topics::sampling::rows::error_text,
    tui::{
        action::{Action, Purpose, Side, Topic},
        pages::{Page, Tab},
        state::State,
        style::{ACCENT, ALERT, BOLD, CYAN, DIM, GREEN, MAGENTA, ORANGE, PLAIN, elided, fitted, reversed, space, span},
        view::{Origin, Window},
    },
};

/// From this overhead on, the status line offers sampling.
const HIGH_OVERHEAD_PERCENT: f64 = 5.0;

pub fn header(canvas: &mut Canvas, area: Rect, state: &State) {
    let (view, scope) = (&state.view, state.view.request.scope);
    let mut processes = view.whole.processes.iter().filter(|(id, ..)| scope.process.is_none_or(|chosen| chosen == *id));
    let (first, others) = (processes.next(), processes.count());
    let pids = first.map_or(String::new(), |(_, pid, _)| match others {
        0 => format!(" pid {pid} "),
        _ => format!(" pid {pid} +{others} "),
    });
    // Blocks are not kept by time, nor calls by device.
    let tab = state.page.tab();
    let window = scope.window.text() + if matches!(tab, Tab::Overview | Tab::Memory) { ", except blocks" } else { "" };
    let only_memory = if tab == Tab::Memory { "" } else { "'s memory" };
    // Whatever narrows the numbers is always in sight.
    let badges = [
        state.paused.then(|| ("PAUSED".into(), Action::Pause)),
        (scope.window != Window::Whole).then_some((window, Action::Menu(Topic::Window))),
        scope.process.map(|_| ("alone".into(), Action::Menu(Topic::Process))),
        scope.device.map(|device| (format!("device {device}{only_memory}"), Action::Menu(Topic::Device))),
    ];
    let badges = badges.into_iter().flatten().flat_map(|(words, action): (String, _)| {
        [(span(format!(" {words} "), reversed(ORANGE)), Some(action)), (space(1), None)]
    });
    let name = [(span(" gputrace ", reversed(ACCENT)), None), (span(pids, BOLD), Some(Action::Menu(Topic::Process)))];
    let rest = canvas.buttons(area, name.into_iter().chain(badges));

    let saved = span(if view.origin == Origin::Saved { " saved" } else { "" }, DIM);
    let elapsed = span(format!(" {:>7} ", duration(view.whole.elapsed_ns)), BOLD);
    let Some(room) = usize::from(rest.width).checked_sub(saved.width() + elapsed.width()) else { return };
    let label = view.report.run.label.as_ref().map(|label| format!(" {label} ")).unwrap_or_default();
    let label = elided(&span(label, reversed(MAGENTA.patch(BOLD))), room);
    let command = span(first.map_or("", |(.., command)| command), PLAIN);
    canvas.line(rest, 0, elided(&command, room.saturating_sub(label.width() + 1)));
    canvas.line(rest, 0, Line::from(vec![label, saved, elapsed]).right_aligned());
}

pub fn tabs(canvas: &mut Canvas, area: Rect, state: &State) {
    let gap = if area.width >= 100 { " " } else { "" };
    let buttons = Tab::ALL.into_iter().flat_map(|tab| {
        let [number, name] = if tab == state.page.tab() { [reversed(CYAN), reversed(ACCENT)] } else { [ACCENT, PLAIN] };
        let parts = [span(format!(" {} ", tab.number()), number), span(format!("{} ", tab.name()), name)];
        parts.map(|part| (part, Some(Action::Tab(tab)))).into_iter().chain([(span(gap, PLAIN), None)])
    });
    canvas.buttons(area, buttons);
}

/// The box that the keys act on, with the tab's pages in its border. Returns the room in it.
pub fn page_frame(canvas: &mut Canvas, area: Rect, state: &State, caption: &str) -> Rect {
    let inner = canvas.focused_frame(area, "");
    let mut pages = state.view.pages_of(state.page.tab());
    if !pages.contains(&state.page) {
        pages.push(state.page);
    }
    let buttons: Vec<_> = pages
        .into_iter()
        .map(|page| (span(format!(" {} ", page.name()), if page == state.page { ACCENT } else { DIM }), page))
        .collect();
    // If they do not all fit, the first make way for the current one.
    let current = buttons.iter().position(|(_, page)| *page == state.page).unwrap_or(0);
    let width = |from: &usize| buttons[*from..=current].iter().map(|(label, _)| label.width() + 1).sum::<usize>();
    let first = (0..current).find(|from| width(from) < inner.width.into()).unwrap_or(current);
    let buttons = buttons.into_iter().skip(first);
    let buttons = buttons.flat_map(|(label, page)| [(label, Some(Action::Page(page))), (span("─", CYAN), None)]);
    let rest = canvas.buttons(Rect { y: area.y, height: 1, ..inner }, buttons);
    if (1..usize::from(rest.width).saturating_sub(2)).contains(&caption.len()) {
        canvas.on_border(area, 0, span(caption, DIM).into(), true);
    }
    inner
}

pub fn status(canvas: &mut Canvas, area: Rect, state: &State) {
    let (area, report) = (area.inner(Margin::new(1, 0)), &state.view.report);
    let lost = state.view.whole.lost_events;
    let overhead = report.overhead.as_ref().and_then(|overhead| match state.view.origin {
        Origin::Live => overhead.latest_percent,
        Origin::Saved => overhead.busiest_thread_percent,
    });
    let is_live = state.view.origin == Origin::Live;
    let is_high = is_live && !report.run.sampled && overhead.is_some_and(|percent| percent >= HIGH_OVERHEAD_PERCENT);
    let mut facts = vec![
        span(format!("lost {}", count(lost)), if lost == 0 { GREEN } else { ALERT }),
        span(format!("est. overhead {}", or_unknown(overhead, text::percent)), if is_high { ORANGE } else { PLAIN }),
    ];
    let error = report.sampling.as_ref().and_then(|sampling| sampling.error_percent).map(error_text);
    let mode = if report.run.sampled { "SAMPLED" } else { "WAS SAMPLED" };
    let mode = [Some(mode.into()), error].into_iter().flatten().collect::<Vec<_>>().join(" ");
    facts.extend((report.run.sampled || report.sampling.is_some()).then(|| span(mode, reversed(CYAN))));
    facts.extend((report.quality.has_missed || lost > 0).then(|| span("INCOMPLETE", reversed(ALERT))));
    facts.extend(is_high.then(|| span("HIGH: x samples", reversed(ORANGE))));
    let suppressed = report.suppressed.iter().map(|row| row.rows).sum();
    for (number, words) in [
        (suppressed, format!("{} suppressed", count(suppressed))),
        (report.quality.notes.len() as u64, counted(report.quality.notes.len() as u64, "note")),
    ] {
        facts.extend((number > 0).then(|| span(format!("{words} ({})", Tab::Notes.number()), MAGENTA)));
    }
    let facts = fitted(facts, area.width);
    canvas.on_click(Rect { width: facts.width() as u16, ..area }, 0, Action::Page(Page::NOTES));

    let (mut buttons, mut room) = (Vec::new(), usize::from(area.width).saturating_sub(facts.width()));
    for (key, meaning, action) in
        [("q", "quit", Action::Quit), ("?", "help", Action::Help)].into_iter().chain(hints(state))
    {
        let hint = [space(2), span(format!("{key} "), ACCENT), span(meaning, DIM)];
        if let Some(left) = room.checked_sub(hint.iter().map(Span::width).sum()) {
            buttons.splice(..0, hint.into_iter().zip([None, Some(action), Some(action)]));
            room = left;
        }
    }
    let taken = (facts.width() + room) as u16;
    canvas.line(area, 0, facts);
    canvas.buttons(Rect { x: area.x + taken, width: area.width - taken, ..area }, buttons);
}

/// The most useful first.
fn hints(state: &State) -> Vec<(&'static str, &'static str, Action)> {
    let mut hints = match &state.drill {
        Some(drill) if drill.detail.traces.len() > 1 => {
            vec![("Esc", "back", Action::Escape), ("←→", "stack", Action::Sideways(Side::Forward))]
        }
        Some(_) => vec![("Esc", "back", Action::Escape)],
        None if state.page == Page::NOTES => Vec::new(),
        None if state.page.is_flame() => vec![("Enter", "open", Action::Open), ("z", "zoom", Action::Zoom)],
        None => vec![("Enter", "open", Action::Open), ("f", "filter", Action::Prompt(Purpose::Filter))],
    };
    if state.drill.is_none() && state.view.list(state.page).is_some_and(|list| list.is_tree()) {
        hints.insert(0, ("Space", "fold", Action::Fold));
    } else if state.page == Page::PROCESSES && state.view.whole.processes.len() > 1 {
        hints.insert(0, ("P", "choose one", Action::Menu(Topic::Process)));
    }
    hints.push(("e", "export", Action::Menu(Topic::Export)));
    if state.view.origin == Origin::Live {
        hints
            .extend([("m", "mark", Action::Mark), ("p", if state.paused { "resume" } else { "pause" }, Action::Pause)]);
    }
    hints.extend([("w", "window", Action::Menu(Topic::Window)), ("/", "search", Action::Prompt(Purpose::Search))]);
    if state.view.origin == Origin::Live {
        let other = if state.view.report.run.sampled { "exact" } else { "sample" };
        hints.extend([("d", "dump", Action::Dump), ("x", other, Action::Switch)]);
    }
    hints
}

pub fn too_small(canvas: &mut Canvas, area: Rect, state: &State) {
    let meanwhile = if state.view.origin == Origin::Live { "Tracing goes on; " } else { "" };
    let text = format!(
        "The terminal is {}×{}, and gputrace needs {}×{}. {meanwhile}q quits.",
        area.width, area.height, MIN_SIZE.width, MIN_SIZE.height
    );
    canvas.message(area, &text);
}
