//! What must hold of our own parsers for any input. Property tests and fuzz targets share these.

use std::fmt::Debug;

use crate::policy::keys::template::{Dialect, Template};
use crate::protocol::body::document::Scalar;
use crate::protocol::host::{Endpoint, Host, HostPattern, Site};
use crate::protocol::path::{PathPattern, Reading, RequestPath};
use crate::protocol::socks::{self, Parser, Unread};

/// A line with a template, then one with a value. The key holds the value as it is, each time.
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

/// A line with a request's path, then one with a rule's.
pub fn path(input: &str) {
    let (sent, written) = input.split_once('\n').unwrap_or((input, "/a/{id}"));
    let Ok(path) = RequestPath::parse(sent) else { return };
    let fits = |pattern: &PathPattern| Reading::ALL.map(|reading| pattern.fits(&path, reading));
    assert!(path.masked().bytes().all(|b| b.is_ascii_alphanumeric() || b"/*-_.".contains(&b)));

    // Whatever passes as under /a stays there for a server that follows the URL standard.
    let under_a = PathPattern::parse("/a", true).expect("it is a plain prefix");
    let is_sendable = sent.parse::<http::uri::PathAndQuery>().is_ok_and(|it| it.path() == sent);
    if is_sendable && fits(&under_a) == [true; 3] {
        let url = url::Url::parse(&format!("http://host{sent}")).expect("it is a valid target");
        assert_eq!(url.path().split('/').nth(1), Some("a"), "{url}");
    }

    let [Ok(whole), Ok(prefix)] = [false, true].map(|it| PathPattern::parse(written, it)) else {
        return;
    };
    assert!(fits(&whole).into_iter().zip(fits(&prefix)).all(|(whole, prefix)| prefix || !whole));
    let shown = PathPattern::parse(whole.as_field().1, false).expect("a rule reads as it is shown");
    assert_eq!(fits(&shown), fits(&whole));
    if let Some(value) = whole.parameter("id", &path) {
        assert!(!value.contains(&b'/') && value != b"..");
    }
}

/// A host has one spelling, which reads as itself and which a rule can name.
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
        assert_eq!(Site::parse(&shown).map(|site| site.pattern), Ok(HostPattern::Exact(host)));
    }
    if let Ok(site) = Site::parse(input) {
        let again = Site::parse(&site.to_string()).expect("a site reads as it is shown");
        assert_eq!(
            (again.scheme, again.pattern, again.port),
            (site.scheme, site.pattern, site.port)
        );
    }
}

/// However a message is split or followed, it reads the same and takes only its own bytes.
pub fn socks(input: &[u8]) {
    fn check<T: PartialEq + Debug>(parse: Parser<T>, input: &[u8]) -> Option<T> {
        let mut rest = input;
        let read = parse(&mut rest);
        assert!(read != Err(Unread::Partial) || input.len() < socks::MAX_MESSAGE_BYTES);
        let message = &input[..input.len() - rest.len()];
        if read.is_ok() {
            assert_eq!(parse(&mut &*message), read);
            assert!(
                (0..message.len()).all(|end| parse(&mut &input[..end]) == Err(Unread::Partial))
            );
        }
        read.ok()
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
