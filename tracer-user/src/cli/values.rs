//! Parses the values of options as people type them. Each error says what to give instead.

use std::time::Duration;

use crate::{model::MAX_KEPT_CALLS, text};

const BUFFER_BYTES: std::ops::RangeInclusive<u64> = 4 << 10..=1 << 30;

/// Parses a length of time. A number alone is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<jiff::SignedDuration>().ok().and_then(|duration| duration.try_into().ok()),
    };
    parsed
        .filter(|duration| *duration >= Duration::from_millis(1))
        .ok_or("give a time of 1ms or more, such as 200ms, 30s, 2m30s or 12h".into())
}

pub fn size(text: &str) -> Result<u64, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim());
    bytes.map_err(|_| "give a size such as 512, 64KiB or 1.5MiB".into())
}

pub fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number
        .filter(|number| *number > 0.0 && *number <= 100.0)
        .ok_or("give a percentage above 0 and up to 100, such as 5".into())
}

pub fn buffer_size(text: &str) -> Result<u32, String> {
    let bytes = size(text).ok();
    let bytes =
        bytes.filter(|bytes| BUFFER_BYTES.contains(bytes)).ok_or("give a size from 4KiB to 1GiB, such as 64MiB")?;
    // The kernel's ring buffer takes whole pages.
    Ok(bytes.next_power_of_two().max(rustix::param::page_size() as u64) as u32)
}

/// Parses a time since the start of the run, which may be 0.
pub fn offset(text: &str) -> Result<Duration, String> {
    let is_zero = text.trim().trim_end_matches(char::is_alphabetic).trim().parse() == Ok(0.0);
    if is_zero { Ok(Duration::ZERO) } else { duration(text) }
}

/// Parses the value of `--keep-calls`.
pub fn calls(value: &str) -> Result<u64, String> {
    let value = value.trim().to_lowercase();
    let number = match value.as_str() {
        "all" => Some(MAX_KEPT_CALLS),
        "none" => Some(0),
        // A comma must be followed by three digits, since in some languages it is a decimal point.
        _ if value.split(',').skip(1).any(|group| group.len() != 3) || value.ends_with('b') => None,
        _ => parse_size::parse_size(value.replace(',', "")).ok(),
    };
    number.filter(|number| *number <= MAX_KEPT_CALLS).ok_or_else(|| {
        format!("give a number of calls up to {}, such as 50000 or 2M, or all", text::count(MAX_KEPT_CALLS))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_read_as_people_type_them() {
        for (text, count) in
            [("0", 0), ("50k", 50_000), ("1.5 M", 1_500_000), ("1,000,000", 1_000_000), ("1e6", 1_000_000)]
        {
            assert_eq!(calls(text), Ok(count), "{text}");
        }
        assert_eq!(calls("ALL"), Ok(MAX_KEPT_CALLS));
        for text in ["", "-1", "1,5M", "1G", "10MB", "many"] {
            assert!(calls(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_are_read_as_people_type_them() {
        for (text, milliseconds) in
            [("90", 90_000), ("0.5", 500), ("200ms", 200), ("2m30s", 150_000), (" 1.5 H", 5_400_000)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        for text in ["", "0", "-3s", "soon", "inf", "nan", "1e99"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in [
            ("64KiB", 64 << 10),
            ("64k", 64 << 10),
            ("64 MiB", 64 << 20),
            ("1.5mb", 2 << 20),
            ("4096", rustix::param::page_size() as u32),
        ] {
            assert_eq!(buffer_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "64", "2GiB", "-1M", "big"] {
            assert!(buffer_size(text).is_err(), "{text}");
        }
    }
}
