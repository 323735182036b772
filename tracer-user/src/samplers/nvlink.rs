//! NvLink's fields. nvml-wrapper can ask about link 0 only, so this makes the raw call.

use std::sync::Mutex;

use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::{self as sys, field_id, nvmlFieldValue_t};

use super::Metric;
use crate::mutex::lock;

const ALL_LINKS: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
struct Field {
    value: u64,
    microseconds: i64,
}

/// The counters of KiB sent and received, as they last were.
#[derive(Default)]
pub(super) struct NvLinks(Mutex<[Option<Field>; 2]>);

impl NvLinks {
    /// The first reading has no throughput.
    pub fn read(&self, device: &Device) -> [(Metric, Option<f64>); 4] {
        let [sent, received, links, common_speed, first_speed] = fields(
            device,
            [
                (field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ALL_LINKS),
                (field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ALL_LINKS),
                (field_id::NVML_FI_DEV_NVLINK_LINK_COUNT, 0),
                (field_id::NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, 0),
                (field_id::NVML_FI_DEV_NVLINK_GET_SPEED, 0),
            ],
        );
        let before = std::mem::replace(&mut *lock(&self.0), [sent, received]);
        [
            (Metric::NvlinkTxBytesPerSecond, rate(before[0], sent)),
            (Metric::NvlinkRxBytesPerSecond, rate(before[1], received)),
            (Metric::NvlinkLinks, links.map(|links| links.value as f64)),
            (Metric::NvlinkSpeedBytesPerSecond, common_speed.or(first_speed).map(|speed| speed.value as f64 * 1e6)),
        ]
    }
}

/// Unknown across a reset of the counter, or a step back of the clock.
fn rate(earlier: Option<Field>, later: Option<Field>) -> Option<f64> {
    let (earlier, later) = earlier.zip(later)?;
    let microseconds = later.microseconds.checked_sub(earlier.microseconds).filter(|time| *time > 0)?;
    Some(later.value.checked_sub(earlier.value)? as f64 * 1024.0 * 1e6 / microseconds as f64)
}

/// Each field is an id and a scope, and has a status of its own.
fn fields<const N: usize>(device: &Device, wanted: [(u32, u32); N]) -> [Option<Field>; N] {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_needs_two_readings_in_order() {
        let at = |microseconds, value| Some(Field { value, microseconds });
        assert_eq!(rate(at(1_000_000, 10), at(1_500_000, 13)), Some(6.0 * 1024.0));
        for (earlier, later) in
            [(None, at(2, 1)), (at(1, 9), at(2, 1)), (at(2, 1), at(2, 5)), (at(i64::MIN, 0), at(1, 1))]
        {
            assert_eq!(rate(earlier, later), None);
        }
    }
}
