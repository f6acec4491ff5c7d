//! The logs of proxies and load balancers, bare and inside wrappers.

use crate::samples::{LOGS, WRAPPERS, docker, wrapped};
use crate::support::{gzip, replay, summary, understood};

const BOTH: &str = "192.0.2.1*1 198.51.100.23*1 @1773480600000..1773480601000";
const ACCESS: &str = LOGS[0].1;

#[test]
fn each_format_is_read_inside_each_wrapper_with_no_flag() {
    for (format, log) in LOGS {
        assert_eq!(summary(&[], log)["inputs"][0]["format"], format);
        for (wrapper, wrap) in WRAPPERS {
            let text = wrapped(log, wrap);
            assert_eq!(understood(&[], &text), BOTH, "{text}");
            let name = format!("{format} in {wrapper}");
            assert_eq!(summary(&[], text)["inputs"][0]["format"], name);
        }
    }
}

#[test]
fn each_format_and_wrapper_reads_the_same_however_it_was_saved() {
    let wrappers = WRAPPERS.map(|(_, wrap)| wrapped(ACCESS, wrap));
    for text in LOGS
        .map(|(_, log)| log.to_owned())
        .into_iter()
        .chain(wrappers)
    {
        for saved in [
            gzip(&text),
            format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
            format!("\n{}", text.replace('\n', "\n\n \n")).into(),
            text.trim_end().into(),
        ] {
            assert_eq!(understood(&[], &saved), BOTH, "{}", saved.escape_ascii());
        }
    }
}

#[test]
fn a_table_is_read_inside_a_wrapper() {
    let table = "user,timestamp\n192.0.2.1,1773480600\n198.51.100.23,1773480601\n";
    for (_, wrap) in WRAPPERS {
        assert_eq!(understood(&[], wrapped(table, wrap)), BOTH);
    }
}

#[test]
fn a_line_that_a_container_runtime_has_split_is_joined_and_lines_keep_their_numbers() {
    let line = ACCESS.lines().next().unwrap();
    let (front, back) = line.split_at(6);
    let in_docker = [
        docker(front),
        docker(&format!("{back}\n")),
        docker("starting\n"),
    ];
    let in_kubernetes = [
        format!("P {front}"),
        format!("F {back}"),
        "F starting".to_owned(),
    ]
    .map(|text| format!("2026-03-04T11:00:00Z stdout {text}"));
    for [front, back, other] in [in_docker, in_kubernetes] {
        // Long enough for the pairs to fall on both sides of each cut into blocks.
        let summary = summary(&[], format!("{front}\n{back}\n").repeat(5_000) + &other);
        assert_eq!(
            (&summary["requests"], &summary["users"]),
            (&5_000.into(), &1.into())
        );
        assert_eq!(summary["inputs"][0]["first_skipped"][0]["line"], 10_001);
    }
}

#[test]
fn the_fields_of_a_w3c_log_can_change_at_any_line() {
    let part = |fields: &str, line: &str| {
        format!(" #Fields: {fields}\n{}", format!("{line}\n").repeat(20_000))
    };
    let log = [
        part(
            "date time s-ip c-ip",
            "2026-03-14 09:30:00 10.0.0.5 192.0.2.1",
        ),
        part(
            "date time c-ip s-ip",
            "2026-03-14 09:30:01 198.51.100.23 10.0.0.5",
        ),
        "#Date: 2026-03-15 00:00:00\n".to_owned(),
        part("c-ip time", "203.0.113.4 09:30:00"),
    ];
    assert_eq!(
        understood(&[], log.concat()),
        "192.0.2.1*20000 198.51.100.23*20000 203.0.113.4*20000 @1773480600000..1773567000000"
    );
}

#[test]
fn lines_that_syslog_has_folded_into_one_all_count() {
    let line = ACCESS.lines().next().unwrap();
    let log = format!("{line}\nmessage repeated 30000 times: [ {line}]\n").repeat(2);
    assert!(understood(&[], wrapped(&log, WRAPPERS[0].1)).starts_with("192.0.2.1*60002 @"));
}

#[test]
fn other_output_of_a_container_is_skipped() {
    let log = format!("starting up\n2026/03/14 09:29:59 [notice] 1#1: ready\n{ACCESS}");
    for (_, wrap) in WRAPPERS {
        assert_eq!(understood(&[], wrapped(&log, wrap)), format!("{BOTH} -2"));
    }
}

#[test]
fn haproxy_s_lines_about_servers_and_failed_connections_are_no_requests() {
    let others = "Proxy 1 started.\n\
                  203.0.113.4:4000 [14/Mar/2026:09:30:00.000] www/1: Connection error during SSL handshake\n";
    assert_eq!(
        understood(&[], format!("{others}{}", LOGS[1].1)),
        format!("{BOTH} -2")
    );
}

#[test]
fn an_ipv6_client_loses_a_port_that_has_no_brackets() {
    for (format, log) in [LOGS[1], LOGS[5]] {
        let log = log
            .replace("192.0.2.1", "2001:db8::7")
            .replace("198.51.100.23", "2001:db8::7");
        let found = understood(&["--ipv6-prefix", "128"], log);
        assert!(found.starts_with("2001:db8::7*2 "), "{format}: {found}");
    }
}

#[test]
fn several_addresses_with_no_word_on_which_is_the_client_stop_the_replay() {
    let log = ACCESS.replace(" - - ", " 10.0.0.5 - - ");
    replay(&[], &log).fails_with(&["1 (`192.0.2.1`), 2 (`10.0.0.5`)", "--key"]);
    assert_eq!(understood(&["--key", "1"], &log), BOTH);

    let json = r#"{"ts":1,"ip":"192.0.2.1","remote_addr":"10.0.0.5"}"#;
    replay(&[], json).fails_with(&["192.0.2.1", "10.0.0.5", "--key"]);
    replay(&[], "from,to,ts\n192.0.2.1,10.0.0.5,1\n").fails_with(&["from, to", "--key"]);
}
