//! Writes Prometheus's text format. The `prometheus-client` crate writes only OpenMetrics.

use std::fmt::Write;

use crate::text::printable;

pub type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Page(pub String);

impl Page {
    /// Writes a gauge, or a counter if the name ends in `_total`. A value that is unknown is left out.
    pub fn metric(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, Option<f64>)>) {
        self.describe(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
        for (labels, value) in samples {
            value.into_iter().for_each(|value| self.sample(name, &labels, value));
        }
    }

    pub fn single(&mut self, name: &str, help: &str, value: Option<f64>) {
        self.metric(name, help, [(Labels::new(), value)]);
    }

    pub fn describe(&mut self, name: &str, help: &str, kind: &str) {
        let _ = writeln!(self.0, "# HELP gputrace_{name} {help}\n# TYPE gputrace_{name} {kind}");
    }

    pub fn sample(&mut self, name: &str, labels: &Labels, value: f64) {
        let pair = |(label, text): &(&str, String)| {
            format!("{label}=\"{}\"", printable(text).replace('\\', "\\\\").replace('"', "\\\""))
        };
        let pairs = labels.iter().map(pair).collect::<Vec<_>>().join(",");
        let labels = if pairs.is_empty() { pairs } else { format!("{{{pairs}}}") };
        let _ = writeln!(self.0, "gputrace_{name}{labels} {value}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_line_or_its_quotes() {
        let mut page = Page::default();
        page.sample("x", &vec![("name", "a\"} 1\nb\\".into())], 2.5);
        assert_eq!(page.0, "gputrace_x{name=\"a\\\"} 1\\\\nb\\\\\"} 2.5\n");
    }
}
