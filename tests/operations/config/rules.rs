//! The fields that a gate reads.

use std::sync::Arc;

use ringlimit::Registry;
use ringlimit::config::Reloader;

use super::reading::{assert_refused, parse};

#[test]
fn a_rule_that_is_wrong_or_can_never_match_is_refused_with_its_line_and_cause() {
    for (fields, cause) in [
        ("paths = ['login']", "must start with /"),
        ("paths = []", "empty list"),
        ("paths = 5", "a string or a list of strings"),
        ("paths = '/a?b=1'", "no query"),
        ("paths = '/users/:id'", "write {name}"),
        ("paths = '/v1/*'", "{*name} for the rest"),
        ("paths = '/{*rest}/a'", "must come last"),
        ("paths = '/{id'", "braces must enclose a name"),
        ("paths = '/a/../b'", "dot segment"),
        ("paths = '/a//b'", "doubled slash"),
        ("except_paths = '/b'\npaths = '/a/{x}'", "none of the paths"),
        ("except_paths = '/a/{*all}'\npaths = '/a/{x}'", "covers it"),
        ("methods = 'PSOT'", "unknown method"),
        ("hosts = 'https://a.test'", "no scheme or port"),
        ("by_header = 'api key'", "not a header name"),
        ("by_constant = 'k'\nby_header = 'k'", "only one of"),
        ("in_flight = 0", "in_flight must be from 1"),
        ("delay = 2", "with its unit"),
        ("delay = '2'", "is not a time"),
        ("lockout = '0s'", "is not a time"),
        ("cost = 6", "can never pass"),
        ("count_statuses = [4010]", "not an HTTP status"),
        ("count_statuses = []", "empty list"),
        ("time_zone = 'UTC'", "no effect"),
        ("tiers.pro = ['9/s', '8/1000ms']", "the same window"),
        ("tiers.pro = []", "limits are missing"),
        ("overrides = [{ key = 'k', tier = 'pro' }]", "unknown tier"),
        (
            "overrides = [{ ip = '10.1.2.3/8', exempt = true }]",
            r#"write "10.0.0.0/8""#,
        ),
        (
            "overrides = [{ key = 'k', exempt = true }]\npaths = '/'",
            "by address",
        ),
        (
            "overrides = [{ key = 7, exempt = true }]\nby_authenticated_header = 'k'",
            "in quotes",
        ),
        (
            "overrides = [{ key = 'a', exempt = true }]\nby_constant = 'b'",
            "by_constant",
        ),
    ] {
        assert_refused(
            parse(&format!("[resources.a]\nlimits = '5/s'\n{fields}")),
            Some(3),
            cause,
        );
    }
    for (field, cause) in [
        ("trusted_proxies = ['0.0.0.0/0']", "covers every address"),
        ("trusted_proxies = 'proxy'", "not an address or a range"),
        ("ipv6_prefix = 129", "from 1 to 128"),
        ("headers = 'old'", "legacy-unix-time"),
        ("allowed_origins = 'app.test'", "not an origin"),
    ] {
        assert_refused(
            parse(&format!("[gate]\n{field}\n[resources]")),
            Some(2),
            cause,
        );
    }
}

#[test]
fn an_error_in_a_list_has_its_own_line() {
    assert_refused(
        parse("[resources.a]\nlimits = [\n'5/s',\n'lots',\n]"),
        Some(4),
        "lots",
    );
}

#[test]
fn resources_are_checked_against_one_another() {
    let keyed = "[resources.a]\nlimits = ['5/s', '9/h']\nby_header = 'key'\n";
    assert_refused(parse(keyed), Some(1), "by_authenticated_header");
    assert_refused(
        parse(&format!(
            "{keyed}[resources.b]\nlimits = '1/s'\npaths = '/b'"
        )),
        Some(1),
        "by address",
    );
    assert_refused(
        parse(&format!("{keyed}[resources.'a/1s']\nlimits = '1/s'")),
        Some(4),
        "also names",
    );
    assert!(parse(&format!("{keyed}[resources.b]\nlimits = '1/s'")).is_ok());
}

#[cfg(feature = "calendar")]
#[test]
fn months_and_days_in_a_zone_are_fixed_windows_unless_a_strategy_is_named() {
    let text = "[resources.a]\nlimits = ['5/s', '9/day', '99/month']\ntime_zone = 'Asia/Tokyo'\n";
    assert_eq!(
        parse(text).unwrap().resources()[0].to_string(),
        "a: 5/1s sliding-window-log and 9/1d in Asia/Tokyo fixed-window-counter \
         and 99/1mo in Asia/Tokyo fixed-window-counter"
    );
    assert_refused(
        parse(&format!("{text}strategy = 'token-bucket'")),
        Some(3),
        "only fixed-window",
    );
    assert_refused(
        parse(&text.replace("Tokyo", "Tokio")),
        Some(3),
        "unknown time zone",
    );
}

#[test]
fn a_registry_takes_tiers_and_lockouts_but_not_what_one_check_would_leave_out() {
    let (registry, file) = (
        Arc::new(Registry::new()),
        tempfile::NamedTempFile::new().unwrap(),
    );
    let reloader = Reloader::new(Arc::clone(&registry));
    let reload = |fields: &str| {
        std::fs::write(&file, format!("[resources.a]\n{fields}")).unwrap();
        reloader.reload(&file)
    };
    assert_refused(reload("limits = ['5/s', '9/h']"), None, "Gate::from_file");
    assert_refused(
        reload("limits = '5/s'\noverrides = [{ ip = '10.0.0.0/8', exempt = true }]"),
        None,
        "network",
    );
    assert!(registry.resources().is_empty());

    reload("limits = '5/s'\nlockout = '1m'\ntiers.pro = '9/h'\noverrides = [{ key = 1, tier = 'pro' }]").unwrap();
    assert_eq!(registry.check_n("a", 1, 9).unwrap().remaining(), 0);
    assert!(registry.resource("a").unwrap().policy().lockout().is_some());
}
