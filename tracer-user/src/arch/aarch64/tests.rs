//! Tests of the arm64 decoder. The machine code is what GNU as makes of the text beside it.

use proptest::prelude::*;

use super::Aarch64;
use crate::arch::Decode;

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_bytes_give_a_site_within_them_or_none(code in prop::collection::vec(any::<u8>(), 0..400), address: u64) {
        prop_assert!(Aarch64::first_emulated(&code, !0).map_or(true, |offset| offset < code.len()));
        prop_assert!(Aarch64::steps(&code, address).count() <= code.len() / 4);
        prop_assert!(Aarch64::constants(&code, address).calls.len() <= code.len() / 4);
        prop_assert!(Aarch64::fields(&code).len() <= code.len() / 2);
    }
}
