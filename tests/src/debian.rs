//! Unpacks Debian's packages without installing them.
//!
//! Debian removes superseded versions, so nothing here is pinned by hash. A private apt state finds the current
//! version of a series and checks Debian's signature on it.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::TempDir;

use crate::Arch;
use crate::tool::run;

const MIRROR: &str = "GPUTRACE_DEBIAN_MIRROR";
/// From the package `debian-archive-keyring`.
pub const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// From the package `python-apt-common`. It names Debian's archive on derived systems too.
pub const APT_TEMPLATE: &str = "/usr/share/python-apt/templates/Debian.info";

/// The package lists of one release of Debian.
pub struct Archive {
    state: TempDir,
}

impl Archive {
    /// Reads the lists of a release, such as `bookworm`, from the first mirror that has them with a good signature.
    pub fn open(suite: &str, arch: Arch) -> Result<Self> {
        ensure!(Path::new(KEYRING).exists(), "{KEYRING} is missing: install debian-archive-keyring");
        let mut failure = anyhow!("apt knows no Debian mirror");
        for mirror in mirrors()? {
            match Self::read_lists(&mirror, suite, arch) {
                Ok(archive) => return Ok(archive),
                Err(error) => failure = error,
            }
        }
        Err(failure.context(format!("cannot read Debian {suite}: set {MIRROR} to the address of a mirror")))
    }

    /// The package that a metapackage stands for.
    pub fn resolve(&self, metapackage: &str) -> Result<String> {
        let depends = self.field(metapackage, "Depends")?;
        Ok(depends.split([' ', ',']).next().unwrap_or_default().to_owned())
    }

    /// Unpacks a package into `dir`, provided that its version is of a series such as `535` or `6.1`.
    pub fn unpack(&self, package: &str, series: &str, dir: &Path) -> Result<()> {
        let version = self.field(package, "Version")?;
        ensure!(version.starts_with(&format!("{series}.")), "{package} is now {version}, not {series}: update the pin");
        let scratch = tempfile::tempdir()?;
        run(self.apt("apt-get").args(["download", package]).current_dir(scratch.path()))?;
        let file = fs::read_dir(scratch.path())?.next().with_context(|| format!("apt did not fetch {package}"))??;
        run(Command::new("dpkg-deb").arg("--extract").arg(file.path()).arg(dir))?;
        Ok(())
    }

    /// Unpacks packages and all that they depend on into `dir`, and lists them there for dpkg. No script of theirs is run.
    pub fn unpack_with_dependencies(&self, packages: &[&str], dir: &Path) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        fs::create_dir(scratch.path().join("partial"))?;
        let mut apt = self.apt("apt-get");
        apt.args(["install", "--download-only", "--yes", "--no-install-recommends", "-o", "Debug::NoLocking=1", "-o"]);
        run(apt.arg(format!("Dir::Cache::Archives={}", scratch.path().display())).args(packages))?;
        let mut status = String::new();
        for file in fs::read_dir(scratch.path())?.flatten().map(|entry| entry.path()) {
            if file.extension().is_some_and(|extension| extension == "deb") {
                run(Command::new("dpkg-deb").arg("--extract").arg(&file).arg(dir))?;
                status += "Status: install ok installed\n";
                status += &run(Command::new("dpkg-deb").arg("--field").arg(&file))?;
                status += "\n";
            }
        }
        fs::create_dir_all(dir.join("var/lib/dpkg"))?;
        Ok(fs::write(dir.join("var/lib/dpkg/status"), status)?)
    }

    fn read_lists(mirror: &str, suite: &str, arch: Arch) -> Result<Self> {
        let archive = Self { state: tempfile::tempdir()? };
        let dir = archive.state.path();
        fs::create_dir_all(dir.join("lists/partial"))?;
        fs::write(dir.join("status"), "")?;
        fs::write(dir.join("sources.list"), format!("deb [signed-by={KEYRING}] {mirror} {suite} main non-free\n"))?;
        // Read after the machine's own settings, so its proxies apply and its hooks do not.
        let settings = format!(
            r#"Dir::State::Lists "{dir}/lists"; Dir::State::Status "{dir}/status"; Dir::Cache "{dir}";
            Dir::Etc::SourceList "{dir}/sources.list"; Dir::Etc::SourceParts "/dev/null";
            Dir::Etc::Preferences "/dev/null"; Dir::Etc::PreferencesParts "/dev/null";
            APT::Architecture "{arch}"; Acquire::Languages "none"; Acquire::Retries "3";
            #clear APT::Architectures;
            #clear APT::Default-Release;
            #clear APT::Update;
            #clear Acquire::IndexTargets::deb::DEP-11;
            "#,
            dir = dir.display(),
            arch = arch.debian()
        );
        fs::write(dir.join("apt.conf"), settings)?;
        run(archive.apt("apt-get").args(["update", "--error-on=any"]))?;
        Ok(archive)
    }

    fn field(&self, package: &str, name: &str) -> Result<String> {
        let record = run(self.apt("apt-cache").args(["show", "--no-all-versions", package]))?;
        let value = record.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        Ok(value.with_context(|| format!("Debian's record of {package} has no {name}"))?.to_owned())
    }

    fn apt(&self, tool: &str) -> Command {
        let mut apt = Command::new(tool);
        apt.arg("--config-file").arg(self.state.path().join("apt.conf"));
        apt
    }
}

