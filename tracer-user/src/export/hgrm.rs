//! Exports HdrHistogram's percentile distribution, laid out as its `outputPercentileDistribution` does.

use std::io::{self, Write};

use hdrhistogram::Histogram;

use super::{
    Error, Input,
    latencies::{Latencies, comment, tag},
};
use crate::model::SIGNIFICANT_DIGITS;

/// Rows for each halving of the distance to 100%.
const TICKS_PER_HALF: u32 = 5;
const SUB_BUCKETS: u32 = (2 * 10u32.pow(SIGNIFICANT_DIGITS as u32)).next_power_of_two();

pub(super) fn write(input: &Input<'_>, output: &mut dyn Write) -> Result<(), Error> {
    let latencies = Latencies::new(input)?;
    latencies.write_caveats(output)?;
    if latencies.functions.len() > 1 {
        comment(output, "HdrHistogram's plotter draws a file as one curve: give it one function, with --function.")?;
    }
    for (name, stats) in &latencies.functions {
        writeln!(output)?;
        comment(output, &tag(name))?;
        distribution(&stats.latency.histogram(), output)?;
    }
    Ok(())
}

fn distribution(histogram: &Histogram<u64>, output: &mut dyn Write) -> io::Result<()> {
    writeln!(output, "{:>12} {:>14} {:>10} {:>14}\n", "Value", "Percentile", "TotalCount", "1/(1-Percentile)")?;
    let mut count = 0u64;
    for step in histogram.iter_quantiles(TICKS_PER_HALF) {
        count = count.saturating_add(step.count_since_last_iteration());
        let quantile = step.quantile_iterated_to();
        write!(output, "{:12.3} {quantile:.12} {count:10}", step.value_iterated_to() as f64)?;
        if quantile < 1.0 {
            write!(output, " {:14.2}", 1.0 / (1.0 - quantile))?;
        }
        writeln!(output)?;
    }
    writeln!(output, "#[Mean    = {:12.3}, StdDeviation   = {:12.3}]", histogram.mean(), histogram.stdev())?;
    writeln!(output, "#[Max     = {:12.3}, Total count    = {:12}]", histogram.max() as f64, histogram.len())?;
    writeln!(output, "#[Buckets = {:12}, SubBuckets     = {SUB_BUCKETS:12}]", histogram.buckets())
}
