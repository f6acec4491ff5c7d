//! The logs of hosted services, which must read right with no flag.

use std::fs;

use serde_json::{Value, json};

use crate::samples::docker;
use crate::support::{replay, ringlimit, summary, understood};

const CLIENTS: [&str; 2] = ["192.0.2.1", "198.51.100.23"];
const BOTH: &str = "192.0.2.1*1 198.51.100.23*1 @1773480600000..1773480601000";

/// In each, CLIENT sends `POST shop.test/login` at SECOND past 09:30, and gets a 401.
const RECORDS: [(&str, &str); 10] = [
    (
        "Azure Application Gateway",
        r#"{"timeStamp":"2026-03-14T09:30:0SECONDZ","tenantId":"t1","properties":{"clientIP":"CLIENT","httpMethod":"POST","requestUri":"/rewritten","originalRequestUriWithArgs":"/login?a=1","httpStatus":401,"host":"10.0.0.4","originalHost":"shop.test"}}"#,
    ),
    (
        "Azure Front Door",
        r#"{"time":"2026-03-14T09:30:0SECOND.0000000Z","properties":{"socketIp":"10.0.0.4","clientIp":"CLIENT","httpMethod":"POST","requestUri":"https://shop.test:443/login","httpStatusCode":"401","hostName":"shop.test"}}"#,
    ),
    (
        "Google Cloud",
        r#"{"httpRequest":{"serverIp":"10.0.0.4","remoteIp":"CLIENT","requestMethod":"POST","requestUrl":"https://shop.test/login","status":401},"receiveTimestamp":"2026-03-14T09:31:00Z","timestamp":"2026-03-14T09:30:0SECONDZ"}"#,
    ),
    (
        "AWS WAF",
        r#"{"timestamp":177348060SECOND000,"status":401,"rateBasedRuleList":[{"limitValue":"10.0.0.4"}],"httpRequest":{"clientIp":"CLIENT","headers":[{"name":"a","value":"b"},{"name":"c","value":"d"}],"httpMethod":"POST","uri":"/login","host":"shop.test"}}"#,
    ),
    (
        "Amazon API Gateway",
        r#"{"ip":"CLIENT","user":"-","requestTime":"14/Mar/2026:09:30:0SECOND +0000","httpMethod":"POST","resourcePath":"/login","domainName":"shop.test","status":"401"}"#,
    ),
    (
        "CloudFront",
        r#"{"date":"2026-03-14","time":"09:30:0SECOND","c-ip":"CLIENT","cs-method":"POST","cs(Host)":"d1.cdn.test","x-host-header":"shop.test","cs-uri-stem":"/login","sc-status":"401"}"#,
    ),
    (
        "Kong",
        r#"{"service":{"created_at":1600000000},"tries":[{"ip":"10.0.0.4","balancer_start":1773480700000},{"ip":"10.0.0.5","balancer_start":1773480700001}],"request":{"method":"POST","uri":"/login","headers":{"host":"shop.test"}},"response":{"status":401},"client_ip":"CLIENT","started_at":177348060SECOND000}"#,
    ),
    (
        "Heroku",
        r#"2026-03-14T09:30:0SECOND.000000+00:00 heroku[router]: at=error code=H18 desc="a fwd=10.0.0.4 b" method=POST path="/login?status=200" host=shop.test fwd="203.0.113.9, CLIENT" dyno=web.1 connect= service=3ms status=401 bytes=0"#,
    ),
    (
        "Heroku's drain",
        r#"170 <158>1 2026-03-14T09:30:0SECOND+00:00 host heroku router - at=info method=POST path=/login host=shop.test fwd="CLIENT" dyno=web.1 status=401 bytes=0"#,
    ),
    (
        "Squid",
        "177348060SECOND.000    250 CLIENT TCP_MISS/401 512 POST http://shop.test/login - HIER_DIRECT/10.0.0.4 text/html",
    ),
];

fn fill(record: &str, client: &str, second: usize) -> String {
    (record.replace("CLIENT", client)).replace("SECOND", &second.to_string())
}

fn both(record: &str) -> [String; 2] {
    [0, 1].map(|second| fill(record, CLIENTS[second], second))
}

#[test]
fn each_vendors_client_and_time_are_found() {
    for (vendor, record) in RECORDS {
        let log = both(record).join("\n");
        assert_eq!(understood(&[], &log), BOTH, "{vendor}");
        assert_eq!(replay(&[], &log).stderr, "", "{vendor}");
    }
}

#[test]
fn each_vendors_method_path_host_and_status_are_found() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rule = "paths = '/login'\nmethods = 'POST'\nhosts = 'shop.test'\ncount_statuses = [401]";
    fs::write(&file, format!("[resources.a]\nlimits = '1/1m'\n{rule}")).unwrap();
    let path = file.path().to_str().unwrap();
    for (vendor, record) in RECORDS {
        let log = [0, 1].map(|second| fill(record, CLIENTS[0], second));
        let args = ["replay", "--config", path, "--output", "decisions"];
        let decisions = ringlimit(&args, log.join("\n")).output();
        assert_eq!(decisions, "allow\ndeny\n", "{vendor}");
    }
}

