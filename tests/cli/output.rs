use std::io::Write;

use serde_json::json;

use crate::support::{command, decisions, replay, ringlimit, summary};

#[test]
fn decisions_are_made_in_time_order_and_printed_in_input_order() {
    assert_eq!(
        decisions(&[], "u,1\nu,2\nu,3\nu,4\nu,12\n"),
        "allow allow allow deny allow"
    );
    assert_eq!(
        decisions(&[], "u,12\nu,4\nu,3\nu,2\nu,1\n"),
        "allow deny allow allow allow"
    );
    let flags = ["--limit", "1/s", "--limit", "2/s"];
    assert_eq!(
        decisions(&flags, "u,5\nu,5\nu,5\n"),
        "allow\tallow deny\tallow deny\tdeny"
    );
}

#[test]
fn the_manual_shows_what_its_examples_print() {
    let manual = include_str!("../../docs/cli.md");
    let examples: Vec<_> = manual
        .split("```console\n$ ringlimit replay ")
        .skip(1)
        .collect();
    assert!(examples.len() >= 3);
    for example in examples {
        let (flags, rest) = example.split_once('\n').unwrap();
        let run = ringlimit(
            &Vec::from_iter(["replay"].into_iter().chain(flags.split(' '))),
            "",
        );
        assert_eq!(run.stderr, "", "no progress bar goes to a pipe");
        assert_eq!(run.output(), rest.split_once("```").unwrap().0);
    }
}

#[test]
fn json_carries_the_whole_summary() {
    let flags = ["--limit", "1/2s", "--limit", "2/2s", "--limit", "9/1m"];
    let limit = |name, denied: u32, users: u32| {
        json!({
            "limit": name, "allowed": 4 - denied, "denied": denied,
            "denied_share": f64::from(denied) / 4.0,
            "users_denied": users, "users_denied_share": f64::from(users) / 2.0,
        })
    };
    let expected = json!({
        "requests": 4, "users": 2, "skipped_lines": 1, "first_ms": 1000, "last_ms": 3000,
        "inputs": [{
            "name": "standard input", "format": "CSV", "key": "user", "time": "ts", "cost": null,
            "forwarding": null,
            "requests": 4, "skipped_lines": 1, "first_skipped": [{"line": 4, "reason": "no_time"}],
        }],
        "strategy": "sliding-window-log", "burst": null,
        "limits": [limit("1/2s", 2, 1), limit("2/2s", 1, 1), limit("9/1m", 0, 0)],
        "most_denied": [{"key": "a", "requests": 3, "denied": [2, 1, 0]}],
        "smallest_limits": [
            {"window": "2s", "p99": 3, "p99_9": 3, "all": 3},
            {"window": "1m", "p99": 3, "p99_9": 3, "all": 3},
        ],
        "chart": {
            "start_ms": 1000, "step_ms": 1000,
            "allowed": [[1, 0, 1], [2, 0, 1], [2, 1, 1]],
            "denied": [[1, 1, 0], [0, 1, 0], [0, 0, 0]],
        },
    });
    assert_eq!(
        summary(&flags, "user,ts\na,1\na,1\nx\na,2\nb,3\n"),
        expected
    );
}

#[test]
fn the_smallest_limits_spare_exactly_their_share_of_users() {
    let rows: String = (1..=2_000)
        .map(|user| format!("u{user},1,{user}\n"))
        .collect();
    let summary = summary(&["--cost", "n", "--top", "2"], format!("user,ts,n\n{rows}"));
    let expected = json!([{"window": "10s", "p99": 1980, "p99_9": 1998, "all": 2000}]);
    assert_eq!(summary["smallest_limits"], expected);
    let listed = summary["most_denied"].as_array().unwrap().iter();
    assert_eq!(
        listed.map(|user| &user["key"]).collect::<Vec<_>>(),
        ["u10", "u100"]
    );
}

#[test]
fn no_limit_makes_up_for_too_small_a_burst() {
    let flags = ["--strategy", "token-bucket", "--burst", "1"];
    assert!(summary(&flags, "a,1\na,1\n")["smallest_limits"][0]["all"].is_null());
    assert!(
        replay(&flags, "a,1\na,1\n")
            .output()
            .contains("needs more burst")
    );
}

#[test]
fn the_chart_fits_a_line_over_any_span() {
    for last in ["0", "59", "60", "2592000", "5097600", "10000000000000"] {
        let (flags, table) = (["--time-unit", "s"], format!("a,0\na,{last}\n"));
        let text = replay(&flags, &table).output();
        assert!(
            text.lines().all(|line| line.chars().count() <= 80),
            "{text}"
        );
        let steps = &summary(&flags, &table)["chart"]["allowed"][0];
        assert_ne!(steps.as_array().unwrap().last().unwrap(), 0);
    }
}

#[test]
fn text_from_a_file_cannot_steer_a_terminal() {
    let hostile = "\u{1b}[2J\u{9b}\u{202e}\u{7}x";
    let table = format!("user{hostile},ts\n{hostile},1\n{hostile}\n");
    for form in ["summary", "json", "csv"] {
        let run = replay(&["--limit", "0/s", "--output", form], &table);
        let shown = run.stderr.clone() + &run.output();
        assert!(shown.contains("[2J"));
        assert!(
            !shown.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{7}']),
            "{shown:?}"
        );
    }
    assert_eq!(
        summary(&["--limit", "0/s"], &table)["most_denied"][0]["key"],
        hostile
    );
    assert!(
        replay(&["--limit", "0/s"], "नमस्ते,1")
            .output()
            .contains("नमस्ते")
    );
}

#[test]
fn keys_stay_text_in_a_spreadsheet() {
    for (key, cell) in [
        ("=1+1", r#""'=1+1""#),
        ("+a", r#""'+a""#),
        ("-a", r#""'-a""#),
        ("@a", r#""'@a""#),
        ("'a", r#""''a""#),
        (" =1", r#""' =1""#),
        ("007", r#""'007""#),
        ("1e5", r#""'1e5""#),
        ("1234567890123456", r#""'1234567890123456""#),
        ("\t=1", r#""\t=1""#),
        ("a;=1", r#""a;=1""#),
        ("7", "7"),
    ] {
        let table = replay(&["--output", "csv"], json!([[key, 1]]).to_string()).output();
        assert_eq!(table.lines().nth(1).unwrap(), format!("{cell},1,0,1"));
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let rows: String = (0..20_000).map(|user| format!("u{user},1\n")).collect();
    for form in ["summary", "json", "csv", "decisions"] {
        let mut child = command(&["replay", "--limit", "1/s", "--output", form])
            .spawn()
            .unwrap();
        drop(child.stdout.take());
        child
            .stdin
            .take()
            .unwrap()
            .write_all(rows.as_bytes())
            .unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(
            (output.status.code(), &output.stderr[..]),
            (Some(0), &b""[..]),
            "{form}"
        );
    }
}
