//! Properties that the readers of XML, MCP, git and AWS must have for any input. Each function panics
//! if one is broken. The property tests below and the fuzz targets in `tests/fuzz` both call them.

use bytes::BytesMut;
use http::{HeaderMap, HeaderValue, Method};
use quick_xml::escape::escape;
use serde_json::Value;

use crate::model::limits::Limits;
use crate::protocol::aws::{AwsRequest, chunks};
use crate::protocol::body::document::Scalar;
use crate::protocol::body::field::FieldPath;
use crate::protocol::body::json::Json;
use crate::protocol::body::xml::Xml;
use crate::protocol::git::{Push, PushReader};
use crate::protocol::host::Host;
use crate::protocol::ini;
use crate::protocol::mcp::events::{EventReader, event};
use crate::protocol::mcp::reply::Reply;
use crate::protocol::mcp::{ClientMessage, ToolCall};
use crate::protocol::path::RequestPath;

/// Checks that nothing is expanded, so a document's text is never longer than the document, and that
/// any text is read back as it was once it has been escaped. Returns whether `input` is XML.
pub fn xml(input: &[u8]) -> bool {
    let limits = Limits::default();
    if let Ok(text) = str::from_utf8(input) {
        let wrapped = format!("<a>{}</a>", escape(text).replace('\r', "&#13;"));
        let field = FieldPath::parse("a").expect("it is a plain name");
        let read = Xml::parse(wrapped.as_bytes(), &limits).expect("escaped text is well formed");
        assert_eq!(read.scalar(&field), Scalar::text(text));
    }
    let Some(document) = Xml::parse(input, &limits) else { return false };
    let mut text_bytes = 0;
    document.as_json().walk(&mut |json| {
        if let Json::Text(text) = json {
            text_bytes += text.len();
        }
    });
    assert!(text_bytes <= input.len());
    true
}

/// Checks that the gateway and an ordinary JSON parser agree on whether a message calls a tool, and
/// on which, and that a reply can be given any call's id. Returns whether `input` is a tool call.
pub fn mcp_message(input: &[u8]) -> bool {
    if let Some(reply) = Reply::parse(input) {
        let call = ToolCall {
            id: "new".into(),
            name: "a".into(),
            wants_result_type: true,
            input: crate::protocol::mcp::ToolInput::Absent,
        };
        let end = reply.call_end();
        let again = Reply::parse(reply.addressed_to(&call).as_bytes()).expect("a reply stays one");
        assert_eq!((again.call_end(), again.id), (end, call.id));
    }
    let Ok(message) = ClientMessage::parse(&HeaderMap::new(), input, &Limits::default()) else {
        return false;
    };
    let Ok(ordinary) = serde_json::from_slice::<Value>(input) else { return false };
    let called = (ordinary["method"] == "tools/call").then(|| ordinary["params"]["name"].as_str());
    match message {
        ClientMessage::ToolCall(call) => assert_eq!(called, Some(Some(&*call.name))),
        _ => assert_eq!(called, None),
    }
    called.is_some()
}

/// Checks that an event stream gives the same messages however it is split, and that each message is
/// relayed as exactly one event. Returns whether `input` holds a message.
pub fn mcp_events(input: &[u8]) -> bool {
    let read = |size: usize| {
        let mut reader = EventReader::new(3 * input.len() + 16);
        let parts =
            input.chunks(size).map(|part| reader.read(part).expect("it is within the limit"));
        parts.flatten().collect::<Vec<_>>()
    };
    let messages = read(usize::MAX);
    assert_eq!(read(1), messages);
    for message in &messages {
        let relayed = EventReader::new(message.len() + 16).read(event(message).as_bytes());
        assert_eq!(relayed.ok(), Some(vec![message.replace('\n', " ")]));
    }
    !messages.is_empty()
}

/// Checks that a push reads the same however it is split, that only a lone flush counts as having no
/// commands, and that its rejection accepts no ref. Returns whether `input` pushes a ref.
pub fn git_push(input: &[u8]) -> bool {
    let whole = Push::parse(input).ok();
    let mut reader = PushReader::default();
    let in_pieces = (0..=input.len())
        .map(|end| reader.read(&input[..end], end == input.len()))
        .find_map(Result::transpose);
    assert_eq!(in_pieces.and_then(Result::ok), whole);
    let Some(push) = whole else { return false };
    assert!(!push.updates.is_empty() || input.ends_with(b"0000"));
    push.accepted_in(input);
    if let Some(rejection) = push.rejection("no", "not today") {
        assert!(push.accepted_in(&rejection).is_none_or(|accepted| accepted.is_empty()));
    }
    !push.updates.is_empty()
}

/// Checks that an upload's chunks are the same however it is split. Returns whether `input` is one.
pub fn aws_chunks(input: &[u8]) -> bool {
    let mut buffer = BytesMut::new();
    let mut content = Vec::new();
    let mut in_pieces = None;
    for byte in input {
        buffer.extend([*byte]);
        match chunks::take(&mut buffer, input.len()) {
            Ok(None) => continue,
            Ok(Some(chunk)) if !chunk.data.is_empty() => content.extend(chunk.data),
            end => {
                in_pieces = end.ok().map(|_| content);
                break;
            }
        }
    }
    assert_eq!(chunks::decode(input).ok(), in_pieces);
    in_pieces.is_some()
}

