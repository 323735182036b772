//! A flame graph, with its root at the top.

use ratatui::{
    layout::{
        Constraint::{Fill, Length},
        Rect,
    },
    text::Line,
};

use super::{
    canvas::{Canvas, beyond},
    chrome, rows, table,
};
use crate::{
    report::FrameKind,
    text::percent,
    tui::{
        action::Action,
        flame::Graph,
        needle::Needle,
        pages::Page,
        state::State,
        style::{ACCENT, BLUE, BOLD, DIM, GREEN, MAGENTA, ORANGE, PLAIN, RED, elided, reversed, space, span},
    },
};

pub fn flame(canvas: &mut Canvas, area: Rect, state: &mut State) {
    let measure = state.page.measure().unwrap_or_default();
    let title = measure.title();
    let inner = chrome::page_frame(canvas, area, state, &(title[..1].to_lowercase() + &title[1..]));
    if let Some((list, cursor)) = state.cursors.of(Page::LEAKS, &state.view).filter(|_| !measure.is_time()) {
        table::filter_badge(canvas, area, cursor, list.len());
    }
    let needle = Needle::new(&state.search);
    let why_empty = if measure.is_time() {
        "No such time has been sampled.".into()
    } else if state.view.report.leak_rows().is_empty() {
        (crate::topics::memory::tables::LEAKS.about.why_empty)(&state.view.report)
    } else {
        "No bytes are held.".into()
    };
    let scope = (!measure.is_time() && state.view.report.has_cached_tensors())
        .then(|| span("device: only outside PyTorch", DIM));
    let flame = state.flame();
    let building = flame.is_building().then(|| span("updating", MAGENTA));
    let Some(&Graph { ref tree, selected, zoomed, .. }) = flame.graph.as_ref().filter(|graph| graph.tree.total() > 0)
    else {
        let why = match (&building, &flame.graph) {
            (Some(_), _) => "Adding up the stacks…",
            (None, None) => "The graph is not shown: its thread could not be started.",
            (None, Some(_)) => &why_empty,
        };
        return canvas.message(inner, why);
    };
    let (chosen, whole) = (&tree.branches[selected], &tree.branches[zoomed]);
    let [graph, caption] = rows(inner, [Fill(1), Length(1)]);
    let width = graph.width.max(1);
    let below = tree.descent(zoomed, whole.value.div_ceil(width.into()));
    // One that is too narrow to be drawn still shows where it is.
    let visible: Vec<_> = tree.ancestry(zoomed).skip(1).chain(below).chain([selected]).collect();
    let levels = visible.iter().map(|at| tree.branches[*at].depth + 1).max().unwrap_or(0);
    let window = flame.scroll.around(chosen.depth..chosen.depth + 1, levels, graph.height.into());
    let column = |offset: u64| {
        let within = u128::from(offset.saturating_sub(whole.offset).min(whole.value));
        (within * u128::from(width) / u128::from(whole.value)) as u16
    };
    for (at, node) in visible.into_iter().map(|at| (at, &tree.branches[at])).filter(|it| window.contains(&it.1.depth)) {
        let (left, label) = (column(node.offset).min(width - 1), tree.label(at));
        let columns = column(node.offset.saturating_add(node.value)).saturating_sub(left).max(1);
        let style = match label.kind {
            _ if at == selected => ACCENT.underlined(),
            _ if needle.is_in(&label.text) => MAGENTA,
            FrameKind::Group => BLUE,
            FrameKind::Plumbing | FrameKind::Call => DIM,
            FrameKind::Python => GREEN,
            FrameKind::Native => [ORANGE, RED][label.text.len() % 2],
        };
        let edge = span(if at == selected { "›" } else { "▏" }, reversed(style));
        let (room, size) = (usize::from(columns) - 1, measure.value_text(node.value));
        let sized = span(format!("{} {size}", label.text), reversed(style));
        let name = if sized.width() <= room { sized } else { elided(&span(&label.text, reversed(style)), room) };
        let padding = space(room.saturating_sub(name.width())).style(reversed(style));
        let place = Rect { x: graph.x + left, width: columns, ..graph };
        canvas.line(place, node.depth - window.start, Line::from(vec![edge, name, padding]).reset_style());
        canvas.on_click(place, node.depth - window.start, Action::Frame(at));
    }
    let (size, share) = (measure.value_text(chosen.value), 100.0 * chosen.value as f64 / tree.total() as f64);
    let figures = span(format!(" {size}, {} of all: ", percent(share)), PLAIN);
    let name =
        elided(&span(&tree.label(selected).text, BOLD), usize::from(caption.width).saturating_sub(figures.width()));
    canvas.line(caption, 0, vec![figures, name]);
    let zoomed = (zoomed != 0).then(|| span("zoomed", ORANGE));
    canvas.footer(area, [building, zoomed, beyond(&window, levels), scope].into_iter().flatten());
}
