//! Calls `nvmlDeviceGetFieldValues` directly. nvml-wrapper cannot pass a scope, so it can ask only about NVLink 0.

use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::{self as sys, nvmlFieldValue_t};

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub value: u64,
    /// When it was read.
    pub microseconds: i64,
}

/// Reads integer fields, each given by its id and scope. One that the device lacks is `None`.
pub fn fields<const N: usize>(device: &Device, wanted: [(u32, u32); N]) -> [Option<Field>; N] {
    let Ok(get) = &device.nvml().lib().nvmlDeviceGetFieldValues else { return [None; N] };
    let mut answers = wanted.map(|(id, scope)| nvmlFieldValue_t {
        fieldId: id,
        scopeId: scope,
        timestamp: 0,
        latencyUsec: 0,
        valueType: 0,
        nvmlReturn: sys::nvmlReturn_enum_NVML_ERROR_UNKNOWN,
        value: sys::nvmlValue_t { ullVal: 0 },
    });
    // SAFETY: the handle is this library's, and `answers` has the N elements that the call is told of.
    let status = unsafe { get(device.handle(), N as i32, answers.as_mut_ptr()) };
    answers.map(|answer| {
        if [status, answer.nvmlReturn] != [sys::nvmlReturn_enum_NVML_SUCCESS; 2] {
            return None;
        }
        // SAFETY: all eight bytes of the union were initialised above.
        let bits = unsafe { answer.value.ullVal };
        let value = match answer.valueType {
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => u64::from(bits as u32),
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG
            | sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG => bits,
            _ => return None,
        };
        Some(Field { value, microseconds: answer.timestamp })
    })
}
