//! The one wide table that the CSV report is, and how a row of any table is written in it.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;

use crate::{
    report::{Bucket, Stack},
    text,
};

/// Scripts may count on the positions of these, so the list stays as it is. A column with a new key goes after them.
const RELEASED_COLUMNS: &str = "
    table name layer count lost errors error_codes bytes failed failed_bytes unsized_calls unsized_copies
    total_ns mean_ns probe_ns min_ns p50_ns p90_ns p99_ns p999_ns max_ns direction grid block dynamic_shared_bytes
    space allocs frees bytes_allocated bytes_freed peak_bytes live_bytes live_blocks released_bytes
    pid device allocator blocks class trend bytes_per_second released_by age_ns pool stack stack_end
    gpu_total_ns gpu_timed kind pageable timed queue_delay_ns submit_delay_ns start_delay_ns launched_by
    replayed streams architecture registers static_shared_bytes stack_bytes local_bytes occupancy_percent limited_by
    graph replays unknown_replays kernels copies copy_bytes memsets memset_bytes
    start_ns end_ns command rank entry_only from_start message subject
    namespace_pid host_pid parent hostname gap_ns worker earlier_workers
    calls call_ns outstanding_bytes
    thread duration_ns peak_nvml_bytes ambiguous visible_devices resources_note
    index uuid metric mean max last value note
    min evidence advice bytes_at_stake ns_at_stake nvml_bytes traced_bytes before_attach_bytes unexplained_bytes
    overcounted_bytes
    owner entry_point indirect_bytes rule source rows repeats repeated_bytes repeats_ns allocs_ns sizes lifetimes_ns
    space_peak_bytes at_ns pause_ns bytes_read skipped failure
    host_memory synchronous from_device to_device origin release_threshold destroyed reserved_bytes mapped_bytes mappings
    kept_by_mapping_bytes exports imports open_imports imported_bytes error first_ns last_ns requested_bytes address
    free_kind first_free_ns
    node depth path open cut processes inclusive_ns exclusive_ns stddev_ns share_percent calls_ns
    cpu_ns asleep_ns preempted_ns thread_name before_attach running region
    place freed_in_shutdown_bytes framework backend allocated_bytes peak_allocated_bytes allocated_before_bytes
    devices gpus tensor_bytes tensor_before_attach_bytes cache_free_bytes outside_bytes
    cause culprit culprit_bytes expandable_segments
    function per_second leaking images uncertain destroyed_in_shutdown created peak answers polling
    unverified earlier_destroyed partial behind_work
    shapes dumped held_by role dtype unaccounted_bytes type
    tid idle silent_ns blocker_pid blocker_tid blocker_cause blocker_ns operation lost_ns
    launching_ns waiting_ns copies_ns gaps_ns launches allocations hash size compared clock_error_ns
    on_cpu in_gap access samples instruction mapping instructions cycles error_percent";

pub struct Sheet<'a> {
    writer: csv::Writer<&'a mut dyn Write>,
    columns: Vec<&'static str>,
}

impl<'a> Sheet<'a> {
    pub fn new(out: &'a mut dyn Write, keys: impl Iterator<Item = &'static str>) -> io::Result<Self> {
        let mut columns: Vec<_> = RELEASED_COLUMNS.split_whitespace().collect();
        for key in keys.filter(|key| !key.is_empty()) {
            columns.extend((!columns.contains(&key)).then_some(key));
        }
        let mut writer = csv::Writer::from_writer(out);
        writer.write_record(&columns)?;
        Ok(Self { writer, columns })
    }

    /// Each cell is the member of that name in `overrides`, or else in `fields`.
    pub fn row(&mut self, table: &str, fields: impl Serialize, overrides: Value) -> io::Result<()> {
        let fields = serde_json::to_value(fields)?;
        let cells = self.columns.iter().map(|&column| match overrides.get(column).or(fields.get(column)) {
            _ if column == "table" => table.into(),
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => inert(text),
            Some(nested @ (Value::Array(_) | Value::Object(_))) => inert(&nested.to_string()),
            Some(number) => number.to_string(),
        });
        Ok(self.writer.write_record(cells)?)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// An apostrophe keeps a spreadsheet from taking the text for a formula.
pub fn inert(text: &str) -> String {
    let text = text::printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text.into() }
}

/// The members of a row's JSON, with those of `overrides` in their place.
pub fn members(row: impl Serialize, overrides: Value) -> Value {
    let objects = [serde_json::json!(row), overrides].into_iter();
    objects.flat_map(|object| if let Value::Object(members) = object { members } else { Default::default() }).collect()
}

pub fn stack_text(stack: Option<&Stack>) -> String {
    let frames = stack.iter().flat_map(|stack| &stack.frames);
    let frames = frames
        .map(|frame| frame.source().map_or_else(|| frame.name(), |source| format!("{} ({source})", frame.name())));
    frames.collect::<Vec<_>>().join("; ")
}

pub fn histogram_text(buckets: &[Bucket]) -> String {
    let buckets = buckets.iter().map(|Bucket { min, max, count }| format!("{min}..{max}: {count}"));
    buckets.collect::<Vec<_>>().join("; ")
}
