//! What a PyTorch process's memory on a GPU is made of, as one bar.

use ratatui::{layout::Rect, style::Style, text::Line};

use super::canvas::Canvas;
use crate::{
    report::{Picture, Report, or_unknown},
    target::Pid,
    text::bytes,
    tui::style::{BLUE, CYAN, DIM, GREEN, MAGENTA, PLAIN, space, span},
};

/// In the order of [`Picture::parts`]. The patterns tell the parts apart without colour.
const LOOKS: [(&str, Style); 5] = [("█", GREEN), ("▓", BLUE), ("░", CYAN), ("▒", MAGENTA), ("·", DIM)];
/// The first parts are inside PyTorch's cache. A legend of two lines breaks after them.
const CACHE_PARTS: usize = 3;
const GAP: usize = 2;

/// Draws the picture that has the most tensors, among those of `pid` if it has any. Returns the room that is left.
pub fn top(canvas: &mut Canvas, area: Rect, report: &Report, pid: Option<Pid>, device: Option<u32>) -> Rect {
    let all = report.tensors.as_ref().map_or(&[][..], |tensors| &tensors.gpu_memory);
    let fit = |it: &&Picture| (it.pid == pid, device.is_some_and(|own| it.devices.contains(&own)), it.tensor_bytes);
    let Some(picture) = all.iter().max_by_key(fit) else { return area };
    let width = usize::from(area.width.saturating_sub(2));
    let legend = legend(picture, width);
    let own = Rect { height: (legend.len() as u16 + 3).min(area.height), ..area };
    let whose =
        if all.len() > 1 { format!(", pid {}", or_unknown(picture.pid, |pid| pid.to_string())) } else { String::new() };
    let title =
        format!("Memory on {}{whose}: {} by NVML", picture.device_text(), or_unknown(picture.nvml_bytes, bytes));
    let inner = canvas.frame(own, &title);
    canvas.lines(inner, [bar(picture, width)].into_iter().chain(legend));
    let excess = picture.overcounted_bytes.filter(|it| *it != 0).map(|it| format!("{} more than NVML's", bytes(it)));
    let others = (all.len() > 1).then(|| format!("1 of {}; Ledgers has each", all.len()));
    let earlier = picture.nvml_note().map(|_| "as before the shutdown".into());
    canvas.footer(own, excess.into_iter().chain(earlier).chain(others).map(|text| span(text, DIM)));
    Rect { y: own.bottom(), height: area.height - own.height, ..area }
}

/// Every part that has any bytes gets a column, which the largest gives up.
fn bar(picture: &Picture, width: usize) -> Line<'static> {
    let parts = picture.parts().map(|(_, bytes)| bytes.unwrap_or(0) as f64);
    let total: f64 = parts.iter().sum();
    let mut lengths =
        parts.map(|part| if part > 0.0 { (part / total * width as f64).round().max(1.0) as usize } else { 0 });
    let taken: usize = lengths.iter().sum();
    if let Some(largest) = lengths.iter_mut().max().filter(|length| **length > 0) {
        *largest = (*largest + width).saturating_sub(taken);
    }
    LOOKS.into_iter().zip(lengths).map(|((pattern, style), length)| span(pattern.repeat(length), style)).collect()
}

fn legend(picture: &Picture, width: usize) -> Vec<Line<'static>> {
    let entries = LOOKS.into_iter().zip(picture.parts()).map(|((pattern, style), (name, part))| {
        Line::from(vec![span(pattern, style), span(format!(" {name} {}", or_unknown(part, bytes)), PLAIN)])
    });
    let entries: Vec<_> = entries.collect();
    let is_one_line = entries.iter().map(|entry| entry.width() + GAP).sum::<usize>() <= width + GAP;
    let mut lines = Vec::<Line<'static>>::new();
    for (at, entry) in entries.into_iter().enumerate() {
        let breaks = !is_one_line && at == CACHE_PARTS && lines.len() == 1;
        match lines.last_mut().filter(|line| !breaks && line.width() + GAP + entry.width() <= width) {
            Some(line) => line.spans.extend([space(GAP)].into_iter().chain(entry.spans)),
            None => lines.push(entry),
        }
    }
    lines
}
