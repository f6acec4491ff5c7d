use crate::support::{decisions, replay, understood};

const DATE: &str = "[14/Mar/2026:09:30:00 +0000]";
const AT: &str = "@1773480600000..1773480600000";

#[test]
fn the_client_is_found_in_common_layouts() {
    for (start, client) in [
        ("192.0.2.1 - -", "192.0.2.1"),
        ("2001:db8::1 - alice", "2001:db8::/56"),
        ("192.0.2.1 - Alice van Dam", "192.0.2.1"),
        ("host.example.com - -", "host.example.com"),
        ("example.com:443 192.0.2.1 - -", "192.0.2.1"),
        ("example.com:443 host.example.com - -", "host.example.com"),
        ("198.51.100.1:443 192.0.2.1 - -", "192.0.2.1"),
        ("192.0.2.1:5001 - -", "192.0.2.1"),
        ("[2001:db8::1]:5001 - -", "2001:db8::/56"),
        ("192.0.2.1, 198.51.100.1 - -", "198.51.100.1"),
        ("web-1  | 192.0.2.1 - -", "192.0.2.1"),
        ("Mar 14 09:30:00 web nginx[41]: 192.0.2.1 - -", "192.0.2.1"),
    ] {
        let line = format!("{start} {DATE} \"GET / HTTP/1.1\" 200 5\n");
        assert_eq!(understood(&[], &line), format!("{client}*1 {AT}"), "{line}");
    }
}

#[test]
fn other_fields_can_be_the_key() {
    let line = format!(
        r#"example.com:443 192.0.2.1 - al {DATE} "POST /login?a=1 HTTP/2" 401 5 "-" "bot \"1\"" "203.0.113.7" key1"#
    );
    for (field, key) in [
        ("vhost", "example.com:443"),
        ("user", "al"),
        ("method", "POST"),
        ("path", "/login"),
        ("status", "401"),
        ("agent", r#"bot \"1\""#),
        ("$http_x_forwarded_for", "203.0.113.7"),
        ("12", "key1"),
    ] {
        assert_eq!(
            understood(&["--key", field], &line),
            format!("{key}*1 {AT}")
        );
    }
    replay(&["--key", "cookie"], &line).fails_with(&["--key", "cookie", "client, vhost, user"]);
}

#[test]
fn bytes_can_be_the_cost_and_a_dash_is_none() {
    let log =
        ["600", "600", "-", "400"].map(|bytes| format!("::1 - - {DATE} \"GET /\" 200 {bytes}\n"));
    let flags = ["--limit", "1000/1m", "--cost", "bytes"];
    assert_eq!(decisions(&flags, log.concat()), "allow deny allow allow");
}

#[test]
fn broken_lines_are_counted_and_the_first_few_named() {
    let pair = format!(" \"curl/8\"\n192.0.2.1 - - {DATE} \"GET /\" 200 5\n\n");
    let run = replay(&[], pair.repeat(7));
    assert_eq!(
        run.stderr,
        "note: standard input: skipped 7 lines (1, 4, 7, 10, 13, and 2 more); \
         line 1 has no readable time: `\"curl/8\"`\n"
    );
    assert!(run.output().starts_with("7 requests from 1 user,"));
}

#[test]
fn a_user_agent_cannot_pass_for_a_table_header() {
    let line = format!("192.0.2.1 - - {DATE} \"GET /\" 200 5 \"-\" \",user,timestamp,\"\n");
    assert_eq!(understood(&[], line.repeat(2)), format!("192.0.2.1*2 {AT}"));
}

#[test]
fn a_line_that_starts_with_its_time_needs_the_key_named() {
    let line = r#"[2026-03-14T09:30:00.000Z] "GET / HTTP/1.1" 200 - "192.0.2.1""#;
    replay(&[], line).fails_with(&["--key"]);
    assert_eq!(
        understood(&["--key", "5"], line),
        format!("192.0.2.1*1 {AT}")
    );
}