/// Unpacks packages into `dir`. Each line of `pins` is a release of Debian, a package and its series.
pub(crate) fn unpack(arch: Arch, pins: &str, dir: &Path) -> Result<()> {
    let pins: Vec<Vec<_>> = pins.lines().map(|line| line.split(' ').collect()).collect();
    for same_suite in pins.chunk_by(|a, b| a[0] == b[0]) {
        let archive = Archive::open(same_suite[0][0], arch)?;
        for pin in same_suite {
            let [_, package, series] = pin[..] else { anyhow::bail!("malformed pin: {}", pin.join(" ")) };
            archive.unpack(package, series, dir)?;
        }
    }
    Ok(())
}

/// Whether this machine runs Debian itself, so that its own apt sources name a mirror.
pub fn is_host() -> bool {
    os_release("ID").as_deref() == Some("debian")
}

fn mirrors() -> Result<Vec<String>> {
    if let Ok(mirror) = env::var(MIRROR) {
        return Ok(vec![mirror]);
    }
    let mut mirrors = Vec::new();
    if is_host() {
        let format = "$(COMPONENT) $(RELEASE) $(REPO_URI)";
        let targets = run(Command::new("apt-get").args(["indextargets", "--no-release-info", "--format", format]))?;
        mirrors = configured_mirrors(&targets, &os_release("VERSION_CODENAME").unwrap_or_default());
    }
    if mirrors.is_empty() {
        let template = fs::read_to_string(APT_TEMPLATE).unwrap_or_default();
        mirrors.extend(template.lines().find_map(|line| line.strip_prefix("BaseURI: ")).map(str::to_owned));
    }
    Ok(mirrors)
}

fn configured_mirrors(targets: &str, codename: &str) -> Vec<String> {
    let suites = [codename, "oldstable", "stable", "testing", "unstable", "sid"];
    let sources = targets.lines().filter_map(|line| line.strip_prefix("main ")?.split_once(' '));
    let mut mirrors: Vec<_> = sources.filter(|(suite, _)| suites.contains(suite)).map(|(_, uri)| uri.into()).collect();
    mirrors.dedup();
    mirrors
}

fn os_release(key: &str) -> Option<String> {
    let text = fs::read_to_string("/etc/os-release").ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.trim_matches('"').to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_main_archive_is_a_mirror() {
        let targets = "main bookworm file:/a/\nmain bookworm file:/a/\nmain bookworm-security file:/b/\n\
                       stable bookworm file:/c/\nmain nodistro file:/d/\n";
        assert_eq!(configured_mirrors(targets, "bookworm"), ["file:/a/"]);
    }
}
