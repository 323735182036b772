//! What each column, metric and finding means, and what it does not. `gputrace explain`, the UI's `?` and the HTML
//! report's tooltips all read this.

mod calls;
#[cfg(test)]
mod coverage;
mod devices;
mod findings;
mod gaps;
mod handles;
mod memory;
mod run;
mod tasks;
mod tensors;

#[derive(Debug, PartialEq, Eq)]
pub struct Term {
    /// Its headings and JSON names. The first is the usual one.
    pub names: &'static [&'static str],
    pub means: &'static str,
    /// The likeliest misreading, in whole sentences.
    pub is_not: &'static str,
}

impl Term {
    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    /// Both parts, as one paragraph.
    pub fn text(&self) -> String {
        format!("{} {}", self.means, self.is_not)
    }
}

const fn term(names: &'static [&'static str], means: &'static str, is_not: &'static str) -> Term {
    Term { names, means, is_not }
}

pub const TOPICS: &[(&str, &[Term])] = &[
    ("Calls, copies and kernels", calls::TERMS),
    ("Memory", memory::TERMS),
    ("Handles", handles::TERMS),
    ("PyTorch", tensors::TERMS),
    ("Regions and waits", tasks::TERMS),
    ("Between the calls", gaps::TERMS),
    ("Devices and processes", devices::TERMS),
    ("Findings", findings::TERMS),
    ("The run", run::TERMS),
];

/// Endings by which a JSON name differs from its heading.
const UNITS: [&str; 8] = ["bytespersecond", "ns", "bytes", "percent", "mhz", "watts", "joules", "celsius"];

pub fn terms() -> impl Iterator<Item = &'static Term> {
    TOPICS.iter().flat_map(|(_, terms)| *terms)
}

/// By heading or JSON name. Case, punctuation and a unit at the end do not matter.
pub fn lookup(word: &str) -> Option<&'static Term> {
    let word = key(word);
    let named = |word: &str| terms().find(|term| term.names.iter().any(|name| is_same_word(name, word)));
    named(&word).or_else(|| UNITS.iter().find_map(|unit| named(word.strip_suffix(unit)?)))
}

/// The terms that a word may have been meant for, likeliest first.
pub fn similar(word: &str) -> impl Iterator<Item = &'static Term> {
    let word = key(word);
    let likeness = |name: &&str| {
        let name = key(name);
        let shared = name.chars().zip(word.chars()).take_while(|(one, other)| one == other).count();
        if name.contains(&word) { word.len() } else { shared }
    };
    let scored = terms().filter_map(|term| Some((term.names.iter().map(likeness).max().filter(|it| *it >= 3)?, term)));
    let mut scored: Vec<_> = scored.collect();
    scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
    scored.into_iter().map(|(_, term)| term)
}

/// Case and punctuation do not matter.
pub(crate) fn is_same_word(one: &str, other: &str) -> bool {
    letters(one).eq(letters(other))
}

fn letters(word: &str) -> impl Iterator<Item = char> {
    word.chars().filter(|character| character.is_alphanumeric()).map(|character| character.to_ascii_lowercase())
}

fn key(word: &str) -> String {
    letters(word).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heading_and_its_json_name_find_one_term() {
        for (heading, others) in [("p99.9", ["p999_ns", "P99.9"]), ("SM clock", ["sm_clock_mhz", "<sm-clock"])] {
            assert!(lookup(heading).is_some());
            assert_eq!(others.map(lookup), [lookup(heading); 2]);
        }
        assert_eq!(["", "ns", "\x1b"].map(lookup), [None; 3]);
        assert_eq!(similar("utilisation").next(), lookup("utilization"));
    }

    #[test]
    fn every_name_leads_to_its_own_term() {
        let taken = terms().flat_map(|term| term.names.iter().filter(move |name| lookup(name) != Some(term)));
        assert_eq!(taken.collect::<Vec<_>>(), [&""; 0]);
    }
}
