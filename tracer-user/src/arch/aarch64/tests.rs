//! Tests of the arm64 decoder. The machine code is what GNU as makes of the text beside it, at the address 0x1000.

use proptest::prelude::*;

use super::Aarch64;
use crate::arch::{Decode, Obstacle, Step};

const BTI: u32 = 0xd503_245f; // bti c
const PACIASP: u32 = 0xd503_233f; // paciasp
const SAVE: u32 = 0xa9bf_7bfd; // stp x29, x30, [sp, #-16]!
const COPY_LR: u32 = 0xaa1e_03ef; // mov x15, x30
const SET_W1: u32 = 0x5280_0001; // mov w1, #0
const LOAD_X9: u32 = 0xf940_0009; // ldr x9, [x0]
const LOAD_EXCLUSIVE: u32 = 0xc85f_7c09; // ldxr x9, [x0]
const ADRP: u32 = 0x9000_0009; // adrp x9, .
const CBZ: u32 = 0xb400_0040; // cbz x0, .+8
const CALL: u32 = 0x9400_0002; // bl .+8
const RET: u32 = 0xd65f_03c0; // ret
const RETAA: u32 = 0xd65f_0bff; // retaa
const JUMP: u32 = 0x1400_0040; // b .+0x100

fn code(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

#[test]
fn the_probe_moves_only_past_harmless_instructions() {
    let site = |words: &[u32], needed| Aarch64::first_emulated(&code(words), needed);
    assert_eq!(site(&[CBZ], !0), Ok(0));
    assert_eq!(site(&[BTI, LOAD_X9, ADRP], !0), Ok(8));
    assert_eq!(site(&[SET_W1, CBZ], 0b101), Ok(4));
    assert_eq!(site(&[SET_W1, CBZ], 0b010), Err(Obstacle::StateChanged));
    for touches_link in [PACIASP, SAVE, COPY_LR] {
        assert_eq!(site(&[touches_link, ADRP], 0), Err(Obstacle::StateChanged));
    }
    for barrier in [CALL, RET, LOAD_EXCLUSIVE] {
        assert_eq!(site(&[BTI, barrier, CBZ], 0), Err(Obstacle::NoneInReach));
    }
}

#[test]
fn no_probe_goes_on_what_the_kernel_refuses_or_mistakes() {
    for word in [BTI, PACIASP, SAVE, ADRP, CBZ, RET] {
        assert!(Aarch64::takes_a_probe(&code(&[word])), "{word:x}");
    }
    for (name, word) in [
        ("retaa", 0xd65f_0bff),
        ("braa", 0xd71f_0801),
        ("autiasp", 0xd503_23bf),
        ("ldr", 0x5800_0040),
        ("stlxr", 0xc801_fc02),
        ("svc", 0xd400_0001),
        ("brk", 0xd420_0000),
        ("bc.eq", 0x5400_0050),
        ("msr", 0xd503_42df),
        ("cpyfp", 0x1901_0440),
    ] {
        assert!(!Aarch64::takes_a_probe(&code(&[word])), "{name}");
    }
}

#[test]
fn a_function_that_returns_with_retaa_has_no_known_exits() {
    let function = code(&[PACIASP, RETAA]);
    assert_eq!(Vec::from_iter(Aarch64::steps(&function, 0x1000)), [Step::Unknown]);
    assert!(Aarch64::check_region(&function, 0x1000).unwrap_err().contains("retaa"));
    assert_eq!(Aarch64::check_region(&code(&[SAVE, RET]), 0x1000), Ok(()));
}

#[test]
fn a_forwarder_leaves_its_arguments_and_the_stack_as_they_came() {
    let function = code(&[
        0xd100_83ff, // sub sp, sp, #0x20
        0x2a04_03e4, // mov w4, w4
        0x9100_83ff, // add sp, sp, #0x20
        0x1400_0040, // b .+0x100
    ]);
    assert_eq!(Aarch64::forwards_to(&function, 0x1000), Some(0x110c));
    assert_eq!(Aarch64::forwards_to(&function[4..], 0x1004), None);
    assert_eq!(Aarch64::forwards_to(&code(&[SET_W1, JUMP]), 0x1000), None);
}

#[test]
fn a_stub_jumps_through_its_slot() {
    let stub = code(&[
        0xd503_245f, // bti c
        0xd000_0010, // adrp x16, .+0x2000
        0xf940_0e11, // ldr x17, [x16, #24]
        0x9100_6210, // add x16, x16, #24
        0xd503_219f, // autia1716
        0xd61f_0220, // br x17
    ]);
    assert_eq!(Vec::from_iter(Aarch64::steps(&stub, 0x1000)), [Step::JumpThrough(0x3018)]);
    assert_eq!(Vec::from_iter(Aarch64::through_slots(&stub, 0x1000)), [(0x1014, 0x3018)]);
    assert!(Aarch64::stub_entries(0x1014).contains(&0x1000));
}

#[test]
fn a_slot_may_be_read_long_before_its_call() {
    let load = [
        0xd000_0016, // adrp x22, .+0x2000
        0xf940_0ed6, // ldr x22, [x22, #24]
    ];
    let blr_x22 = 0xd63f_02c0;
    let function = code(&[&load[..], &[CALL; 20], &[LOAD_X9, SET_W1, blr_x22]].concat());
    assert_eq!(Vec::from_iter(Aarch64::slot_reads(&function, 0x1000, &[0x3000, 0x3018])), [0x1004]);
    assert_eq!(Aarch64::constants(&function, 0x1000).call_sites.last(), Some(&(0x1060, Some(0x3018))));
    let into_loop = [
        0x1400_0005, // b .+20
        0xa941_5bf5, // ldp x21, x22, [sp, #16]
        RET,
        blr_x22,
        CBZ,
        blr_x22,
        0xaa00_03f6, // mov x22, x0
        blr_x22,
    ];
    let sites = Aarch64::constants(&code(&[&load[..], &into_loop].concat()), 0x1000).call_sites;
    assert_eq!(sites[1..], [(0x1014, Some(0x3018)), (0x101c, Some(0x3018)), (0x1024, None)]);
}

#[test]
fn a_switch_is_no_tail_call() {
    let function = code(&[
        0x8b20_8820, // add x0, x1, w0, sxtb #2
        0xd61f_0000, // br x0
        0xd61f_0200, // br x16
        0x17ff_ffff, // b .-4
        0x1400_0040, // b .+0x100
    ]);
    assert_eq!(Vec::from_iter(Aarch64::tail_calls(&function, 0x1000)), [(0x1008, 0), (0x1010, 0x1110)]);
}

#[test]
fn a_cold_path_has_the_constants_of_the_branch_to_it() {
    let function = code(&[
        0xd000_0013, // adrp x19, .+0x2000
        0x5282_4682, // mov w2, #0x1234
        0x72a0_0042, // movk w2, #2, lsl #16
        0xb400_0040, // cbz x0, .+8
        0xd65f_03c0, // ret
        0x9100_4260, // add x0, x19, #16
        0xb200_f3e1, // mov x1, #0x5555555555555555
        0x1280_0023, // mov w3, #-2
        0x9400_0040, // bl .+0x100
        0x9100_8261, // add x1, x19, #32
        0x9400_0040, // bl .+0x100
    ]);
    let expected = [
        [Some(0x3010), Some(0x5555_5555_5555_5555), Some(0x2_1234), Some(0xffff_fffe)],
        [None, Some(0x3020), None, None],
    ];
    assert_eq!(Aarch64::constants(&function, 0x1000).calls, expected);
}

#[test]
fn a_large_offset_is_put_together_from_its_parts() {
    let function = code(&[
        0x9144_8001, // add x1, x0, #0x120, lsl #12
        0xb94f_2822, // ldr w2, [x1, #3880]
        0xd289_0a64, // mov x4, #0x4853
        0x8b04_00a1, // add x1, x5, x4
        0x8b01_0c01, // add x1, x0, x1, lsl #3
        0xc85f_7c23, // ldxr x3, [x1]
        0xf864_6802, // ldr x2, [x0, x4]
        0xd280_0020, // mov x0, #1
        CALL,
    ]);
    let found = Vec::from_iter(Aarch64::fields(&function).iter().map(|it| (it.offset, it.bytes, it.is_indexed)));
    assert_eq!(found, [(0x12_0000 + 3880, 4, false), (8 * 0x4853, 8, true), (0x4853, 8, false), (8 * 0x4853, 8, true)]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_bytes_give_a_site_within_them_or_none(code in prop::collection::vec(any::<u8>(), 0..400), address: u64) {
        prop_assert!(Aarch64::first_emulated(&code, !0).map_or(true, |offset| offset < code.len()));
        prop_assert!(Aarch64::steps(&code, address).count() <= code.len() / 4);
        prop_assert!(Aarch64::constants(&code, address).calls.len() <= code.len() / 4);
        prop_assert!(Aarch64::slot_reads(&code, address, &[0]).count() <= code.len() / 4);
        prop_assert!(Aarch64::fields(&code).len() <= code.len() / 2);
    }

    #[test]
    fn the_scan_finds_the_branches_that_decoding_finds(distances in prop::collection::vec(-40..40i32, 1..40), start in 0..160u64) {
        let branch = |(index, by): (usize, &i32)| match index % 2 {
            0 => JUMP & !0x03ff_ffff | *by as u32 & 0x03ff_ffff,
            _ => CBZ & !0x00ff_ffe0 | (*by as u32) << 5 & 0x00ff_ffe0,
        };
        let (function, range) = (code(&Vec::from_iter(distances.iter().enumerate().map(branch))), 0x1000 + start..0x100a + start);
        let expected = (0..).zip(&distances).any(|(index, by)| range.contains(&((0x1000 + 4 * (index + by)) as u64)));
        let mut found = false;
        Aarch64::possible_branches(&function, 0x1000, std::slice::from_ref(&range), |_, _| found = true);
        prop_assert_eq!((found, Aarch64::branches_into(&function, 0x1000, &range)), (expected, expected));
    }
}
