use std::io::Write;
use std::process::{Command, Stdio};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringlimit"));
    command.args(args).current_dir(env!("CARGO_MANIFEST_DIR"));
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub fn ringlimit(args: &[&str], input: impl AsRef<[u8]>) -> Run {
    let mut child = command(args).spawn().unwrap();
    // A refusal may come before all the input has been read.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    Run {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// A replay under 3 per 10 s, unless the flags give a limit.
pub fn replay(flags: &[&str], input: impl AsRef<[u8]>) -> Run {
    let limit: &[&str] = if flags.contains(&"--limit") {
        &[]
    } else {
        &["--limit", "3/10s"]
    };
    ringlimit(&[&["replay"], limit, flags].concat(), input)
}

impl Run {
    #[track_caller]
    pub fn output(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn fails_with(&self, phrases: &[&str]) {
        assert!(
            matches!(self.code, Some(1 | 2)),
            "{:?}: {}{}",
            self.code,
            self.stdout,
            self.stderr
        );
        assert_eq!(self.stdout, "");
        for phrase in phrases {
            assert!(
                self.stderr.contains(phrase),
                "no {phrase:?} in {}",
                self.stderr
            );
        }
    }
}

#[track_caller]
pub fn summary(flags: &[&str], input: impl AsRef<[u8]>) -> Value {
    serde_json::from_str(&replay(&[flags, &["--output", "json"]].concat(), input).output()).unwrap()
}

/// What was read: each key with its requests, busiest first, then the first and the last
/// millisecond, then the skipped lines if there are any. Such as `a*2 b*1 @1000..3000 -1`.
#[track_caller]
pub fn understood(flags: &[&str], input: impl AsRef<[u8]>) -> String {
    let summary = summary(&[flags, &["--limit", "0/1s"]].concat(), input);
    let users = summary["most_denied"].as_array().unwrap().iter();
    let mut words: Vec<_> = users
        .map(|user| format!("{}*{}", user["key"].as_str().unwrap(), user["requests"]))
        .collect();
    words.push(format!("@{}..{}", summary["first_ms"], summary["last_ms"]));
    if summary["skipped_lines"] != 0 {
        words.push(format!("-{}", summary["skipped_lines"]));
    }
    words.join(" ")
}

/// The decisions on one line.
#[track_caller]
pub fn decisions(flags: &[&str], input: impl AsRef<[u8]>) -> String {
    let output = replay(&[flags, &["--output", "decisions"]].concat(), input).output();
    output.trim_end().replace('\n', " ")
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}
