//! Names the capture of a command that reads running processes.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use crate::target::{self, Pid};

pub fn capture_path(pattern: Option<&Path>, pid: Pid, rank: Option<u32>) -> PathBuf {
    let Some(pattern) = pattern else {
        return format!("gputrace-{pid}-{}.gtrace", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ")).into();
    };
    let (mut path, mut rest) = (Vec::new(), pattern.as_os_str().as_bytes());
    while let Some((byte, after)) = rest.split_first() {
        let value = match rest {
            [b'%', b'p', ..] => pid.to_string(),
            [b'%', b'r', ..] => rank.map_or("none".into(), |rank| rank.to_string()),
            [b'%', b'h', ..] => target::hostname().replace('/', "_"),
            [b'%', b'%', ..] => "%".into(),
            _ => {
                path.push(*byte);
                rest = after;
                continue;
            }
        };
        path.extend_from_slice(value.as_bytes());
        rest = &after[1..];
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pid_and_rank_are_put_into_the_name() {
        assert_eq!(capture_path(Some(Path::new("%p/50%-%r%%p%")), Pid(42), Some(3)), Path::new("42/50%-3%p%"));
        assert_eq!(capture_path(Some(Path::new("%r")), Pid(42), None), Path::new("none"));
        let default = capture_path(None, Pid(42), None).display().to_string();
        assert!(default.starts_with("gputrace-42-2") && default.ends_with("Z.gtrace"), "{default}");
    }
}
