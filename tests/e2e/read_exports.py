"""read_exports.py HDR CSV

Reads gputrace's exports with tools that are not gputrace's, and prints what they hold:
{"hdr": {function: {count, p50_ns, ...}}, "csv": [rows]}. A value is the [lowest, highest] of its bucket.
"""

import csv
import json
import math
import sys

from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogReader

QUANTILES = {"min_ns": 0, "p50_ns": 0.5, "p90_ns": 0.9, "p99_ns": 0.99, "p999_ns": 0.999, "max_ns": 1}


def empty() -> HdrHistogram:
    return HdrHistogram(1, 3600 * 10**9, 3)


def summarise(intervals: list[HdrHistogram]) -> dict[str, object]:
    whole = empty()
    for interval in intervals:
        whole.add(interval)
    count = whole.get_total_count()
    summary = {"count": count}
    for name, quantile in QUANTILES.items():
        # This package rounds a rank to the nearest, and the report rounds it up.
        value = whole.get_value_at_percentile(100 * max(1, math.ceil(quantile * count)) / count)
        summary[name] = [whole.get_lowest_equivalent_value(value), whole.get_highest_equivalent_value(value)]
    return summary


def main() -> None:
    reader = HistogramLogReader(sys.argv[1], empty())
    functions: dict[str, list[HdrHistogram]] = {}
    while (interval := reader.get_next_interval_histogram()) is not None:
        functions.setdefault(interval.get_tag(), []).append(interval)
    with open(sys.argv[2], newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, strict=True))
    print(json.dumps({"hdr": {name: summarise(intervals) for name, intervals in functions.items()}, "csv": rows}))


if __name__ == "__main__":
    main()