/// Checks that no request to a bucket's own host is named as a read unless its method is safe, or as
/// any other service's, and that a form is named by its one `Action`. `input` has a line each for the
/// method, the host, the path, the query, `X-Amz-Target` and the body. Returns whether it is named.
pub fn aws_call(input: &str) -> bool {
    ini::setting(input, "default", "key");
    let mut lines = input.splitn(6, '\n');
    let [method, host, path, query, target, body] =
        [(); 6].map(|()| lines.next().unwrap_or_default());
    let (Ok(method), Some(host), Ok(path)) = (
        method.parse::<Method>(),
        Host::parse(&format!("{host}.amazonaws.com")),
        RequestPath::parse(path),
    ) else {
        return false;
    };
    let mut headers = HeaderMap::new();
    headers.insert("content-type", HeaderValue::from_static("application/x-www-form-urlencoded"));
    if let Some(target) = HeaderValue::try_from(target).ok().filter(|value| !value.is_empty()) {
        headers.insert("x-amz-target", target);
    }
    let request =
        AwsRequest { method: &method, host: &host, path: &path, query, headers: &headers };
    let Ok(Some(call)) = request.call(body.as_bytes(), &Limits::default()) else { return false };
    let (service, operation) = call.name.split_once(':').expect("a name has its service");
    if host.to_string().ends_with(".s3.amazonaws.com") {
        assert_eq!(service, "s3");
    }
    if request.needs_body() {
        let pairs =
            [query, body].into_iter().flat_map(|text| url::form_urlencoded::parse(text.as_bytes()));
        assert!(pairs.filter(|(name, _)| name == "Action").all(|(_, value)| value == operation));
    } else if ["Get", "Head", "List"].iter().any(|verb| operation.starts_with(verb)) {
        assert!(method.is_safe());
    }
    true
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use proptest::prelude::*;
    use proptest::test_runner::TestRunner;

    use crate::testing::seeds::seeded;

    /// Tries a property on each input, and on that input with one byte changed. Enough inputs must be
    /// valid, or the property would say little.
    fn check(inputs: impl Strategy<Value = String>, property: fn(&[u8]) -> bool) {
        let valid = Cell::new(0);
        let mut runner = TestRunner::new(ProptestConfig { cases: 1500, ..seeded() });
        let damage = (any::<prop::sample::Index>(), any::<u8>());
        let result = runner.run(&(inputs, damage), |(input, (place, byte))| {
            let mut input = input.into_bytes();
            valid.set(valid.get() + usize::from(property(&input)));
            if !input.is_empty() {
                *place.get_mut(&mut input) = byte;
                property(&input);
            }
            Ok(())
        });
        result.unwrap();
        assert!(valid.get() > 100, "only {} inputs were valid", valid.get());
    }

    #[test]
    fn xml() {
        let content = r"(<b c='&lt;'/>|<x:b>1</x:b>|<b>|&amp;|&#x41;|&e;|<!\[CDATA\[<\]\]>|<!--c-->|é|\r\n){0,4}";
        let prologue = r"(|<\?xml version='1\.0'\?>|<!DOCTYPE a \[<!ENTITY e 'x'>\]>)";
        let documents =
            (prologue, content).prop_map(|(start, content)| format!("{start}<a>{content}</a>"));
        check(documents, super::xml);
    }

    #[test]
    fn mcp_messages() {
        let member = r#""(method|Method|m\\u0065thod)":"(ping|tools/call)"|"params":\{"name":"b"\}|"id":(null|1\.5)|"result":\{("content":\[\]|"isError":true|"resultType":"task")\}"#;
        let start =
            r#""id":1(,"method":"tools/call","params":\{"name":"a"(|,"NAME":"b"|,"name":"b")\})?"#;
        let messages = (start, prop::collection::vec(member, 0..2)).prop_map(|(start, members)| {
            format!("{{{}}}", [vec![start], members].concat().join(","))
        });
        check(messages, super::mcp_message);
    }

    #[test]
    fn mcp_event_streams() {
        check(
            r"((data: ?(\{\}|é|)|event: (message|x)|id: 1|retry: 5|:|)(\n|\r|\r\n){1,2}){0,6}",
            super::mcp_events,
        );
    }

    #[test]
    fn git_pushes() {
        let command = r"(0{40}|1{40}) (0{40}|a{40}) refs/(heads/a|heads/b|tags/v|\.\./x)(\x00 (report-status )?(side-band-64k )?(push-options)?)?\n?|shallow 1";
        let pushes = (prop::collection::vec(command, 0..3), "(|0005x0000)(|PACK)").prop_map(
            |(commands, end)| {
                let packets: String =
                    commands.iter().map(|line| format!("{:04x}{line}", line.len() + 4)).collect();
                format!("{packets}0000{end}")
            },
        );
        check(pushes, super::git_push);
    }

    #[test]
    fn aws_uploads() {
        check(
            r"(2(;chunk-signature=0f)?\r\n(ab|\r\n|a)\r\n|ffffffffffffffffff\r\n){0,3}0\r\n(a:b\r\n)?\r\n",
            super::aws_chunks,
        );
    }

    #[test]
    fn aws_calls() {
        let pairs = r"((Action=(GetX|PutX)|acl|uploadId=1|a=b)[&;]?){0,2}";
        let head = r"(GET|PUT|POST|DELETE)\n(sqs\.eu-west-1|ec2|s3|sqs\.s3|lambda\.us-east-1)\n(/|/b|/b/k|/b/\.\.|/2015-03-31/functions)";
        let requests = (head, pairs, r"(|A\.GetX)", pairs)
            .prop_map(|(head, query, target, body)| format!("{head}\n{query}\n{target}\n{body}"));
        check(requests, |input| str::from_utf8(input).is_ok_and(super::aws_call));
    }
}