#[test]
fn json_records_are_found_however_they_are_packed() {
    for (vendor, record) in RECORDS.iter().filter(|(_, text)| text.starts_with('{')) {
        let [a, b] = both(record);
        let items: Value = serde_json::from_str(&format!("[{a},{b}]")).unwrap();
        let export = json!({"account": "ours", "timestamp": 1_800_000_000, "items": items});
        for text in [
            format!("{a}{b}"),
            format!("{a} {b}\n"),
            format!("[{a}]\n[{b}]\n"),
            format!(r#"{{"records":[{a},{b}]}}"#),
            format!("{{\"records\":[\n{a},\n{b}\n]}}"),
            format!("{{\"a\":[{a}]}}\n{{\"tags\":[\"[{{\\\"\"],\"b\":[{b}],\"n\":1}}\n"),
            format!(r#"[{{"page":{{"hits":[{a}]}}}},{{"page":{{"hits":[{b}]}}}}]"#),
            format!("{export:#}"),
        ] {
            assert_eq!(understood(&[], &text), BOTH, "{vendor}: {text}");
        }
    }
    let pairs = r#"{"requests":[["a",1],["b",2]]}"#;
    assert_eq!(understood(&[], pairs), "a*1 b*1 @1000..2000");
}

#[test]
fn a_batch_and_a_stream_may_pass_the_line_limit() {
    let records = vec![r#"{"ip":"192.0.2.1","time":1773480600}"#; 60_000];
    let batch = format!(r#"{{"records":[{}],"next":null}}"#, records.join(","));
    for text in [batch, records.concat()] {
        assert_eq!(summary(&[], text)["requests"], 60_000);
    }
}

#[test]
fn what_is_no_request_among_batches_is_named_by_its_line() {
    let text = "{\"r\":[\n{\"user\":\"a\",\"ts\":1},\n{\"user\":\"b\"}]}\n{\"note\":1}\n{\"user\":\"c\",\"ts\":2}";
    let flags = ["--format", "batches"];
    assert_eq!(understood(&flags, text), "a*1 c*1 @1000..2000 -2");
    assert!(replay(&flags, text).stderr.contains("2 lines (3, 4)"));
    assert!(replay(&[], text).stderr.contains("--format batches"));
}

#[test]
fn a_batch_that_is_cut_short_is_refused_wherever_the_cut_is() {
    let batch = r#"{"r":[{"user":"a","ts":1},{"user":"b","ts":2}],"n":2}"#;
    for end in 1..batch.len() {
        let cut = &batch[..end];
        replay(&[], format!("{batch}\n{cut}")).fails_with(&["JSON"]);
        replay(&[], format!("{batch}\n{cut}\n{batch}\n")).fails_with(&["JSON"]);
    }
}

#[test]
fn requests_that_might_go_uncounted_are_reported() {
    let either = r#"{"user":"a","ts":1,"calls":[{"user":"b","ts":2},{"user":"c","ts":3}]}"#;
    let log = [either; 2].join("\n");
    assert_eq!(understood(&[], &log), "a*2 @1000..1000");
    assert!(replay(&[], &log).stderr.contains("--format batches"));
    let flags = ["--format", "batches"];
    assert_eq!(understood(&flags, &log), "b*2 c*2 @2000..3000");

    for columns in [
        r#"{"user":"a","ts":[1,2]}"#,
        r#"{"user":["a","b"],"ts":[1,2]}"#,
    ] {
        replay(&[], columns).fails_with(&["ts is part of a list"]);
    }
}

#[test]
fn the_lines_of_an_application_on_heroku_are_no_requests() {
    let own = "2026-03-14T09:30:00.1+00:00 app[web.1]: 10.1.0.7 - - [14/Mar/2026:09:30:00 +0000] \"GET / HTTP/1.1\" 200 5\n";
    let log = own.repeat(500) + &both(RECORDS[7].1).join("\n");
    assert_eq!(understood(&[], log), format!("{BOTH} -500"));
}

#[test]
fn a_connection_to_a_network_load_balancer_counts_when_it_began() {
    let line = |end, millis, rest| {
        format!(
            "tls 2.0 2026-03-14T{end} net/a/1 2 192.0.2.1:4 10.0.0.4:443 {millis} 2 9 9 - arn - AES tlsv12 - a.test{rest}\n"
        )
    };
    let with_start = r#" h2 h2 "h2","http/1.1" 2026-03-14T09:30:00"#;
    let log = [
        line("09:31:01", 60_700, with_start),
        line("10:30:00", 3_600_400, " - - -"),
        line("09:30:05", 5_000, ""),
    ];
    assert_eq!(
        understood(&[], log.concat()),
        "192.0.2.1*3 @1773480600000..1773480600000"
    );
}

#[test]
fn a_line_that_was_cut_is_joined_past_the_other_streams_lines() {
    let (front, back) = (
        "192.0.2",
        r#".1 - - [14/Mar/2026:09:30:00 +0000] "GET / HTTP/1.1" 200 5"#,
    );
    let parts = [
        ("stdout", front, true),
        ("stderr", "a warning, ", true),
        ("stderr", "in two parts", false),
        ("stdout", back, false),
    ];
    let in_kubernetes = parts.map(|(stream, text, is_cut)| {
        let tag = if is_cut { 'P' } else { 'F' };
        format!("2026-03-14T09:30:00Z {stream} {tag} {text}\n")
    });
    let in_docker = parts.map(|(stream, text, is_cut)| {
        let end = if is_cut { "" } else { "\n" };
        docker(&format!("{text}{end}")).replace("stdout", stream) + "\n"
    });
    for lines in [in_kubernetes, in_docker] {
        assert_eq!(
            understood(&[], lines.concat().repeat(3_000)),
            "192.0.2.1*3000 @1773480600000..1773480600000 -3000"
        );
    }
}
