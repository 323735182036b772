//! What `-o` does to the file that is already there.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{command, every_format};
use crate::faults::small_disk;
use crate::harness::{self, NOBODY, gputrace, output, scratch};

fn capture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("captures/version-3.gtrace")
}

/// Every command that takes `-o` and reads a capture, up to and including that option.
fn writers() -> Result<Vec<Command>> {
    let mut diff = gputrace();
    diff.arg("diff").args([capture(), capture()]);
    let mut all: Vec<_> = every_format()?.iter().map(|words| command(&capture(), words)).chain([diff]).collect();
    all.iter_mut().for_each(|command| _ = command.arg("-o"));
    Ok(all)
}

fn report_to(path: &Path) -> Command {
    let mut report = command(&capture(), "report text -o");
    report.arg(path);
    report
}

fn expected() -> Result<String> {
    Ok(output(&mut report_to(Path::new("-")))?.success()?.stdout)
}

#[test]
fn no_command_replaces_a_capture() -> Result<()> {
    let (dir, whole) = (scratch()?, fs::read(capture())?);
    let [other, cut, link] = ["other.gtrace", "cut", "link"].map(|name| dir.path().join(name));
    fs::write(&other, &whole)?;
    fs::write(&cut, &whole[..20])?;
    symlink(&other, &link)?;
    for (mut writer, path) in writers()?.into_iter().zip([&other, &cut, &link].into_iter().cycle()) {
        let refused = output(writer.arg(path))?;
        assert!(refused.status.code() == Some(1) && refused.stderr.contains("is a capture"), "{writer:?}: {refused:?}");
    }
    assert!(fs::read(other)? == whole && fs::read(cut)? == whole[..20]);
    Ok(())
}

#[test]
fn on_a_full_disk_the_old_file_stays_whole_and_no_part_of_a_new_one_is_left() -> Result<()> {
    let dir = scratch()?;
    let (_holder, disk) = small_disk(dir.path())?;
    let (old, new) = (disk.join("old"), disk.join("new"));
    fs::write(&old, "a whole report")?;
    assert!(fs::write(disk.join("filler"), vec![1; 1 << 20]).is_err());
    for mut writer in writers()? {
        let failed = output(writer.arg(&old))?;
        assert!(failed.status.code() == Some(1) && failed.stderr.contains("No space left"), "{writer:?}: {failed:?}");
        assert_eq!(fs::read_to_string(&old)?, "a whole report");
    }
    assert_eq!(output(&mut report_to(&new))?.status.code(), Some(1));
    assert_eq!(fs::read_dir(&disk)?.count(), 2);
    Ok(())
}

#[test]
fn a_replaced_file_keeps_its_links_mode_and_owner() -> Result<()> {
    let (dir, expected) = (scratch()?, expected()?);
    let [file, link, dangling, made] = ["file", "link", "dangling", "made"].map(|name| dir.path().join(name));
    fs::write(&file, expected.repeat(2))?;
    fs::set_permissions(&file, Permissions::from_mode(0o660))?;
    chown(&file, Some(NOBODY), Some(NOBODY))?;
    symlink("file", &link)?;
    symlink("made", &dangling)?;
    for (link, target) in [(&link, &file), (&dangling, &made)] {
        output(&mut report_to(link))?.success()?;
        assert!(link.is_symlink() && fs::read_to_string(target)? == expected);
    }
    let metadata = fs::metadata(&file)?;
    assert_eq!((metadata.mode() & 0o777, metadata.uid(), metadata.gid()), (0o660, NOBODY, NOBODY));
    assert_eq!(fs::read_dir(&dir)?.count(), 4);
    Ok(())
}

#[test]
fn dev_stdout_is_written_through_whether_it_is_a_pipe_or_a_file() -> Result<()> {
    let (dir, expected) = (scratch()?, expected()?);
    assert!(report_to(Path::new("/dev/stdout")).output()?.stdout == expected.as_bytes());
    let log = dir.path().join("log");
    fs::write(&log, "earlier\n")?;
    assert!(report_to(Path::new("/dev/stdout")).stdout(File::options().append(true).open(&log)?).status()?.success());
    assert_eq!(fs::read_to_string(&log)?, format!("earlier\n{expected}"));
    output(&mut report_to(Path::new("/dev/null")))?.success()?;
    Ok(())
}

#[test]
fn the_files_own_permission_decides_and_not_its_folders() -> Result<()> {
    let (dir, expected) = (scratch()?, expected()?);
    let (capture, own) = (harness::copy_into(&capture(), dir.path())?, dir.path().join("own"));
    let (writable, read_only) = (dir.path().join("writable"), own.join("read-only"));
    fs::create_dir(&own)?;
    for (file, mode) in [(&writable, 0o644), (&read_only, 0o444)] {
        fs::write(file, expected.repeat(2))?;
        fs::set_permissions(file, Permissions::from_mode(mode))?;
    }
    [&own, &writable, &read_only].into_iter().try_for_each(|path| chown(path, Some(NOBODY), Some(NOBODY)))?;
    for (file, status, copies) in [(&writable, 0, 1), (&read_only, 1, 2)] {
        let printed = output(harness::gputrace_as_nobody(dir.path())?.arg("report").arg(&capture).arg("-o").arg(file))?;
        assert!(
            printed.status.code() == Some(status) && fs::read_to_string(file)? == expected.repeat(copies),
            "{printed:?}"
        );
    }
    Ok(())
}
