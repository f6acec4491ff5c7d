//! `replay --config`.

use serde_json::Value;

use crate::samples::LOGS;
use crate::support::{Run, decisions, ringlimit};

pub fn under(rules: &str, flags: &[&str], input: impl AsRef<[u8]>) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, rules).unwrap();
    let start = ["replay", "--config", file.path().to_str().unwrap()];
    ringlimit(&[&start, flags].concat(), input)
}

pub fn summary(rules: &str, flags: &[&str], input: impl AsRef<[u8]>) -> Value {
    serde_json::from_str(&under(rules, &[flags, &["--output", "json"]].concat(), input).output())
        .unwrap()
}

#[test]
fn each_format_gives_the_rules_its_method_path_and_status() {
    let rules = "[resources.failed]\npaths = ['/login']\nmethods = ['POST']\nlimits = '1/m'\ncount_statuses = [401]\n\
                 [resources.unfailed]\npaths = ['/v1/{*rest}']\nlimits = '1/m'\ncount_statuses = [401]";
    for (format, log) in LOGS {
        let run = under(rules, &["--output", "decisions"], log.repeat(2));
        if format.contains("TCP") || format.contains("network") {
            run.fails_with(&[
                "failed is left out, as the log has no path and no method and no status",
            ]);
        } else {
            assert_eq!(run.output(), "allow\nallow\ndeny\nallow\n", "{format}");
        }
    }
}

#[test]
fn rules_that_the_log_cannot_decide_are_named_and_the_others_applied() {
    let rules = "[resources.api]\nby_authenticated_header = 'x-api-key'\nlimits = '1/m'\n\
                 [resources.site]\nlimits = '3/m'\nin_flight = 1\ndelay = '1s'\ncost_header = 'x-tokens'";
    let log = LOGS[0].1.replace('\n', " k1\n").repeat(4);
    let found = summary(rules, &[], &log);
    assert_eq!(
        (&found["allowed"], &found["denied"]),
        (&6.into(), &2.into())
    );
    let text = under(rules, &[], &log).output();
    let (_, undecided) = text.split_once("Not decided").unwrap();
    for phrase in [
        "api is left out, as the log has no x-api-key",
        "in_flight",
        "delay",
        "x-tokens",
    ] {
        assert!(undecided.contains(phrase), "no {phrase} in {undecided}");
    }

    let found = summary(rules, &["--field", "X-Api-Key=10"], &log);
    assert_eq!(found["resources"][0]["most_denied"][0]["key"], "k1");
    assert_eq!(found["allowed"], 1);
    under(rules, &["--field", "x-api-key=nothing"], &log).fails_with(&["--field", "nothing"]);
    under(rules, &["--field", "x-api-kye=10"], &log).fails_with(&["--field", "x-api-kye"]);
}

#[test]
fn each_resource_has_its_own_rows() {
    let rules = "[resources.a]\nlimits = '1/m'\npaths = ['/login']\n[resources.b]\nlimits = '1/m'\nshadow = true";
    assert_eq!(
        under(rules, &["--output", "csv"], LOGS[0].1.repeat(2))
            .output()
            .replace('"', ""),
        "resource,key,requests,allowed,denied,shadow denied\n\
         a,192.0.2.1,2,1,1,0\n\
         b,192.0.2.1,2,1,0,1\n\
         b,198.51.100.23,2,2,0,1\n"
    );
}

#[test]
fn a_bad_file_of_rules_or_flags_that_it_replaces_are_refused() {
    under("[resources.a]\nlimits = '1/x'", &[], LOGS[0].1).fails_with(&["line 2", "1/x"]);
    under("", &["--limit", "1/s"], "").fails_with(&["--limit", "--config"]);
}

#[test]
fn a_limit_for_a_month_follows_the_calendar() {
    let flags = ["--limit", "1/month", "--strategy", "fixed-window-counter"];
    let days = ["01-31", "02-01", "02-28", "03-01"].map(|day| format!("a,2026-{day}T12:00:00Z\n"));
    assert_eq!(decisions(&flags, days.concat()), "allow allow deny allow");
}
