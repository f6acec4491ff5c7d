//! What a file means, and which files are refused.

use std::fs;

use ringlimit::config::{Config, ConfigError};
use ringlimit::{Policy, Registry, Strategy, Verdict};

const SAMPLE: &str = r#"# Limits for the café.
[resources.login]
limits = "5/1m"

[resources."café"]
strategy = "token-bucket"
limits = "10/s"
burst = 50
shadow = true
max_keys = 1_000
overrides = [
    { key = "a", limits = "20/s" },
    { key = "b", shadow = false },
    { key = "c", burst = 70 },
    { key = "d", strategy = "fixed-window-counter" },
    { key = "e", exempt = true },
]
"#;

pub fn parse(text: &str) -> Result<Config, ConfigError> {
    Config::parse(text, &Registry::new())
}

fn read(bytes: &[u8]) -> Result<Config, ConfigError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Config::read(&file, &Registry::new())
}

#[track_caller]
pub fn assert_refused(result: Result<Config, ConfigError>, line: Option<usize>, cause: &str) {
    let error = result.expect_err(cause);
    assert_eq!(error.line(), line, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn resources_get_their_policies_and_overrides_inherit_what_they_leave_out() {
    let config = parse(SAMPLE).unwrap();
    let listed = (config.resources().iter()).map(|r| format!("{}: {}", r.id(), r.policy()));
    assert!(listed.eq([
        "café: 10/1s token-bucket, burst 50, shadow",
        "login: 5/1m sliding-window-log",
    ]));
    let resource = config.resource("café").unwrap();
    assert_eq!(resource.max_keys(), Some(1_000));
    let policies =
        (resource.overrides()).map(|(_, p)| p.map_or("exempt".into(), Policy::to_string));
    assert!(policies.eq([
        "20/1s token-bucket, shadow",
        "10/1s token-bucket, burst 50",
        "10/1s token-bucket, burst 70, shadow",
        "10/1s fixed-window-counter, shadow",
        "exempt",
    ]));
    assert!(config.resource("other").is_none());
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let (marked, windows) = (format!("\u{feff}{SAMPLE}"), SAMPLE.replace('\n', "\r\n"));
    let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
    let forms: [Vec<u8>; 5] = [
        marked.as_str().into(),
        windows.into(),
        SAMPLE.trim_end().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    let expected = parse(SAMPLE).unwrap();
    for bytes in forms {
        assert_eq!(read(&bytes).unwrap(), expected);
    }
    assert_eq!(parse(&marked).unwrap(), expected);
}

#[test]
fn a_bad_field_is_refused_with_its_line_and_cause() {
    for (field, cause) in [
        ("limit = 5", "unknown field `limit`"),
        ("limits = '9/s'", "duplicate key"),
        ("strategy = 'leaky'", "known strategies: sliding-window-log"),
        ("strategy = leaky", "quoted"),
        ("burst = 5", "only token-bucket has a burst"),
        ("burst = -5", "burst must be from 1 to 4294967295"),
        ("burst = 'many'", "expected a whole number"),
        ("shadow = 'yes'", "expected a boolean"),
        ("max_keys = 0", "max_keys must be at least 1"),
        ("when_full = 'drop'", "`deny` or `allow-untracked`"),
        ("[resources.b]", "limits are missing"),
        ("[resources.' ']", "resource id is blank"),
        ("[resource.b]", "unknown field `resource`"),
    ] {
        let text = format!("[resources.a]\nlimits = '5/s'\n{field}\n");
        assert_refused(parse(&text), Some(3), cause);
    }
}

#[test]
fn bad_limits_are_refused_with_their_line_and_cause() {
    for (limits, cause) in [
        ("'5'", "the window is missing"),
        ("5", r#"expected limits such as "100/1m""#),
        ("'5/0s'", "must not be 0"),
        ("'4000000000/1000d'", "exceeds 2^60"),
    ] {
        let text = format!("[resources.a]\r\n\r\nlimits = {limits}\r\n");
        assert_refused(parse(&text), Some(3), cause);
    }
}

#[test]
fn a_bad_override_is_refused_with_its_line_and_cause() {
    for (fields, cause) in [
        ("exempt = true", "needs one of key, ip and text"),
        ("key = 1, ip = '::1', exempt = true", "needs one of"),
        ("key = 1", "changes nothing"),
        (
            "key = 1, exempt = true, limits = '1/s'",
            "exempt key takes no",
        ),
        ("key = 1, exmpt = true", "unknown field `exmpt`"),
        ("key = 1.5, exempt = true", "a string or an integer"),
        ("key = '192.0.2.9', exempt = true", r#"ip = "192.0.2.9""#),
        (
            "ip = '::ffff:192.0.2.1', exempt = true",
            "already, on line 4",
        ),
    ] {
        let text = format!(
            "[resources.a]\nlimits = '5/s'\noverrides = [\n\
             {{ ip = '192.0.2.1', exempt = true }},\n{{ {fields} }},\n]"
        );
        assert_refused(parse(&text), Some(5), cause);
    }
    let as_table = "[resources.a]\nlimits = '5/s'\n\n[[resources.a.overrides]]\nkey = 1\n";
    assert_refused(parse(as_table), Some(4), "changes nothing");
}

#[test]
fn an_empty_file_is_refused_but_an_empty_table_is_not() {
    assert_refused(read(b""), None, "no resources");
    assert_refused(parse("# nothing yet\n"), None, "no resources");
    assert_eq!(parse("[resources]").unwrap().resources(), []);
}

#[test]
fn unreadable_files_are_refused_with_the_cause() {
    assert_refused(read(b"[resources]\n# caf\xe9\n"), Some(2), "not UTF-8");
    let folder = tempfile::tempdir().unwrap();
    let missing = Config::read(folder.path().join("limits.toml"), &Registry::new());
    assert_refused(missing, None, "limits.toml: cannot read the file");
    let nested = format!("resources = {}", "[".repeat(100_000));
    assert_eq!(parse(&nested).unwrap_err().line(), Some(1));
}

#[test]
fn the_size_limit_is_exact() {
    let mut bytes = b"[resources]\n#".to_vec();
    bytes.resize(8 << 20, b' ');
    assert!(read(&bytes).is_ok());
    bytes.push(b' ');
    assert_refused(read(&bytes), None, "larger than 8 MiB");
}

#[test]
fn control_characters_from_the_file_are_escaped_in_errors() {
    let error = parse(r#""a\u001b[2J\nb" = 1"#).unwrap_err().to_string();
    assert!(error.contains(r"a\u{1b}[2J\nb"), "{error}");
}

#[test]
fn custom_strategies_come_from_the_registry_which_stays_unchanged() {
    struct Closed;

    impl Strategy for Closed {
        type State = ();

        fn decide(&self, _: &Policy, _: Option<&()>, _: u64, _: u32) -> Verdict<()> {
            Verdict::Never { remaining: 0 }
        }

        fn expires_at(&self, _: &Policy, (): &()) -> u64 {
            0
        }
    }

    let text = "[resources.a]\nlimits = '1/s'\nstrategy = 'closed'";
    assert_refused(parse(text), Some(3), "unknown strategy");
    let registry = Registry::new();
    registry.register_strategy("closed", Closed).unwrap();
    let config = Config::parse(text, &registry).unwrap();
    assert_eq!(config.resources()[0].policy().strategy().name(), "closed");
    assert!(registry.resources().is_empty());
}

#[test]
fn each_file_in_the_manual_is_valid() {
    for page in [
        include_str!("../../../docs/rules.md"),
        include_str!("../../../docs/recipes/login.md"),
        include_str!("../../../docs/recipes/saas-api.md"),
    ] {
        let (_, rest) = page.split_once("```toml\n").unwrap();
        let config = parse(rest.split_once("```").unwrap().0).unwrap();
        assert_eq!(config.check_for_gate(), Ok(()));
    }
}
