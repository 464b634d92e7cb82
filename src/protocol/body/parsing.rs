//! Parses a body into a [`Document`], choosing the format from its headers and its first bytes.

use http::{HeaderMap, header};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::coding::{self, DecodeError};
use super::document::{Document, NOT_UTF8};
use super::json::{self, Json, JsonError};
use super::multipart;
use super::xml::Xml;
use crate::model::digest::Digest;
use crate::model::limits::Limits;
use crate::model::refusal::{Code, Refusal};
use crate::model::text::without_bom;
use crate::protocol::path::form_pairs;

/// What becomes of a body that is not the JSON or the form that it seems to be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Malformed {
    Refused,
    Opaque,
}

enum ParseError {
    Malformed(Refusal),
    OverLimit(Refusal),
}

impl Document {
    /// Parses a request's body. An empty body counts as `{}`.
    pub fn parse(headers: &HeaderMap, body: &[u8], limits: &Limits) -> Result<Self, Refusal> {
        Self::parse_with(Json::Object(Vec::new()), headers, body, limits, Malformed::Refused)
    }

    /// Parses a response's body. An empty body counts as `null` and not as `{}`, so that it cannot
    /// pass for proof that a field is absent.
    ///
    /// A response is still read if its label is wrong or repeated, or if it is not UTF-8, since its
    /// request has been sent and only a person could settle it otherwise.
    pub fn parse_response(headers: &HeaderMap, body: &[u8], limits: &Limits) -> Option<Self> {
        let strict = Self::parse_with(Json::Null, headers, body, limits, Malformed::Refused).ok();
        if strict.as_ref().is_some_and(|document| !matches!(document, Self::Opaque(_))) {
            return strict;
        }
        let decoded = coding::decode(headers, body, limits.decompressed_body).ok();
        let content = without_bom(decoded.as_deref().unwrap_or_default());
        let text = looks_like_json(content).then(|| with_bad_bytes_escaped(content));
        text.and_then(|text| json::parse(&text, limits).ok()).map(Self::Json).or(strict)
    }

    /// Parses a request's body of which no field is needed. A body that is not the JSON or the form
    /// that it seems to be is then compared byte for byte, like any other that has no fields.
    pub fn parse_or_opaque(
        headers: &HeaderMap,
        body: &[u8],
        limits: &Limits,
    ) -> Result<Self, Refusal> {
        Self::parse_with(Json::Object(Vec::new()), headers, body, limits, Malformed::Opaque)
    }

    fn parse_with(
        if_empty: Json,
        headers: &HeaderMap,
        body: &[u8],
        limits: &Limits,
        malformed: Malformed,
    ) -> Result<Self, Refusal> {
        let mut labels = headers.get_all(header::CONTENT_TYPE).iter();
        let label = labels.next();
        if labels.any(|other| Some(other) != label) {
            return Err(Refusal::bad_request(
                "the request has several Content-Type headers",
                "Send one.",
            ));
        }
        let content_type = label.map_or("", |value| value.to_str().unwrap_or("?"));
        let media_type =
            content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let body = match coding::decode(headers, body, limits.decompressed_body) {
            Ok(decoded) => decoded,
            Err(DecodeError::UnknownCoding) => return Ok(Self::Opaque(Digest::of(body))),
            Err(DecodeError::Corrupt) => {
                return Err(Refusal::bad_request(
                    "the body cannot be decompressed",
                    "Send the Content-Encoding that it really has.",
                ));
            }
            Err(DecodeError::TooLarge) => {
                let reason = format!(
                    "the body exceeds {} bytes once decompressed",
                    limits.decompressed_body
                );
                return Err(Refusal::new(
                    Code::TooLarge,
                    reason,
                    "Send less, or raise limits.decompressed_body.",
                ));
            }
        };
        let body = body.as_ref();
        let opaque = || Self::Opaque(Digest::of(body));
        let content = without_bom(body);
        let looks_like_json = looks_like_json(content);
        let or_opaque = |parsed| match parsed {
            Ok(document) => Ok(document),
            Err(ParseError::Malformed(_)) if malformed == Malformed::Opaque => Ok(opaque()),
            Err(ParseError::Malformed(refusal) | ParseError::OverLimit(refusal)) => Err(refusal),
        };
        match media_type.as_str() {
            _ if body.is_empty() => Ok(Self::Json(if_empty)),
            // gRPC messages are in binary frames, even with `application/grpc+json`.
            grpc if grpc.starts_with("application/grpc") => Ok(opaque()),
            "multipart/form-data" => parse_multipart(content_type, body, limits),
            json if json == "application/json" || json.ends_with("+json") => {
                or_opaque(parse_json(content, limits))
            }
            // `curl -d` labels every body as a form, even JSON.
            "" | "application/x-www-form-urlencoded" if looks_like_json => {
                or_opaque(parse_json(content, limits))
            }
            "application/x-www-form-urlencoded" => or_opaque(parse_form(content, limits)),
            // Stored fingerprints depend on which of these bodies are opaque.
            _ if looks_like_json => {
                let parsed = parse_json(content, limits).ok();
                Ok(parsed.filter(|document| !has_broken_text(document)).unwrap_or_else(opaque))
            }
            // S3's clients label their XML with nothing.
            xml if xml.is_empty() || xml.ends_with("/xml") || xml.ends_with("+xml") => {
                let xml = content
                    .trim_ascii_start()
                    .starts_with(b"<")
                    .then(|| Xml::parse(content, limits));
                Ok(xml.flatten().map_or_else(opaque, |xml| Self::Xml(xml, Some(Digest::of(body)))))
            }
            _ => Ok(opaque()),
        }
    }
}

