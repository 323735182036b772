//! Reads a GPU's NVLink counters, and turns them into throughput.

use std::sync::Mutex;

use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::field_id;

use super::Metric;
use crate::{
    mutex::lock,
    sys::nvml::{Field, fields},
};

const ALL_LINKS: u32 = u32::MAX;

/// The previous reading of the counters of KiB sent and received.
pub(super) type Counters = Mutex<[Option<Field>; 2]>;

/// Reads a device's NVLink metrics. Throughput needs two readings, so the first call gives none.
pub(super) fn read(device: &Device, previous: &Counters) -> [(Metric, Option<f64>); 4] {
    let wanted = [
        (field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ALL_LINKS),
        (field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ALL_LINKS),
        (field_id::NVML_FI_DEV_NVLINK_LINK_COUNT, 0),
        (field_id::NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, 0),
        (field_id::NVML_FI_DEV_NVLINK_GET_SPEED, 0),
    ];
    let [sent, received, links, common_speed, first_speed] = fields(device, wanted);
    let before = std::mem::replace(&mut *lock(previous), [sent, received]);
    [
        (Metric::NvlinkTxBytesPerSecond, rate(before[0], sent)),
        (Metric::NvlinkRxBytesPerSecond, rate(before[1], received)),
        (Metric::NvlinkLinks, links.map(|links| links.value as f64)),
        (Metric::NvlinkSpeedBytesPerSecond, common_speed.or(first_speed).map(|speed| speed.value as f64 * 1e6)),
    ]
}

/// Returns bytes per second, or `None` across a reset of the counter or a step back of the clock.
fn rate(earlier: Option<Field>, later: Option<Field>) -> Option<f64> {
    let (earlier, later) = earlier.zip(later)?;
    let microseconds = later.microseconds.checked_sub(earlier.microseconds).filter(|time| *time > 0)?;
    Some(later.value.checked_sub(earlier.value)? as f64 * 1024.0 * 1e6 / microseconds as f64)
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
