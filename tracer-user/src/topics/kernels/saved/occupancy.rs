//! Theoretical occupancy: how many warps of a kernel fit on a multiprocessor. A test compares it with NVIDIA's
//! `cuda_occupancy.h`.

use serde::Serialize;

use crate::symbols::Resources;

const WARP_THREADS: u64 = 32;
const MAX_BLOCK_THREADS: u64 = 1024;
/// A multiprocessor's registers are in four banks of this many, and a warp takes them in units of 256.
const BANK_REGISTERS: u64 = 16384;
const BANKS: u64 = 4;
const REGISTER_UNIT: u64 = 256;
/// The shared memory that CUDA reserves in each block, from compute capability 8.0 on.
const RESERVED_BYTES: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Warps,
    Registers,
    SharedMemory,
    Blocks,
    Barriers,
}

impl Limit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Warps => "warps",
            Self::Registers => "registers",
            Self::SharedMemory => "shared memory",
            Self::Blocks => "blocks",
            Self::Barriers => "barriers",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Occupancy {
    /// The share of a multiprocessor's warps that the kernel fills.
    pub percent: f64,
    pub blocks_per_multiprocessor: u64,
    /// The first resource that allows no more blocks.
    pub limited_by: Limit,
}

impl Occupancy {
    /// Assumes the largest carve-out for shared memory. Returns `None` for a GPU whose limits are not known.
    pub fn of(capability: (u32, u32), uses: &Resources, threads: u64, dynamic_shared_bytes: u64) -> Option<Self> {
        // Warps, blocks, kibibytes of shared memory, and barriers where those can run out.
        let (max_warps, max_blocks, shared_kib, barriers): (u64, u64, u64, Option<u64>) = match capability {
            (7, 0) => (64, 32, 96, None),
            (7, 5) => (32, 16, 64, None),
            (8, 0) => (64, 32, 164, None),
            (8, 6 | 8) => (48, 16, 100, None),
            (8, 7) => (48, 16, 164, None),
            (8, 9) => (48, 24, 100, None),
            (9 | 10, 0) => (64, 32, 228, Some(64)),
            (10, 3) => (64, 32, 228, Some(32)),
            (10, 7) => (32, 16, 228, Some(16)),
            (11, 0) => (48, 24, 228, Some(24)),
            (12, 0 | 1) => (48, 24, 100, Some(24)),
            _ => return None,
        };
        let warps = Some(threads.div_ceil(WARP_THREADS)).filter(|warps| *warps != 0)?;
        let warp_registers = (u64::from(uses.registers) * WARP_THREADS).next_multiple_of(REGISTER_UNIT);
        let static_bytes = match capability.0 {
            ..8 => uses.shared_bytes,
            8 => uses.shared_bytes.saturating_add(RESERVED_BYTES),
            // These cubins count the reserve themselves, if they use shared memory at all.
            _ => uses.shared_bytes.max(RESERVED_BYTES),
        };
        let unit = if capability.0 < 8 { 256 } else { 128 };
        let shared_units = static_bytes.saturating_add(dynamic_shared_bytes).div_ceil(unit);
        let limits = [
            (Limit::Warps, Some(if threads > MAX_BLOCK_THREADS { 0 } else { max_warps / warps })),
            (Limit::Registers, BANK_REGISTERS.checked_div(warp_registers).map(|each| each * BANKS / warps)),
            (Limit::SharedMemory, (shared_kib * 1024 / unit).checked_div(shared_units)),
            (Limit::Blocks, Some(max_blocks)),
            (Limit::Barriers, barriers.and_then(|barriers| barriers.checked_div(uses.barriers.into()))),
        ];
        let limits = limits.into_iter().filter_map(|(limit, blocks)| Some((limit, blocks?)));
        let (limited_by, blocks) = limits.min_by_key(|(_, blocks)| *blocks)?;
        let percent = 100.0 * (blocks * warps) as f64 / max_warps as f64;
        Some(Self { percent, blocks_per_multiprocessor: blocks, limited_by })
    }
}
