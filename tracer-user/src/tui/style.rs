//! The styles that everything is drawn in, and the one way in which text gets them. [`super::look`] picks the colours.

use ratatui::{
    style::{Color, Modifier, Style},
    text::{Line, Span},
};

use crate::{report::tables::Tone, text};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
pub const DIM: Style = Style::new().add_modifier(Modifier::DIM);
pub const CYAN: Style = Style::new().fg(Color::Cyan);
pub const GREEN: Style = Style::new().fg(Color::Green);
pub const MAGENTA: Style = Style::new().fg(Color::Magenta);
pub const RED: Style = Style::new().fg(Color::Red);
pub const ORANGE: Style = Style::new().fg(Color::Yellow);
pub const BLUE: Style = Style::new().fg(Color::Blue);
pub const ACCENT: Style = CYAN.add_modifier(Modifier::BOLD);
pub const ALERT: Style = RED.add_modifier(Modifier::BOLD);
pub const SELECTED: Style = reversed(CYAN);
/// Of what a search finds.
pub const FOUND: Style = ORANGE.add_modifier(Modifier::UNDERLINED).add_modifier(Modifier::BOLD);

pub fn toned(tone: Tone) -> Style {
    match tone {
        Tone::Plain => PLAIN,
        Tone::Dim => DIM,
        Tone::Accent => CYAN,
        Tone::Good => GREEN,
        Tone::Warning => MAGENTA,
        Tone::Alert => ALERT,
    }
}

pub const fn reversed(style: Style) -> Style {
    style.add_modifier(Modifier::REVERSED)
}

/// All text goes through this or [`wrapped`], so that no name from the target can act on the terminal.
pub fn span(text: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(text::printable(text.as_ref()).into_owned(), style)
}

pub fn space(width: usize) -> Span<'static> {
    Span::raw(" ".repeat(width))
}

/// The later lines are indented as far as `lead` reaches.
pub fn wrapped(lead: Span<'static>, text: &str, style: Style, width: u16) -> Vec<Line<'static>> {
    let indent = space(lead.width());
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

/// `line` as the selected one, filled to `width`.
pub fn selected(mut line: Line<'static>, width: u16) -> Line<'static> {
    line.push_span(space(usize::from(width).saturating_sub(line.width())));
    line.spans.iter_mut().for_each(|span| span.style = SELECTED);
    line
}
