//! Formats numbers for people to read, and escapes, shortens and wraps text.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Escapes every character that a terminal would act on, or that hides or reorders text.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_active) {
        return Cow::Borrowed(text);
    }
    let mut inert = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_active(character) { inert.extend(character.escape_default()) } else { inert.push(character) }
    }
    Cow::Owned(inert)
}

/// Whether [`printable`] escapes it.
pub fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}')
        || matches!(character, '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

/// Makes text [`printable`], and escapes it for an XML or HTML element or attribute.
pub fn markup(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in printable(text).chars() {
        match character {
            '&' | '<' | '>' | '"' | '\'' => escaped.push_str(&format!("&#{};", u32::from(character))),
            // XML has no way to spell these two.
            '\u{fffe}' | '\u{ffff}' => escaped.extend(character.escape_default()),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Formats a size, such as `512 B` or `195.3 KiB`.
pub fn bytes(bytes: u64) -> String {
    if bytes < 1024 {
        return format!("{bytes} B");
    }
    let mut value = bytes as f64 / 1024.0;
    for unit in ["KiB", "MiB", "GiB", "TiB", "PiB"] {
        if value < 1023.95 {
            return format!("{value:.1} {unit}");
        }
        value /= 1024.0;
    }
    format!("{value:.1} EiB")
}

/// Formats a rate without its sign, such as `8.0 MiB/s`. Less than a byte a second is given per hour, such as `360
/// B/h`.
pub(crate) fn rate(bytes_per_second: f64) -> String {
    let rate = bytes_per_second.abs();
    let (amount, period) = if rate < 1.0 { (rate * 3600.0, "h") } else { (rate, "s") };
    format!("{}/{period}", bytes(amount.round() as u64))
}

/// Formats a time to three significant digits, such as `1.23 ms`. From a minute up, it is like `2m 05s` or `3h 20m`.
pub fn duration(ns: u64) -> String {
    if ns < 1000 {
        return format!("{ns} ns");
    }
    for (unit, scale, limit) in [("µs", 1e3, 999.5), ("ms", 1e6, 999.5), ("s", 1e9, 59.95)] {
        let value = ns as f64 / scale;
        if value < limit {
            let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
            return format!("{value:.decimals$} {unit}");
        }
    }
    match ns.saturating_add(500_000_000) / 1_000_000_000 {
        seconds @ ..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// Groups a number's digits in threes, such as `1,234`.
pub fn count(count: u64) -> String {
    let digits = count.to_string();
    let mut grouped = String::with_capacity(digits.len() + digits.len() / 3);
    for (at, digit) in digits.chars().enumerate() {
        if at > 0 && (digits.len() - at).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// Writes a number with a noun whose plural adds an `s`, such as `1 block` or `1,234 blocks`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Formats a percentage, such as `0.25%` or `12%`. A share that is not zero never reads as zero.
pub fn percent(percent: f64) -> String {
    match percent {
        0.0 => "0%".into(),
        ..0.01 => "<0.01%".into(),
        ..0.995 => format!("{percent:.2}%"),
        ..9.95 => format!("{percent:.1}%"),
        _ => format!("{percent:.0}%"),
    }
}

/// Cuts `text` to at most `width` columns, and ends it with `…` if it was cut.
pub fn elide(text: &str, width: usize) -> Cow<'_, str> {
    match width {
        _ if text.width() <= width => text.into(),
        0 => "".into(),
        _ => format!("{}…", &text[..fitting(text, width - 1)]).into(),
    }
}

/// Cuts names to a width. Those that differ, but would then read alike, lose a part of what they have in common instead.
pub(crate) fn elide_apart(names: &[&str], width: usize) -> Vec<String> {
    /// Names that are cut to fewer columns than this would say nothing.
    const MIN_WIDTH: usize = 12;
    let mut short: Vec<String> = names.iter().map(|name| elide(name, width).into()).collect();
    let mut alike = std::collections::BTreeMap::<String, Vec<usize>>::new();
    short.iter().enumerate().for_each(|(index, name)| alike.entry(name.clone()).or_default().push(index));
    for group in alike.into_values() {
        let first = names[group[0]];
        if width < MIN_WIDTH || group.iter().all(|index| names[*index] == first) {
            continue;
        }
        let is_common = |end: &usize| group.iter().all(|index| names[*index].get(..*end) == Some(&first[..*end]));
        let common = first.char_indices().map(|(end, _)| end).take_while(is_common).last().unwrap_or(0);
        // The rest begins with the whole word in which they differ, unless that is long too.
        let word = first[..common].trim_end_matches(|it: char| it.is_alphanumeric() || it == '_').len();
        let start = if common - word <= width / 3 { word } else { common };
        let rests: Vec<_> = group.iter().map(|index| &names[*index][start..]).collect();
        let longest = rests.iter().map(|rest| rest.width()).max().unwrap_or(0);
        let head = elide(&first[..start], width.saturating_sub(longest).max(width / 3));
        for (index, rest) in group.iter().zip(elide_apart(&rests, width - head.width().max(1))) {
            short[*index] = format!("{head}{rest}");
        }
    }
    short
}

/// Breaks `text` into lines of at most `width` columns, at spaces where there are any.
pub fn wrap(mut text: &str, width: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    while let Some(first) = text.chars().next() {
        let mut end = fitting(text, width).max(first.len_utf8());
        if end < text.len() && !text[end..].starts_with(' ') {
            end = text[..end].rfind(' ').filter(|space| *space > 0).unwrap_or(end);
        }
        lines.push(text[..end].trim_end());
        text = text[end..].trim_start();
    }
    lines
}

/// The length in bytes of the longest start of `text` that fits in `width` columns.
fn fitting(text: &str, width: usize) -> usize {
    let mut used = 0;
    let overflow = text.char_indices().find(|(_, character)| {
        used += character.width().unwrap_or(0);
        used > width
    });
    overflow.map_or(text.len(), |(at, _)| at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_act_on_a_terminal() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}b"), r"a\u{1b}[2J\n\u{9b}\u{202e}b");
        assert!(matches!(printable("größe<'数'>"), Cow::Borrowed("größe<'数'>")));
    }

    #[test]
    fn rounding_carries_into_the_next_unit() {
        assert_eq!(
            [0, 1023, 200_000, (1 << 20) - 1, u64::MAX].map(bytes),
            ["0 B", "1023 B", "195.3 KiB", "1.0 MiB", "16.0 EiB"]
        );
        assert_eq!(
            [999, 9_996, 999_600, 1_234_000, 59_960_000_000, 12_000_000_000_000].map(duration),
            ["999 ns", "10.0 µs", "1.00 ms", "1.23 ms", "1m 00s", "3h 20m"]
        );
    }

    #[test]
    fn counts_are_grouped_in_threes() {
        assert_eq!([0, 999, 1234, 123_456_789].map(count), ["0", "999", "1,234", "123,456,789"]);
        assert_eq!([1, 2000].map(|number| counted(number, "block")), ["1 block", "2,000 blocks"]);
    }

    #[test]
    fn a_small_share_is_not_zero() {
        assert_eq!([0.0, 0.001, 0.25, 2.5, 71.0].map(percent), ["0%", "<0.01%", "0.25%", "2.5%", "71%"]);
    }

    #[test]
    fn names_that_differ_still_do_when_they_are_cut() {
        let names =
            ["elementwise_kernel<Fill>", "elementwise_kernel<Add>", "elementwise_kernel<Add>", "a_name_like_no_other"];
        assert_eq!(
            elide_apart(&names, 16),
            ["elementwis…Fill>", "elementwis…Add>", "elementwis…Add>", "a_name_like_no_…"]
        );
    }

    #[test]
    fn text_is_fitted_by_columns() {
        assert_eq!([0, 4, 6].map(|width| elide("数数数", width)), ["", "数…", "数数数"]);
        assert_eq!(wrap("one two three abcdefghij", 7), ["one two", "three", "abcdefg", "hij"]);
        assert_eq!(wrap("数数", 0), ["数", "数"]);
    }
}
