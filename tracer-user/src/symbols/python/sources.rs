//! Tells from the name of a Python file whether it came with Python or with a package.

pub const PACKAGE_FOLDERS: [&str; 2] = ["/site-packages/", "/dist-packages/"];

/// Whether a file is in Python's standard library, or in a package that is installed below it.
pub fn is_below_library(file: &str) -> bool {
    file.starts_with("<frozen ") || file.contains("/lib/python3.") || file.contains("/lib64/python3.")
}

pub fn is_in_package(file: &str) -> bool {
    PACKAGE_FOLDERS.iter().any(|folder| file.contains(folder))
}
