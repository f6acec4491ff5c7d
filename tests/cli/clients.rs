//! A client is what a gate says it is.

use crate::support::{replay, summary, understood};

/// The keys in an access log with these starts and ends of lines.
fn keys(flags: &[&str], lines: &[(&str, &str)]) -> String {
    let found = understood(flags, log(lines));
    found.split_once(" @").unwrap().0.to_owned()
}

fn log(lines: &[(&str, &str)]) -> String {
    let line = |(start, end): &(&str, &str)| {
        format!(
            "{start} - - [14/Mar/2026:09:30:00 +0000] \"GET / HTTP/1.1\" 200 5 \"-\" \"curl\" {end}\n"
        )
    };
    lines.iter().map(line).collect()
}

#[test]
fn one_client_is_one_user_however_its_address_is_spelt() {
    let ipv4 = [
        "192.0.2.1",
        "192.0.2.1:80",
        "::ffff:192.0.2.1",
        "[::ffff:c000:201]:80",
    ];
    assert_eq!(keys(&[], &ipv4.map(|start| (start, ""))), "192.0.2.1*4");

    let ipv6 = [
        "2001:db8:1:2::1",
        "2001:DB8:1:3:0:0:0:9",
        "2001:db8:1:100::1",
    ]
    .map(|start| (start, ""));
    assert_eq!(keys(&[], &ipv6), "2001:db8:1::/56*2 2001:db8:1:100::/56*1");
    assert_eq!(keys(&["--ipv6-prefix", "48"], &ipv6), "2001:db8:1::/48*3");
}

#[test]
fn a_user_whose_name_looks_like_an_address_stays_text() {
    let table = "user,ts\n2001:db8::1,1\n2001:db8::2,1\n";
    assert_eq!(
        understood(&[], table),
        "2001:db8::1*1 2001:db8::2*1 @1000..1000"
    );
    assert_eq!(
        understood(&[], table.replace("user", "ip")),
        "2001:db8::/56*2 @1000..1000"
    );
}

#[test]
fn a_forwarded_list_counts_only_behind_a_trusted_proxy() {
    let list = r#""203.0.113.9, 192.0.2.1, 10.0.0.6""#;
    let in_front = format!("{list} 10.0.0.5");
    for line in [("10.0.0.5", list), (&in_front, "")] {
        assert_eq!(keys(&[], &[line]), "10.0.0.5*1");
        assert_eq!(
            keys(&["--trusted-proxy", "10.0.0.5"], &[line]),
            "10.0.0.6*1"
        );
        assert_eq!(
            keys(&["--trusted-proxy", "10.0.0.0/8"], &[line]),
            "192.0.2.1*1"
        );
        assert_eq!(
            keys(&["--trusted-proxy", "172.16.0.0/12"], &[line]),
            "10.0.0.5*1"
        );

        let hop = |flags| summary(flags, log(&[line]))["inputs"][0]["forwarding"].to_string();
        assert!(hop(&[]).contains("the peer counted"));
        assert!(hop(&["--trusted-proxy", "10.0.0.0/8"]).contains("not a trusted proxy"));
    }
}

#[test]
fn bad_settings_for_clients_are_named() {
    replay(&["--trusted-proxy", "10.0.0.0/33"], "").fails_with(&["10.0.0.0/33"]);
    replay(&["--ipv6-prefix", "129"], "").fails_with(&["129"]);
}
