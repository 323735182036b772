//! Styles, and the few ways in which anything gets onto the screen.

use std::ops::Range;

use ratatui::{
    buffer::Buffer,
    layout::{Margin, Rect},
    style::{Color, Modifier, Style},
    text::{Line, Span},
    widgets::{Block, BorderType, Widget},
};

use crate::{
    text,
    tui::state::{Pane, Scroll},
};

// The terminal's own palette and background. Yellow and blue are left out: each is unreadable on some background.
pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
pub const DIM: Style = Style::new().add_modifier(Modifier::DIM);
pub const CYAN: Style = Style::new().fg(Color::Cyan);
pub const GREEN: Style = Style::new().fg(Color::Green);
pub const MAGENTA: Style = Style::new().fg(Color::Magenta);
pub const RED: Style = Style::new().fg(Color::Red);
pub const ACCENT: Style = CYAN.add_modifier(Modifier::BOLD);
pub const ALERT: Style = RED.add_modifier(Modifier::BOLD);

const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// All text goes through this or [`wrapped`], so that no name from the target can act on the terminal.
pub fn span(text: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(text::printable(text.as_ref()).into_owned(), style)
}

/// The later lines are indented as far as `lead` reaches.
pub fn wrapped(lead: Span<'static>, text: &str, style: Style, width: u16) -> Vec<Line<'static>> {
    let indent = span(" ".repeat(lead.width()), PLAIN);
    let text = text::printable(text);
    let lines = text::wrap(&text, usize::from(width).saturating_sub(lead.width())).into_iter().enumerate();
    lines.map(|(at, line)| vec![if at == 0 { &lead } else { &indent }.clone(), span(line, style)].into()).collect()
}

pub fn paragraph(text: &str, style: Style, width: u16) -> Vec<Line<'static>> {
    wrapped(Span::default(), text, style, width)
}

pub fn elided(span: &Span<'_>, width: usize) -> Span<'static> {
    Span::styled(text::elide(&span.content, width).into_owned(), span.style)
}

/// As many of `parts` as fit whole, so that no number is cut into another.
pub fn fitted(parts: impl IntoIterator<Item = Span<'static>>, width: u16) -> Line<'static> {
    let mut line = Line::default();
    for part in parts {
        let gap = span(if line.spans.is_empty() { "" } else { " · " }, DIM);
        if line.width() + gap.width() + part.width() <= width.into() {
            line.spans.extend([gap, part]);
        }
    }
    line
}

pub struct Canvas {
    pub buffer: Buffer,
    pub focus: Pane,
}

impl Canvas {
    /// Draws a box, and returns the room in it.
    pub fn frame(&mut self, area: Rect, pane: Option<Pane>, title: &str) -> Rect {
        let focused = pane == Some(self.focus);
        let border = Block::bordered().border_type(BorderType::Rounded).border_style(if focused { CYAN } else { DIM });
        border.render(area, &mut self.buffer);
        let number = span(pane.map(|pane| format!("{} ", pane.number())).unwrap_or_default(), ACCENT);
        let title = span(title, if focused { ACCENT } else { BOLD });
        let title = elided(&title, usize::from(area.width).saturating_sub(4 + number.width()));
        self.on_border(area, 0, vec![number, title].into(), false);
        area.inner(Margin::new(1, 1))
    }

    /// Words in the lower right of a box's border: as many of `parts` as fit.
    pub fn footer(&mut self, area: Rect, parts: impl IntoIterator<Item = Span<'static>>) {
        let line = fitted(parts, area.width.saturating_sub(4));
        if line.width() > 0 {
            self.on_border(area, area.height.saturating_sub(1), line, true);
        }
    }

    fn on_border(&mut self, area: Rect, row: u16, mut line: Line<'static>, right: bool) {
        line.spans.insert(0, span(" ", PLAIN));
        line.spans.push(span(" ", PLAIN));
        let width = (line.width() as u16).min(area.width.saturating_sub(2));
        let x = if right { area.right().saturating_sub(width + 1) } else { area.x + 1 };
        let place = Rect::new(x, area.y + row, width, 1);
        self.buffer.set_style(place, Style::reset());
        self.line(place, 0, line);
    }

    pub fn line(&mut self, area: Rect, row: usize, line: impl Into<Line<'static>>) {
        if row < area.height.into() {
            line.into().render(Rect { y: area.y + row as u16, height: 1, ..area }, &mut self.buffer);
        }
    }

    pub fn lines(&mut self, area: Rect, lines: impl IntoIterator<Item = Line<'static>>) {
        lines.into_iter().enumerate().for_each(|(row, line)| self.line(area, row, line));
    }

    /// Says why a box has nothing else in it.
    pub fn message(&mut self, area: Rect, text: &str) {
        let lines = paragraph(text, DIM, area.width.saturating_sub(2));
        let above = usize::from(area.height).saturating_sub(lines.len()) / 2;
        lines.into_iter().enumerate().for_each(|(row, line)| self.line(area, above + row, line.centered()));
    }

    /// Shows the part of `lines` that `scroll` is at, and returns the footer's words about the rest.
    pub fn scrolled(&mut self, area: Rect, lines: &[Line<'static>], scroll: &mut Scroll) -> Option<Span<'static>> {
        let Range { start, end } = scroll.window(lines.len(), area.height.into());
        self.lines(area, lines[start..end].iter().cloned());
        let more = [('↑', start), ('↓', lines.len() - end)].into_iter().filter(|(_, lines)| *lines > 0);
        let more: Vec<_> = more.map(|(arrow, lines)| format!("{arrow}{lines}")).collect();
        (!more.is_empty()).then(|| span(more.join(" "), CYAN))
    }

    /// A bar in one column of `area`, filling `share` of its height. Anything above zero shows.
    pub fn bar(&mut self, area: Rect, column: u16, share: f64, style: Style) {
        let mut eighths = (share.clamp(0.0, 1.0) * f64::from(area.height) * 8.0).ceil() as usize;
        for y in (area.top()..area.bottom()).rev() {
            if let Some(cell) = self.buffer.cell_mut((area.x + column, y)).filter(|_| eighths > 0) {
                cell.set_char(EIGHTHS[eighths.min(8)]).set_style(style);
            }
            eighths = eighths.saturating_sub(8);
        }
    }
}
