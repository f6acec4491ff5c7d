//! What holds for files of every format.

use std::io::Write;

use crate::support::{command, decisions, gzip, replay, summary, understood};

const MEBIBYTE: usize = 1 << 20;

const SAMPLES: [&str; 5] = [
    "user,timestamp\nzoë,1\nzoë,2\n",
    "zoë\t1\nzoë\t2\n",
    "{\"user\":\"zoë\",\"ts\":1}\n{\"user\":\"zoë\",\"ts\":2}\n",
    "[\n[\"zoë\", 1],\n[\"zoë\", 2]\n]\n",
    "zoë - - [01/Jan/1970:00:00:01 +0000] \"GET /\" 200 1\n\
     zoë - - [01/Jan/1970:00:00:02 +0000] \"GET /\" 200 1\n",
];

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for text in SAMPLES {
        let marked = format!("\u{feff}{text}");
        let little_endian: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let (front, back) = text.as_bytes().split_at(9);
        for saved in [
            text.into(),
            marked.clone().into(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            gzip(&little_endian),
            little_endian,
            [gzip(front), gzip(back)].concat(),
            text.replace('\n', "\r\n").into(),
            text.replace('\n', "\r").into(),
            format!("\n{}", text.replace('\n', " \n \n")).into(),
            text.trim_end().into(),
        ] {
            assert_eq!(
                understood(&[], &saved),
                "zoë*2 @1000..2000",
                "{}",
                saved.escape_ascii()
            );
        }
    }
}

#[test]
fn rotated_files_are_decided_as_one_in_any_order() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["log", "log.1", "log.2.gz"].map(|name| folder.path().join(name));
    let contents = [
        b"".to_vec(),
        b"a,4\na,12\n".to_vec(),
        gzip("[[\"a\",1],[\"a\",2]]"),
    ];
    for (path, content) in paths.iter().zip(contents) {
        std::fs::write(path, content).unwrap();
    }
    let [empty, new, old] = paths.each_ref().map(|path| path.to_str().unwrap());
    assert_eq!(
        decisions(&[old, "-", new, empty], "a,3"),
        "allow allow allow deny allow"
    );
    assert_eq!(
        decisions(&[empty, new, old, "-"], "a,3"),
        "deny allow allow allow allow"
    );
}

#[test]
fn empty_input_is_no_requests_and_says_so() {
    let run = replay(&[], " \n");
    assert!(run.stderr.contains("nothing in it"));
    assert_eq!(run.output(), "0 requests\n");
    assert_eq!(summary(&[], "")["limits"][0]["denied_share"], 0.0);
}

#[test]
fn content_with_no_request_is_an_error() {
    for text in [
        "hello\nworld\n",
        "user,timestamp\n",
        "[]",
        "\0\u{1}\u{2}",
        "user,time\n,1\n",
    ] {
        replay(&[], text).fails_with(&["standard input", "no readable request"]);
    }
}

#[test]
fn a_missing_or_truncated_file_is_an_error() {
    replay(&["examples/data/access.log", "absent.log"], "").fails_with(&["absent.log"]);
    let zipped = gzip("a,1\n".repeat(1_000));
    replay(&[], &zipped[..zipped.len() - 12]).fails_with(&["standard input"]);
}

#[test]
fn a_line_may_be_one_mebibyte_and_no_more() {
    let row = |length: usize| format!("a,1,{}", "x".repeat(length - 4));
    for end in ["", "\n", "\r\nb,1\n"] {
        let table = |length| format!("user,ts,note\na,1\n{}{end}", row(length));
        assert!(understood(&[], table(MEBIBYTE)).starts_with("a*2"));
        replay(&[], table(MEBIBYTE + 1)).fails_with(&["line 3", "1 MiB"]);
    }
}

#[test]
fn an_endless_line_is_refused() {
    for (start, cause) in [
        ("", "line 1 is longer"),
        ("\nhello\n", "no readable request"),
        (SAMPLES[0], "line 4 is longer"),
        (SAMPLES[2], "line 3 is longer"),
        (SAMPLES[4], "line 3 is longer"),
        ("[[\"a\",1],\n[\"", "line 2 is longer"),
        ("[[\"", "line 1 is longer"),
        ("a,1\n\"\n", "line 2 opens a quote"),
    ] {
        let mut child = command(&["replay", "--limit", "1/s"]).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        input.write_all(start.as_bytes()).unwrap();
        let accepted = (0..64).take_while(|_| input.write_all(&[b'x'; MEBIBYTE / 4]).is_ok());
        assert!(accepted.count() < 8, "it went on reading after {start:?}");
        let error = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
        assert!(error.contains(cause), "{start:?}: {error}");
    }
}

#[test]
fn skipped_lines_keep_their_numbers_deep_in_a_file() {
    let rows = "some user,1\n".repeat(60_000);
    let summary = summary(
        &[],
        format!("Title\nuser,ts\n{rows}\n\nbad\n{rows}\"a\n\",x\n,1\n"),
    );
    assert_eq!(summary["requests"], 120_000);
    assert_eq!(
        summary["inputs"][0]["first_skipped"],
        serde_json::json!([
            {"line": 60_005, "reason": "no_time"},
            {"line": 120_006, "reason": "no_time"},
            {"line": 120_008, "reason": "no_key"},
        ])
    );
}

#[test]
fn a_bad_limit_is_refused_with_its_cause() {
    for (flags, cause) in [
        (&["--limit", "5"][..], "the window is missing"),
        (&["--limit", "a,b"], "must be a number"),
        (&["--limit", "5,0"], "must not be 0"),
        (&["--limit", "-1,2"], "must be a number"),
        (&["--limit", "4000000000/10000d"], "2^60"),
        (
            &["--strategy", "leaky"],
            "fixed-window-counter, token-bucket",
        ),
        (&["--burst", "5"], "only token-bucket"),
    ] {
        replay(flags, "a,1").fails_with(&[cause]);
    }
}
