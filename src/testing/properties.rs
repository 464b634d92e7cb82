//! Properties that our own parsers must have for any input. Each function panics if one is broken.
//! The property tests below and the fuzz targets in `tests/fuzz` both call them.

use std::fmt::Debug;

use crate::policy::keys::template::{Dialect, Template};
use crate::protocol::body::document::Scalar;
use crate::protocol::host::{Endpoint, Host, HostPattern, OriginPattern};
use crate::protocol::path::{PathPattern, PathReading, RequestPath};
use crate::protocol::socks::{self, Parser, SocksError};

/// Checks that a template puts a value into the key unchanged, at each placeholder, and that
/// doubled braces are plain text. `input` is a line with a template and then a line with a value.
pub fn template(input: &str) {
    let (written, value) = input.split_once('\n').unwrap_or((input, "42"));
    for dialect in [Dialect::Native, Dialect::Python] {
        let Ok(template) = Template::parse(written, dialect) else { continue };
        let count = template.sources().count();
        let fill = |value: Scalar| template.fill(&vec![value; count]).ok();
        assert_eq!(template.fill(&[]).is_ok(), count == 0);
        if let Ok(number) = Scalar::number(value) {
            fill(number);
        }
        let filled = fill(Scalar::Text(value.into()));
        if dialect == Dialect::Native && !written.contains('\0') {
            let marked = fill(Scalar::Text("\0".into()));
            assert_eq!(filled, marked.map(|key| key.replace('\0', value)));
        }
        if count == 0 {
            assert_eq!(filled, Some(written.replace("{{", "{").replace("}}", "}")));
        }
    }
    let escaped = written.replace('{', "{{").replace('}', "}}");
    let template = Template::parse(&escaped, Dialect::Native).expect("doubled braces are text");
    assert_eq!(template.fill(&[]).as_deref(), Ok(written));
}

/// Checks that masking leaves only plain characters, that a path cannot escape a prefix that it
/// matches, and that a pattern matches the same paths after it is shown and parsed again. `input`
/// is a line with a request's path and then a line with a rule's pattern.
pub fn path(input: &str) {
    let (sent, written) = input.split_once('\n').unwrap_or((input, "/a/{id}"));
    let Ok(path) = RequestPath::parse(sent) else { return };
    let fits =
        |pattern: &PathPattern| PathReading::ALL.map(|reading| pattern.matches(&path, reading));
    assert!(path.masked().bytes().all(|b| b.is_ascii_alphanumeric() || b"/*-_.".contains(&b)));

    // A path that matches the prefix /a in every reading is also under /a by the URL standard.
    let under_a = PathPattern::parse("/a", true).expect("it is a plain prefix");
    let is_sendable =
        sent.parse::<http::uri::PathAndQuery>().is_ok_and(|target| target.path() == sent);
    if is_sendable && fits(&under_a) == [true; 3] {
        let url = url::Url::parse(&format!("http://host{sent}")).expect("it is a valid target");
        assert_eq!(url.path().split('/').nth(1), Some("a"), "{url}");
    }

    let [Ok(whole), Ok(prefix)] =
        [false, true].map(|is_prefix| PathPattern::parse(written, is_prefix))
    else {
        return;
    };
    assert!(fits(&whole).into_iter().zip(fits(&prefix)).all(|(whole, prefix)| prefix || !whole));
    let shown = PathPattern::parse(whole.as_field().1, false).expect("a rule reads as it is shown");
    assert_eq!(fits(&shown), fits(&whole));
    if let Some(value) = whole.parameter("id", &path) {
        assert!(!value.contains(&b'/') && value != b"..");
    }
}

/// Checks that a host has one canonical spelling, which parses to the same host and which a rule
/// can name exactly.
pub fn host(input: &str) {
    if let Some(host) = Host::already_canonical(input) {
        assert_eq!(Some(host), Host::in_any_spelling(input));
    }
    if let Some((host, port)) = Host::parse_authority(input) {
        let shown = host.to_string();
        assert!(shown.bytes().all(
            |b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.' | b':' | b'[' | b']')
        ));
        assert_eq!(Host::parse(&shown).as_ref(), Some(&host));
        assert_eq!(Host::parse_authority(&input.to_ascii_uppercase()), Some((host.clone(), port)));
        assert_eq!(
            OriginPattern::parse(&shown).map(|site| site.pattern),
            Ok(HostPattern::Exact(host))
        );
    }
    if let Ok(site) = OriginPattern::parse(input) {
        let again = OriginPattern::parse(&site.to_string()).expect("a site reads as it is shown");
        assert_eq!(
            (again.scheme, again.pattern, again.port),
            (site.scheme, site.pattern, site.port)
        );
    }
}

/// Checks that a SOCKS parser consumes only its own message, and reports every shorter prefix of
/// that message as partial. The result then cannot depend on how the bytes were split into packets.
pub fn socks(input: &[u8]) {
    fn check<T: PartialEq + Debug>(parse: Parser<T>, input: &[u8]) -> Option<T> {
        let mut rest = input;
        let parsed = parse(&mut rest);
        assert!(parsed != Err(SocksError::Partial) || input.len() < socks::MAX_MESSAGE_BYTES);
        let message = &input[..input.len() - rest.len()];
        if parsed.is_ok() {
            assert_eq!(parse(&mut &*message), parsed);
            assert!(
                (0..message.len()).all(|end| parse(&mut &input[..end]) == Err(SocksError::Partial))
            );
        }
        parsed.ok()
    }
    check(socks::greeting, input);
    check(socks::login, input);
    if let Some(target) = check(socks::request, input) {
        assert_eq!(Endpoint::parse(&target.to_string()), Some(target));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, ..crate::testing::seeds::seeded() })]

        #[test]
        fn templates(input in r"(\{\{|\}\}|\{a\}|\{@query\.b\}|\{c:05\.2f\}|\{d!r\}|[{}:é a]){0,6}\n[-0-9.{}a]{0,8}") {
            super::template(&input);
        }

        #[test]
        fn paths(input in r"/a(/|/\.\.|\.|%2e|%2E|%252e|%2f|;|\\|a|B|é){0,8}\n(/a|/\{id\}|/B|/%2f|/\.){0,3}") {
            super::path(&input);
        }

        #[test]
        fn hosts(input in r"(https://|\*\.|\[::1\]|::|0x7f|\.|1|1\.0\.0\.|0|a|-|A|ü|xn--|%41|:80|/8){1,6}") {
            super::host(&input);
        }

        #[test]
        fn socks_messages(
            head in prop::sample::select(vec![&[5, 1, 0, 1][..], &[5, 1, 0, 3, 2], &[5, 2, 0, 4], &[5], &[1, 2]]),
            tail in prop::collection::vec(prop_oneof![0..6_u8, b'.'..=b'z'], 0..24),
        ) {
            super::socks(&[head, &tail].concat());
        }
    }
}
