use crate::support::{decisions, replay, summary, understood};

#[test]
fn the_logs_of_common_servers_need_no_flags() {
    for (server, line) in [
        (
            "Caddy",
            r#"{"level":"info","ts":1773480600.2509,"request":{"remote_ip":"198.51.100.1","remote_port":"5001","client_ip":"192.0.2.1","headers":{"User-Agent":["curl"]}},"user_id":"al","duration":0.01}"#,
        ),
        (
            "old Caddy",
            r#"{"ts":1773480600.25,"request":{"remote_addr":"192.0.2.1:5001"}}"#,
        ),
        (
            "Traefik",
            r#"{"ClientAddr":"198.51.100.1:5001","ClientHost":"192.0.2.1","ClientUsername":"-","StartUTC":"2026-03-14T09:30:00.250999Z","time":"2026-03-14T09:30:07Z"}"#,
        ),
        (
            "Envoy",
            r#"{"start_time":"2026-03-14T09:30:00.250Z","downstream_remote_address":"192.0.2.1:5001","x_forwarded_for":null}"#,
        ),
        (
            "nginx",
            r#"{"time_local":"14/Mar/2026:09:30:00 +0000","msec":"1773480600.250","remote_addr":"192.0.2.1","user":"-"}"#,
        ),
        (
            "nginx with a duration called time",
            r#"{"time":0.004,"time_iso8601":"2026-03-14T15:00:00.25+05:30","remote_addr":"192.0.2.1"}"#,
        ),
    ] {
        assert_eq!(
            understood(&[], line),
            "192.0.2.1*1 @1773480600250..1773480600250",
            "{server}"
        );
    }
}

#[test]
fn every_pairing_of_the_plain_names_is_known() {
    for key in ["user", "user_id", "userId"] {
        for time in ["ts", "time", "timestamp", "@timestamp"] {
            assert_eq!(
                understood(&[], format!(r#"{{"{time}": 2, "{key}": "a"}}"#)),
                "a*1 @2000..2000"
            );
        }
    }
}

#[test]
fn arrays_and_streams_are_read_in_any_layout() {
    for text in [
        r#"[["a",1],["b",2],["a",3]]"#,
        "[\n  [\n    \"a\",\n    1\n  ],\n  [\"b\", \"2\"], [\"a\", 3.0],\n]",
        "[\"a\",1]\n[\"b\",2]\n[\"a\",3]",
        r#"[{"user":"a","ts":1},{"ts":2,"user":"b"},{"user":"\u0061","ts":3}]"#,
        "{\n\"user\":\"a\",\n\"ts\":1\n}\n{\n\"user\":\"b\",\"ts\":2\n}{\"user\":\"a\",\"ts\":3}",
    ] {
        assert_eq!(understood(&[], text), "a*2 b*1 @1000..3000", "{text}");
    }
}

#[test]
fn an_array_on_one_line_may_pass_the_line_limit() {
    let pair = format!(r#"["{}",1]"#, "k".repeat(100));
    let array = format!("[{}]", vec![pair; 25_000].join(","));
    assert_eq!(summary(&[], array)["requests"], 25_000);
}

#[test]
fn keys_are_text_even_when_they_are_numbers() {
    let pairs =
        r#"[[7,1],["7",1],["007",1],[12345678901234567890123,1],[12345678901234567890124,1]]"#;
    assert_eq!(
        decisions(&["--limit", "1/s"], pairs),
        "allow deny allow allow allow"
    );
}

#[test]
fn in_a_pair_the_user_comes_first_even_if_it_looks_like_a_time() {
    assert_eq!(
        understood(&[], "[[1773480600, 1]]"),
        "1773480600*1 @1000..1000"
    );
}

#[test]
fn flags_reach_into_objects_and_lists() {
    let line = r#"{"at":5,"request":{"headers":{"X-Api-Key":["k1","k2"]}},"usage.tokens":"4"}"#;
    let flags = ["--key", "request.headers.x-api-key", "--time", "at"];
    assert_eq!(understood(&flags, line), "k1*1 @5000..5000");
    assert_eq!(
        decisions(&[&flags[..], &["--cost", "usage.tokens"]].concat(), line),
        "deny"
    );
    replay(&["--key", "who"], line).fails_with(&["--key", "who", "request.headers.X-Api-Key"]);
    replay(&[], line).fails_with(&["--time"]);
}

#[test]
fn records_that_are_no_requests_are_skipped() {
    let start_up = "{\"ts\":1,\"msg\":\"starting\"}\n".repeat(300);
    let requests =
        "{\"ts\":2,\"user\":\"a\"}\n{\"ts\":3,\"user\":null}\nplain text\n{\"ts\":4,\"us";
    assert_eq!(understood(&[], start_up + requests), "a*1 @2000..2000 -303");
}

#[test]
fn a_skipped_element_is_quoted_without_its_neighbours() {
    let note = replay(&[], r#"[["a",1], ["b"], ["a",2]]"#).stderr;
    assert!(
        note.ends_with("has no readable time: `[\"b\"]`\n"),
        "{note}"
    );
}

#[test]
fn a_syntax_error_in_an_array_does_not_swallow_the_rest() {
    for rest in [r#"["b,2], ["c",3]]"#, r#"["b",2, ["c",3]"#, r#"["b",2"#] {
        replay(&[], format!("[[\"a\",1],\n{rest}")).fails_with(&["line 2", "JSON"]);
    }
}

#[test]
fn a_record_with_countless_fields_is_read() {
    let members: String = (0..30_000)
        .map(|field| format!(r#""{field}":1,"#))
        .collect();
    let long = "x".repeat(300_000);
    let line =
        format!(r#"{{"user":"a","ts":1,"{long}":{{{members}"z":1}},"y":{{{members}"z":1}}}}"#);
    assert_eq!(understood(&[], line), "a*1 @1000..1000");
}

#[test]
fn deep_nesting_is_survived() {
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let lines = format!("{{\"user\":\"a\",\"ts\":1}}\n{{\"user\":{deep},\"ts\":1}}\n");
    assert_eq!(understood(&[], lines), "a*1 @1000..1000 -1");
}
