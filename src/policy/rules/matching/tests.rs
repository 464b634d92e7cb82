//! Tests of which rule a request matches, and of where it may then be sent.

use http::{HeaderMap, Method};
use proptest::prelude::*;

use super::*;
use crate::model::refusal::Code;
use crate::policy::access::address::{ForbiddenAddress, OwnPorts};
use crate::testing::samples::{policy, request_head};

const SHOP: &str = r#"
routes = [
  { host = "shop.test", prefix = "/v1/charges", action_type = "charge", key_template = "k" },
  { host = "shop.test", path = "/v1/charges/{id}/refund", action_type = "refund", key_template = "k" },
  { host = "shop.test", path = "/v1/charges/bulk/refund", action_type = "bulk", key_template = "k" },
  { host = "shop.test", path = "/v1/charges/{id}/note", methods = "PUT", action_type = "note", key_template = "k" },
  { host = "*.test", prefix = "/v1/charges/deep/er", action_type = "wild", key_template = "k" },
]
allow = [
  { host = "shop.test", methods = ["GET", "POST"] },
  { host = "files.test", prefix = "/a" },
  { host = "npm.test" },
]
deny = [{ host = "shop.test", prefix = "/admin" }, { host = "bad.test" }]
"#;

/// Returns the matched route's action type, or `pass`, `learn` or the refusal's code.
fn verdict_with(policy: &Policy, method: &str, url: &str, headers: &HeaderMap) -> String {
    match request_head(method, url, headers).and_then(|head| policy.rule_on(&head)) {
        Ok(Ruling::Guard(route, _)) => route.action_type.to_string(),
        Ok(Ruling::Pass(..) | Ruling::Preliminary(..)) => "pass".into(),
        Ok(Ruling::Learn(_)) => "learn".into(),
        Err(refusal) => refusal.code.to_string(),
    }
}

fn verdict(policy: &Policy, method: &str, url: &str) -> String {
    verdict_with(policy, method, url, &HeaderMap::new())
}

#[test]
fn deny_comes_before_routes_and_the_most_specific_route_before_allow() {
    let policy = policy(SHOP);
    for (method, url, expected) in [
        ("POST", "https://shop.test/v1/charges", "charge"),
        ("POST", "https://shop.test/v1/charges/", "charge"),
        ("POST", "https://shop.test/v1/charges/7/refund", "refund"),
        ("POST", "https://shop.test/v1/charges/bulk/refund", "bulk"),
        ("POST", "https://shop.test/v1/charges/deep/er", "charge"),
        ("POST", "https://other.test/v1/charges/deep/er", "wild"),
        ("POST", "https://shop.test/v1/charges/7/note", "request_denied"),
        ("GET", "https://shop.test/v1/charges", "pass"),
        ("POST", "https://shop.test/v1/charges-archived", "pass"),
        ("DELETE", "https://shop.test/v1/charges", "request_denied"),
        ("GET", "https://shop.test/admin/x", "request_denied"),
        ("POST", "https://bad.test/v1/charges/deep/er", "host_denied"),
        ("GET", "https://shop.test:8443/", "host_denied"),
        ("GET", "https://npm.test/@scope%2fname", "pass"),
    ] {
        assert_eq!(verdict(&policy, method, url), expected, "{method} {url}");
    }
}

#[test]
fn a_respelled_request_cannot_slip_past_a_route_or_a_deny() {
    let policy = policy(SHOP);
    for path in [
        "/V1/charges",
        "//v1/charges",
        "/v1//charges",
        "/v1/./charges",
        "/x/../v1/charges",
        "/v1/%63harges",
        "/v1/%2563harges",
        "/v1%2fcharges",
        "/v1%5ccharges",
        "/v1/charges;x=1",
        "/v1/charges%00",
        "/v1/charge%C5%BF",
        "/v1/charges/a%2Fb/refund",
        "/x/..;/admin",
        "/a%2fb/../admin",
        "/x/../admin/%252e%252e/y",
        "/ADMIN/../y",
    ] {
        assert_eq!(
            verdict(&policy, "POST", &format!("https://shop.test{path}")),
            "request_denied",
            "{path}"
        );
    }
    for path in ["/a/../b", "/a/%252e%252e/b"] {
        assert_eq!(
            verdict(&policy, "GET", &format!("https://files.test{path}")),
            "request_denied",
            "{path}"
        );
    }
    assert_eq!(verdict(&policy, "GET", "https://files.test/a/x/../y"), "pass");
}

#[test]
fn a_method_override_cannot_turn_a_read_into_a_write() {
    let policy = policy(SHOP);
    for name in METHOD_OVERRIDES {
        let headers = HeaderMap::from_iter([(name.parse().unwrap(), " post".parse().unwrap())]);
        assert_eq!(
            verdict_with(&policy, "GET", "https://shop.test/v1/charges", &headers),
            "request_denied"
        );
        assert_eq!(verdict_with(&policy, "GET", "https://shop.test/other", &headers), "pass");
    }
}

