//! Which requests a limit applies to.

use ringlimit::http::{BuildError, Gate, Limit};

use super::{Rig, to};
use crate::limiter;

fn closed() -> Limit {
    Limit::new(limiter("closed", "0/1h"))
}

#[track_caller]
fn assert_limited(limit: Limit, limited: &[&str], free: &[&str]) {
    let rig = Rig::of(limit);
    for (paths, status) in [(limited, 429), (free, 200)] {
        for path in paths {
            assert_eq!(rig.send(to(path)).status, status, "{path}");
        }
    }
}

#[test]
fn a_path_is_limited_however_it_is_spelt() {
    let spellings = [
        "/login",
        "/login/",
        "//login",
        "/login//",
        "/LOGIN",
        "/%6cogin",
        "/%4Cogin",
        "/%256cogin",
        "/./login",
        "/a/../login",
        "/../login",
        "/a/%2e%2e/login",
        "/a//../login",
        "/login/.",
        "/a/..%2flogin",
        "/a/..;/login",
        "/login;jsessionid=1",
        "/a/..%5clogin",
        "/login?next=/",
        "http://api.test/login",
    ];
    let others = [
        "/",
        "/logins",
        "/login/a",
        "/a/login",
        "/login%20",
        "/log/in",
        "*",
    ];
    assert_limited(closed().paths(["/login"]), &spellings, &others);
    assert_limited(closed().paths(["/LogIn/"]), &spellings, &others);
    assert_limited(closed().paths(["/"]), &["/", "//", "/a/.."], &["/a"]);
    assert_limited(
        closed().paths(["/café"]),
        &["/caf%C3%A9", "/CAF%c3%89"],
        &["/cafe"],
    );
}

#[test]
fn parameters_match_as_in_axum() {
    let limit = closed().paths(["/users/{id}/posts", "/img/t{name}.png", "/{{x}}"]);
    let limited = [
        "/users/7/posts",
        "/users/a%2Fb/%70osts",
        "/users/../posts",
        "/img/t1.png",
        "/%7Bx%7D",
    ];
    assert_limited(
        limit,
        &limited,
        &["/users/posts", "/users/7/8/posts", "/img/t.png", "/x"],
    );

    // axum gives all of these to the route, with no regard to dots and slashes.
    let limited = ["/v1/a", "/v1/a/b/", "/v1//", "/v1/../x", "/x/../v1/a"];
    assert_limited(
        closed().paths(["/v1/{*rest}"]),
        &limited,
        &["/v1", "/v1/", "/v1x/a"],
    );
}

#[test]
fn an_exception_holds_only_as_written_and_leads_nowhere_else() {
    let limit = closed().except_paths(["/health", "/static/{*file}", "/{name}.png"]);
    let limited = [
        "/health/",
        "/Health",
        "//health",
        "/%68ealth",
        "/static/../login",
        "/static/%2e%2e/login",
        "/static/..%2flogin",
        "/static/..;/login",
        "/login;.png",
    ];
    assert_limited(
        limit,
        &limited,
        &["/health", "/health?full", "/static/A%20b.css", "/a.png"],
    );
}

#[test]
fn all_overlapping_limits_apply_and_each_once() {
    let limit = |name, paths: &[&str]| Limit::new(limiter(name, "9/1h")).paths(paths);
    let gate = Gate::builder()
        .limit(limit("wide", &["/{*rest}", "/a/{x}"]))
        .limit(limit("other", &["/b"]))
        .limit(limit("narrow", &["/a/b"]));
    let states = Rig::new(gate).send(to("/a/./b")).states();
    assert!(
        states
            .iter()
            .map(|state| (&*state.0, state.1))
            .eq([("wide", 8), ("narrow", 8)])
    );
}

#[test]
fn get_includes_head_and_case_is_no_way_around_a_method() {
    let rig = Rig::of(closed().methods(["get", "POST"]));
    let requests = ["GET", "HEAD", "POST", "post", "PUT"].map(|method| to("/").method(method));
    assert_eq!(rig.statuses(requests), [429, 429, 429, 429, 200]);
}

#[test]
fn a_host_is_limited_however_it_is_spelt() {
    let rig = Rig::of(closed().hosts(["API.example.com", "*.shop.test", "[::1]"]));
    let status = |host| rig.send(to("/").header("host", host)).status;
    for host in [
        "api.example.com",
        "Api.Example.com.:8443",
        "a.b.shop.test",
        "[::1]:80",
        "[::1]",
    ] {
        assert_eq!(status(host), 429, "{host}");
    }
    for host in [
        "example.com",
        "x.api.example.com",
        "shop.test",
        "myshop.test",
        "",
    ] {
        assert_eq!(status(host), 200, "{host}");
    }
    let requests = [
        to("http://api.example.com/").header("host", "other.test"),
        to("/")
            .header("host", "other.test")
            .header("host", "api.example.com"),
    ];
    assert_eq!(rig.statuses(requests), [429, 429]);
}

#[test]
fn a_resource_that_is_chosen_by_path_takes_all_its_spellings() {
    let registry = std::sync::Arc::new(ringlimit::Registry::new());
    registry
        .add_resource("/login", "sliding-window-log", "0/1h")
        .unwrap();
    registry
        .add_resource("other", "sliding-window-log", "99/1h")
        .unwrap();
    let limit = Limit::per_resource(registry, "other", |request| request.uri.path());
    assert_limited(
        limit.unwrap(),
        &["/login", "/login/", "//login", "/%4Cogin"],
        &["/"],
    );
}

#[test]
fn a_rule_that_can_never_match_does_not_build() {
    for (limit, cause) in [
        (closed().paths(["login"]), "must start with /"),
        (closed().paths([""; 0]), "empty list"),
        (closed().methods(["PSOT"]), "unknown method"),
        (closed().hosts(["a.test:80"]), "no scheme or port"),
        (
            closed().paths(["/a"]).except_paths(["/b"]),
            "none of the paths",
        ),
        (closed().count_statuses([42]), "not an HTTP status"),
        (closed().key_tier("a", "pro"), "unknown tier"),
        (closed().exempt_network("10.1.2.3/8"), "ambiguous"),
    ] {
        let error = Gate::builder().limit(limit).build().unwrap_err();
        assert!(
            matches!(&error, BuildError::InvalidRule(text) if text.contains(cause)),
            "{error}"
        );
    }
}

#[test]
fn an_unverified_header_needs_a_limit_by_address_on_all_its_requests() {
    let builds = |guard: Limit| {
        let keyed = closed()
            .by_header("key")
            .paths(["/v1/{*rest}"])
            .methods(["GET"]);
        Gate::builder().limit(keyed).limit(guard).build().is_ok()
    };
    assert!(builds(
        closed().paths(["/{*all}"]).except_paths(["/health"])
    ));
    assert!(!builds(closed().paths(["/login"])) && !builds(closed().paths(["/v1/{one}"])));
    assert!(!builds(closed().methods(["POST"])) && !builds(closed().hosts(["a.test"])));
    assert!(!builds(closed().except_paths(["/v1/free"])));
}
