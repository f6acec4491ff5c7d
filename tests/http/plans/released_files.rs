//! The config files of release 4b97ead decide as a build of that release does.

#[path = "../../released/driver.rs"]
#[allow(dead_code, reason = "its `main`")]
mod driver;

use std::collections::BTreeSet;

use self::driver::Driver;
use super::released::Release;
use super::site::Site;

/// Each client keeps to one plan, as the changelog has a step for those who change theirs.
const CLIENTS: [(&str, &str); 8] = [
    ("192.0.2.1", "x-api-key=acme"),
    ("192.0.2.2", "x-api-key=free"),
    ("192.0.2.3", "x-api-key=paid plan=pro"),
    ("192.0.2.7", "x-api-key=10.0.0.0/8"),
    ("198.51.100.9", "origin=https://app.test"),
    ("2001:db8:1:100::1", "origin=https://other.test"),
    ("2001:db8:1:200::1", "accept=*/*"),
    (
        "10.0.0.1",
        "x-real-ip=203.0.113.5 x-forwarded-for=203.0.113.6",
    ),
];

#[tokio::test]
async fn each_reply_and_its_headers_are_those_of_the_release() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/4b97ead");
    let (mut release, mut present) = (Release::start(&Site::in_process()), Driver::default());
    for name in [
        "config",
        "every-field",
        "login",
        "replay",
        "rules",
        "saas-api",
    ] {
        let start = format!("frozen {folder}/{name}.toml");
        assert_eq!(
            present.answer(&start).await.unwrap(),
            release.answer(&start)
        );
        let (mut rng, mut statuses) = (fastrand::Rng::with_seed(1), BTreeSet::new());
        for _ in 0..4_000 {
            let (peer, headers) = rng.choice(CLIENTS).unwrap();
            let [method, host, path, status] = [
                &["GET", "POST"][..],
                &["eu.api.test", "www.test"],
                &["/", "/login", "/v1/items", "/v1/health"],
                &["200", "401"],
            ]
            .map(|choices| choices[rng.usize(..choices.len())]);
            let send = format!("send {peer} {method} {path} {status} host={host} {headers}");
            let answer = present.answer(&send).await.unwrap();
            // The release's headers did not show what a response had refunded.
            let compared = if (path, status) == ("/login", "200") {
                3
            } else {
                answer.len()
            };
            let expected = release.answer(&send);
            assert!(
                expected.starts_with(&answer[..compared]),
                "{name}: {send}\n{answer}\n{expected}"
            );
            statuses.insert(answer[..3].to_owned());
        }
        assert_eq!(Vec::from_iter(statuses), ["200", "401", "429"], "{name}");
    }
}