fn looks_like_json(content: &[u8]) -> bool {
    matches!(content.trim_ascii_start().first(), Some(b'{' | b'['))
}

/// Writes each run of bytes that is not UTF-8 as half of a surrogate pair. The string that holds it is
/// then read as broken text, which neither equals a listed value nor differs from one.
fn with_bad_bytes_escaped(content: &[u8]) -> String {
    let escape = |bad: &[u8]| if bad.is_empty() { "" } else { r"\ud800" };
    content.utf8_chunks().flat_map(|chunk| [chunk.valid(), escape(chunk.invalid())]).collect()
}

fn has_broken_text(document: &Document) -> bool {
    let mut is_found = false;
    if let Some(root) = document.tree() {
        root.walk(&mut |json| is_found |= matches!(json, Json::BrokenText(_)));
    }
    is_found
}

fn parse_json(content: &[u8], limits: &Limits) -> Result<Document, ParseError> {
    let invalid = |why: String| {
        ParseError::Malformed(Refusal::bad_request(
            format!("the body is invalid JSON: {why}"),
            "Send well-formed JSON in UTF-8.",
        ))
    };
    let text = str::from_utf8(content)
        .map_err(|error| invalid(format!("not UTF-8 at byte {}", error.valid_up_to())))?;
    json::parse(text, limits).map(Document::Json).map_err(|error| match error {
        JsonError::Syntax(_) | JsonError::NotUnicode => invalid(error.to_string()),
        JsonError::TooManyValues { .. } => ParseError::OverLimit(too_many_values(limits)),
        JsonError::TooDeep { limit } => ParseError::OverLimit(Refusal::bad_request(
            format!("the body is nested more than {limit} levels deep"),
            "Flatten it, or raise limits.body_depth in the gateway's config.",
        )),
    })
}

fn parse_multipart(content_type: &str, body: &[u8], limits: &Limits) -> Result<Document, Refusal> {
    let pairs = multipart::pairs(content_type, body, limits.body_values + 1).ok_or_else(|| {
        Refusal::bad_request(
            "the multipart body is malformed",
            "Check its boundary, and that it is whole.",
        )
    })?;
    form(pairs, limits)
}

fn parse_form(content: &[u8], limits: &Limits) -> Result<Document, ParseError> {
    const KEPT_ENCODED: &AsciiSet = &CONTROLS.add(b'%');
    let bad_name = || {
        ParseError::Malformed(Refusal::bad_request(
            "a name in the form is not UTF-8",
            "Encode it in UTF-8, or send the Content-Type that the body really has.",
        ))
    };
    // A client may leave bytes beyond ASCII bare. They mean the same when they are encoded.
    let text = percent_encode(content, &AsciiSet::EMPTY).to_string();
    let pairs = form_pairs(&text).take(limits.body_values + 1).map(|(name, value)| {
        let name = String::from_utf8(name).ok()?;
        Some(match String::from_utf8(value) {
            Ok(value) => (name, value),
            Err(error) => {
                (name + NOT_UTF8, percent_encode(error.as_bytes(), KEPT_ENCODED).to_string())
            }
        })
    });
    form(pairs.collect::<Option<_>>().ok_or_else(bad_name)?, limits).map_err(ParseError::OverLimit)
}

/// Makes a form from its pairs. Callers read one pair beyond the limit, so that an excess shows
/// here.
fn form(mut pairs: Vec<(String, String)>, limits: &Limits) -> Result<Document, Refusal> {
    if pairs.len() > limits.body_values {
        return Err(too_many_values(limits));
    }
    pairs.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(Document::Form(pairs))
}

fn too_many_values(limits: &Limits) -> Refusal {
    Refusal::new(
        Code::TooLarge,
        format!("the body has more than {} values", limits.body_values),
        "Send less, or raise limits.body_values in the gateway's config.",
    )
}
