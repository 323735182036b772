//! The offsets in CPython's objects that differ between versions. A test checks them against each version's headers.

/// A field that a version lacks is 0.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub minor: u16,
    pub tuple_items: u64,
    pub function_defaults: u64,
    pub function_keyword_defaults: u64,
    pub exception_traceback: u64,
    pub exception_context: u64,
    pub exception_cause: u64,
    /// Where a class has the names of its instances' attributes.
    pub shared_keys: u64,
    /// Where the values begin in a `PyDictValues`.
    pub values: u64,
    pub frame_locals: u64,
    pub code_flags: u64,
    pub code_variables: u64,
    pub code_cells: u64,
    pub code_free: u64,
    pub generator_frame: u64,
    pub generator_state: u64,
    /// The state of a generator whose frame is gone.
    pub generator_cleared: u8,
}

const V3_9: Layout = Layout {
    minor: 9,
    tuple_items: 24,
    function_defaults: 32,
    function_keyword_defaults: 40,
    exception_traceback: 32,
    exception_context: 40,
    exception_cause: 48,
    shared_keys: 0,
    values: 0,
    frame_locals: 360,
    code_flags: 36,
    code_variables: 72,
    code_cells: 88,
    code_free: 80,
    generator_frame: 0,
    generator_state: 0,
    generator_cleared: 0,
};

const V3_10: Layout =
    Layout { minor: 10, function_defaults: 56, function_keyword_defaults: 64, frame_locals: 352, ..V3_9 };

const V3_11: Layout = Layout {
    minor: 11,
    exception_traceback: 40,
    exception_context: 48,
    exception_cause: 56,
    shared_keys: 872,
    frame_locals: 72,
    code_flags: 48,
    code_variables: 96,
    code_cells: 0,
    code_free: 0,
    generator_frame: 80,
    generator_state: 75,
    generator_cleared: 4,
    ..V3_10
};

const V3_12: Layout = Layout { minor: 12, shared_keys: 880, generator_frame: 72, generator_state: 67, ..V3_11 };
const V3_13: Layout = Layout { minor: 13, values: 8, ..V3_12 };
const V3_14: Layout = Layout { minor: 14, tuple_items: 32, frame_locals: 80, ..V3_13 };
const V3_15: Layout = Layout { minor: 15, shared_keys: 888, generator_cleared: 5, ..V3_14 };

/// The builds with the GIL.
pub const LAYOUTS: [Layout; 7] = [V3_9, V3_10, V3_11, V3_12, V3_13, V3_14, V3_15];
