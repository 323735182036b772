//! Writes Prometheus's text format. The `prometheus-client` crate writes only OpenMetrics.

use std::fmt::{self, Display, Formatter};

use rustc_hash::FxHashMap;

use crate::text::printable;

pub type Labels = Vec<(&'static str, String)>;

#[derive(Clone, Default)]
pub struct Page {
    pub families: Vec<Family>,
}

/// The series of one metric.
#[derive(Clone)]
pub struct Family {
    /// It lacks the prefix `gputrace_`.
    pub name: String,
    help: &'static str,
    kind: &'static str,
    /// Each has the end of its name, such as `_bucket`, and its labels.
    pub samples: Vec<((&'static str, Labels), f64)>,
}

impl Family {
    pub fn is_gauge(&self) -> bool {
        self.kind == "gauge"
    }
}

impl Page {
    /// Adds a gauge, or a counter if the name ends in `_total`. A value that is unknown is left out.
    pub fn metric(&mut self, name: &str, help: &'static str, samples: impl IntoIterator<Item = (Labels, Option<f64>)>) {
        self.describe(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
        for (labels, value) in samples {
            value.into_iter().for_each(|value| self.sample("", labels.clone(), value));
        }
    }

    pub fn single(&mut self, name: &str, help: &'static str, value: Option<f64>) {
        self.metric(name, help, [(Labels::new(), value)]);
    }

    pub fn describe(&mut self, name: &str, help: &'static str, kind: &'static str) {
        self.families.push(Family { name: name.into(), help, kind, samples: Vec::new() });
    }

    /// Adds a sample to the metric that was described last.
    pub fn sample(&mut self, suffix: &'static str, labels: Labels, value: f64) {
        if let Some(family) = self.families.last_mut() {
            family.samples.push(((suffix, labels), value));
        }
    }

    /// Adds the series of another page. `join` is given the name and both values of a series that is on both.
    pub fn absorb(&mut self, other: Self, join: impl Fn(&str, f64, f64) -> f64) {
        for family in other.families {
            let at = self.families.iter().position(|own| own.name == family.name).unwrap_or(self.families.len());
            if at == self.families.len() {
                self.families.push(Family { samples: Vec::new(), name: family.name.clone(), ..family });
            }
            let own = &mut self.families[at].samples;
            let mut places: FxHashMap<_, _> = own.iter().map(|(series, _)| series.clone()).zip(0..).collect();
            for (series, value) in family.samples {
                let place: usize = *places.entry(series.clone()).or_insert(own.len());
                match own.get_mut(place) {
                    Some((_, known)) => *known = join(&family.name, *known, value),
                    None => own.push((series, value)),
                }
            }
        }
    }
}

impl Display for Page {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let pair = |(label, text): &(&str, String)| {
            format!("{label}=\"{}\"", printable(text).replace('\\', "\\\\").replace('"', "\\\""))
        };
        for Family { name, help, kind, samples } in &self.families {
            writeln!(out, "# HELP gputrace_{name} {help}\n# TYPE gputrace_{name} {kind}")?;
            for ((suffix, labels), value) in samples {
                let pairs = labels.iter().map(pair).collect::<Vec<_>>().join(",");
                let labels = if pairs.is_empty() { pairs } else { format!("{{{pairs}}}") };
                writeln!(out, "gputrace_{name}{suffix}{labels} {value}")?;
            }
        }
        Ok(())
    }
}
