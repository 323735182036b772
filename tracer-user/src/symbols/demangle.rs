//! Demangles C++ and Rust symbols, including the forms that only nvcc produces.

/// Real names with many templates reach tens of kilobytes; a crafted one can expand without bound.
const MAX_NAME_BYTES: usize = 64 << 10;

/// A name that is not mangled, or cannot be read, is returned as it is.
pub fn demangle(symbol: &[u8]) -> String {
    // Relocatable device code puts the name of its file before that of a static kernel.
    let prefixed = symbol.strip_prefix(b"__nv_static_").and_then(|rest| length_prefixed(rest, 1)?.1.strip_prefix(b"_"));
    let symbol = prefixed.unwrap_or(symbol);
    let text = String::from_utf8_lossy(symbol);
    if is_rust(&text)
        && let Ok(name) = rustc_demangle::try_demangle(&text)
    {
        return format!("{name:#}");
    }
    // Without the prefix, `f` would be read as the type `float`.
    let name = symbol.starts_with(b"_Z").then(|| {
        let mut name = Bounded(String::new());
        let options = cpp_demangle::ParseOptions::default().recursion_limit(256);
        let parsed = cpp_demangle::Symbol::new_with_options(symbol, &options).ok()?;
        let options = cpp_demangle::DemangleOptions::default().recursion_limit(512);
        parsed.structured_demangle(&mut name, &options).ok().map(|()| name.0)
    });
    name.flatten().or_else(|| with_nvcc_lambda(symbol)).unwrap_or_else(|| text.into_owned())
}

/// nvcc mangles its extended lambdas in a way of its own, and many of PyTorch's kernels are templates over one. This
/// gives the template and the function that holds the lambda, with a checksum that keeps its instances apart.
fn with_nvcc_lambda(symbol: &[u8]) -> Option<String> {
    let lambda = ["Unvhdl", "Unvdl", "Unvdtl"].iter().find_map(|mark| memchr::memmem::find(symbol, mark.as_bytes()))?;
    let (template, rest) = identifiers(symbol[..lambda].strip_prefix(b"_Z")?);
    // A local entity's name starts with Z and the function that it is local to.
    let mut locals = memchr::memchr_iter(b'Z', rest).filter_map(|at| identifiers(&rest[at + 1..]).0.pop());
    let holder = locals.next().map(|function| format!(" in {function}")).unwrap_or_default();
    (!template.is_empty()).then(|| format!("{}<lambda{holder}, #{:08x}>", template.join("::"), crc32fast::hash(symbol)))
}

/// The identifiers of the name that `rest` starts with, and what follows them.
fn identifiers(rest: &[u8]) -> (Vec<&str>, &[u8]) {
    let mut rest = rest.strip_prefix(b"N").unwrap_or(rest);
    // A reference to a scope that has been named before.
    if let (Some(b'S'), Some(end @ ..4)) = (rest.first(), memchr::memchr(b'_', rest)) {
        rest = &rest[end + 1..];
    }
    let mut names = Vec::new();
    while let Some((Ok(name), after)) = length_prefixed(rest, 0).map(|(name, after)| (str::from_utf8(name), after)) {
        names.push(if name.starts_with("_GLOBAL__N") { "(anonymous namespace)" } else { name });
        rest = after;
    }
    (names, rest)
}

/// Rust's older scheme is C++'s, with a hash as the last part.
fn is_rust(symbol: &str) -> bool {
    symbol.starts_with("_R")
        || symbol.rsplit_once("17h").is_some_and(|(_, hash)| hash.as_bytes().get(16) == Some(&b'E'))
}

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// The kernel that an nvcc launch stub, or a static variable inside one, belongs to.
///
/// The stub's identifier is `__device_stub_` and the kernel's mangled name. Mangling puts the identifier's length
/// before it.
pub fn kernel_of_stub(symbol: &[u8]) -> Option<&[u8]> {
    const MARK: &[u8] = b"__device_stub_";
    let at = memchr::memmem::find(symbol, MARK)?;
    let digits = symbol[..at].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let length: usize = str::from_utf8(&symbol[at - digits..at]).ok()?.parse().ok()?;
    symbol[at..].get(MARK.len()..length).filter(|name| name.starts_with(b"_Z"))
}

/// Splits off a text that comes `gap` bytes after its length in decimal. Returns it, and the rest.
pub fn length_prefixed(bytes: &[u8], gap: usize) -> Option<(&[u8], &[u8])> {
    let (digits, rest) = bytes.split_at(bytes.iter().take_while(|byte| byte.is_ascii_digit()).count());
    rest.get(gap..)?.split_at_checked(str::from_utf8(digits).ok()?.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_read_as_cxxfilt_prints_them() {
        assert_eq!(demangle(b"_Z6VecAddPKiS0_Pii"), "VecAdd(int const*, int const*, int*, int)");
        assert_eq!(demangle(b"_Z2T1IfEvPT_"), "void T1<float>(float*)");
        assert_eq!(demangle(b"_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        for plain in ["f", "main", "_Zbroken"] {
            assert_eq!(demangle(plain.as_bytes()), plain);
        }
    }

    #[test]
    fn a_template_over_an_nvcc_lambda_is_named_by_its_parts() {
        let kernel = |lambda: &str| {
            let head = "_ZN2at6native6kernelILi4EZZNS0_15_GLOBAL__N__0375clampERNS_4IterEENKUlvE_clEvE";
            demangle(format!("{head}{lambda}PFvS4_ENS2_5clampE7_ffEEEviT0_").as_bytes())
        };
        assert!(kernel("Unvhdl0_0_0_3_").starts_with("at::native::kernel<lambda in clamp, #"));
        assert_ne!(kernel("Unvhdl0_0_0_3_"), kernel("Unvhdl0_0_0_4_"));
    }

    #[test]
    fn stubs_and_their_handles_name_the_kernel() {
        for (symbol, kernel) in [
            ("_Z27__device_stub__Z6VecAddPKiiPKii", Some("_Z6VecAddPKii")),
            ("_ZL26__device_stub__Z2T1IfEvPT_Pf.cold", Some("_Z2T1IfEvPT_")),
            ("_ZZL20__device_stub__Z2S1iiE8__handle", Some("_Z2S1i")),
            ("_Z99__device_stub__Z2S1ii", None),
            ("main", None),
        ] {
            assert_eq!(kernel_of_stub(symbol.as_bytes()), kernel.map(str::as_bytes));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_name_gives_bounded_text(symbol in "_[ZR][NLZIESTPK_0-9a-z]{0,40}(Unvdl)?(__device_stub__Z[0-9a-z]{0,9})?") {
            prop_assert!(demangle(symbol.as_bytes()).len() <= MAX_NAME_BYTES);
            prop_assert!(kernel_of_stub(symbol.as_bytes()).is_none_or(|kernel| kernel.len() < symbol.len()));
        }
    }
}
