//! The part of `gputrace selftest` that uses the machine's PyTorch.

use anyhow::Result;
use gputrace_testkit::selftest::with_pytorch;
use gputrace_testkit::torch::Release;

use crate::harness::{Selftest, number, text};

#[test]
fn tensors_agree_with_memory_stats() -> Result<()> {
    let selftest = Selftest::run(with_pytorch(Selftest::of("pytorch")?, Release::current()?)?)?;
    selftest.assert_passed("pytorch", &[]);
    assert!(number(selftest.found("reserved_bytes")) < 256 << 20);
    assert!(text(selftest.found("overhead")).contains("%: from "));
    Ok(())
}

/// NCCL has the real runtime linked in, which does not run on the stand-in driver.
#[test]
fn a_library_that_fails_untraced_is_not_checked() -> Result<()> {
    let selftest = Selftest::run(with_pytorch(
        Selftest::of("pytorch-expandable,nccl,census,communicators")?,
        Release::current()?,
    )?)?;
    selftest.assert_passed("pytorch-expandable,census", &["nccl: all of it", "communicators: all of it"]);
    assert!(text(selftest.found("all of it")).contains("even untraced"));
    Ok(())
}

#[test]
fn a_kernel_that_triton_compiles_after_the_attach_has_its_name() -> Result<()> {
    Selftest::run(with_pytorch(Selftest::of("triton")?, Release::NEWEST)?)?.assert_passed("triton", &[]);
    Ok(())
}