fn destination(policy: &Policy, url: &str) -> Result<Destination, Code> {
    match policy.rule_on(&request_head(Method::GET.as_str(), url, &HeaderMap::new()).unwrap()) {
        Ok(
            Ruling::Pass(_, destination)
            | Ruling::Preliminary(_, _, destination)
            | Ruling::Learn(destination)
            | Ruling::Guard(_, destination),
        ) => Ok(destination),
        Err(refusal) => Err(refusal.code),
    }
}

#[test]
fn cleartext_may_leave_over_tls_but_never_the_reverse() {
    let policy = policy(
        r#"allow = [{ host = "tls.test" }, { host = "http://plain.test" }, { host = "shut.test" }]
           deny = [{ host = "shut.test:443" }]"#,
    );
    let sent_to = |url| destination(&policy, url).map(|destination| destination.origin.to_string());
    assert_eq!(sent_to("http://tls.test/"), Ok("https://tls.test".into()));
    assert_eq!(sent_to("http://plain.test/"), Ok("http://plain.test".into()));
    assert_eq!(sent_to("https://plain.test/"), Err(Code::HostDenied));
    assert_eq!(sent_to("https://plain.test:80/"), Err(Code::HostDenied));
    assert_eq!(sent_to("http://shut.test/"), Err(Code::HostDenied));
}

#[test]
fn a_name_reaches_private_addresses_only_where_its_rule_says_so() {
    let policy = policy(
        r#"allow = [
             { host = "public.test" }, { host = "pinned.test" }, { host = "localhost" }, { host = "*" },
             { host = "corp.test", allow_private = true }, { host = "10.0.0.0/8" },
           ]
           deny = [{ host = "10.0.0.5" }, { host = "10.0.0.6", prefix = "/admin" }]
           connect_to = { "pinned.test:443" = "staging.test:9443" }"#,
    );
    for (url, resolves_to, expected) in [
        ("https://public.test/", "93.184.216.34", Ok(())),
        ("https://public.test/", "127.0.0.1", Err(ForbiddenAddress::NotPublic)),
        ("https://public.test/", "169.254.169.254", Err(ForbiddenAddress::NotPublic)),
        ("https://169.254.169.254/", "169.254.169.254", Err(ForbiddenAddress::NotPublic)),
        ("https://pinned.test/", "10.1.1.1", Ok(())),
        ("https://localhost/", "127.0.0.1", Ok(())),
        ("https://localhost/", "10.1.1.1", Err(ForbiddenAddress::NotPublic)),
        ("https://10.1.1.1/", "10.1.1.1", Ok(())),
        ("https://corp.test/", "10.0.0.5", Err(ForbiddenAddress::Denied)),
        ("https://corp.test/", "10.0.0.6", Ok(())),
        ("https://corp.test/admin", "10.0.0.6", Err(ForbiddenAddress::Denied)),
    ] {
        let destination = destination(&policy, url).unwrap();
        let answers =
            [std::net::SocketAddr::new(resolves_to.parse().unwrap(), destination.dial.port)];
        let chosen = destination.guard.choose(
            &answers,
            &OwnPorts { listeners: vec!["127.0.0.1:8765".parse().unwrap()], is_local: |_| false },
        );
        assert_eq!(chosen.map(drop), expected, "{url} at {resolves_to}");
    }
    assert_eq!(destination(&policy, "https://10.0.0.5/").err(), Some(Code::HostDenied));
}

/// Returns the path that a server would route on, after it applies these normalising steps in
/// order.
fn as_a_server_reads(path: &str, steps: &[u8]) -> String {
    steps.iter().fold(path.to_owned(), |path, step| match step {
        0 => percent_encoding::percent_decode_str(&path).decode_utf8_lossy().into_owned(),
        1 => path.to_lowercase(),
        2 => path
            .split('/')
            .map(|segment| segment.split(';').next().unwrap())
            .collect::<Vec<_>>()
            .join("/"),
        3 => path.replace("//", "/"),
        4 => path.replace('\\', "/"),
        _ => {
            let mut kept = Vec::new();
            for segment in path.split('/').skip(1).filter(|segment| *segment != ".") {
                if segment == ".." {
                    kept.pop();
                } else {
                    kept.push(segment);
                }
            }
            format!("/{}", kept.join("/"))
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, ..crate::testing::seeds::seeded() })]

    #[test]
    fn nothing_that_passes_could_be_read_by_a_server_as_denied(
        pieces in prop::collection::vec(prop::sample::select(vec![
            "/", "/", "/admin", "/ADMIN", "/%61dmin", "/x", "/..", "/.", "/%2e%2e", "/%252e%252e", "%2f", "%5c", ";p", "admin",
        ]), 1..6),
        steps in prop::collection::vec(0_u8..6, 0..5),
    ) {
        let policy = policy(r#"allow = [{ host = "a.test" }]
                               deny = [{ host = "a.test", prefix = "/admin" }]"#);
        let path = format!("/{}", pieces.concat().strip_prefix('/').unwrap_or(&pieces.concat()));
        let read = as_a_server_reads(&path, &steps);
        if read == "/admin" || read.starts_with("/admin/") {
            prop_assert_eq!(verdict(&policy, "GET", &format!("https://a.test{path}")), "request_denied", "{}", path);
        }
    }
}
