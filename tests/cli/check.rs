use crate::support::{Run, ringlimit};

fn check(text: &str) -> Run {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("limits.toml");
    std::fs::write(&path, text).unwrap();
    ringlimit(&["check", path.to_str().unwrap()], "")
}

#[test]
fn a_valid_file_is_listed() {
    let output = check(
        r#"
        [resources.search]
        strategy = "token-bucket"
        limits = "10/s"
        burst = 50
        max_keys = 1000
        overrides = [
            { key = "partner", limits = "200/s" },
            { key = "reseller", limits = "100/s" },
            { ip = "192.0.2.7", exempt = true },
        ]

        [resources.login]
        strategy = "sliding-window-log"
        limits = "5,60"
        shadow = true
        "#,
    )
    .output();
    assert_eq!(
        output.split_once("limits.toml").unwrap().1,
        " is valid: 2 resources
  login: 5/1m sliding-window-log, shadow
  search: 10/1s token-bucket, burst 50, 2 overrides, 1 exemption, at most 1,000 keys
"
    );
}

#[test]
fn a_fault_is_named_with_its_line() {
    let start = "[resources.login]\nstrategy = \"token-bucket\"\n";
    check(&format!("{start}limits = \"5,0\"\n")).fails_with(&[
        "limits.toml",
        "line 3",
        "must not be 0",
    ]);
    check(&format!("{start}limits = \"5,1\"\nbrust = 2\n")).fails_with(&["line 4", "brust"]);
    let network = "overrides = [{ key = '198.51.100.0/24', exempt = true }]";
    check(&format!("{start}limits = '5/s'\n{network}"))
        .fails_with(&["limits.toml: line 4", r#"ip = "198.51.100.0/24""#]);
}

#[test]
fn a_missing_file_is_named() {
    ringlimit(&["check", "absent.toml"], "").fails_with(&["absent.toml"]);
}
