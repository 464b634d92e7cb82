//! Parses a body into a [`Document`], choosing the format from its headers and its first bytes.

use http::{HeaderMap, header};

use super::coding::{self, DecodeError};
use super::document::{Document, FieldError, sole};
use super::json::{self, Json, JsonError};
use super::multipart;
use super::xml::Xml;
use crate::model::digest::Digest;
use crate::model::limits::Limits;
use crate::model::refusal::{Code, Refusal};
use crate::model::text::without_bom;
use crate::protocol::path::form_pairs;

impl Document {
    /// Parses a request's body. An empty body counts as `{}`.
    pub fn parse(headers: &HeaderMap, body: &[u8], limits: &Limits) -> Result<Self, Refusal> {
        Self::parse_or(Json::Object(Vec::new()), headers, body, limits)
    }

    /// Parses a response's body. An empty body counts as `null` and not as `{}`, so that it cannot
    /// pass for proof that a field is absent.
    pub fn parse_response(headers: &HeaderMap, body: &[u8], limits: &Limits) -> Option<Self> {
        Self::parse_or(Json::Null, headers, body, limits).ok()
    }

    fn parse_or(
        if_empty: Json,
        headers: &HeaderMap,
        body: &[u8],
        limits: &Limits,
    ) -> Result<Self, Refusal> {
        let content_type = match sole(headers.get_all(header::CONTENT_TYPE).iter()) {
            Ok(value) => value.to_str().unwrap_or("?"),
            Err(FieldError::Missing) => "",
            Err(_) => {
                return Err(Refusal::bad_request(
                    "the request has several Content-Type headers",
                    "Send one.",
                ));
            }
        };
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
        let looks_like_json = matches!(content.trim_ascii_start().first(), Some(b'{' | b'['));
        match media_type.as_str() {
            _ if body.is_empty() => Ok(Self::Json(if_empty)),
            // gRPC messages are in binary frames, even with `application/grpc+json`.
            grpc if grpc.starts_with("application/grpc") => Ok(opaque()),
            "multipart/form-data" => parse_multipart(content_type, body, limits),
            json if json == "application/json" || json.ends_with("+json") => {
                parse_json(content, limits)
            }
            // `curl -d` labels every body as a form, even JSON.
            "" | "application/x-www-form-urlencoded" if looks_like_json => {
                parse_json(content, limits)
            }
            "application/x-www-form-urlencoded" => parse_form(content, limits),
            _ if looks_like_json => Ok(parse_json(content, limits).unwrap_or_else(|_| opaque())),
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

fn parse_json(content: &[u8], limits: &Limits) -> Result<Document, Refusal> {
    let invalid = |why: String| {
        Refusal::bad_request(
            format!("the body is invalid JSON: {why}"),
            "Send well-formed JSON in UTF-8.",
        )
    };
    let text = str::from_utf8(content)
        .map_err(|error| invalid(format!("not UTF-8 at byte {}", error.valid_up_to())))?;
    json::parse(text, limits).map(Document::Json).map_err(|error| match error {
        JsonError::Syntax(_) | JsonError::NotUnicode { .. } => invalid(error.to_string()),
        JsonError::TooManyValues { .. } => too_many_values(limits),
        JsonError::TooDeep { limit } => Refusal::bad_request(
            format!("the body is nested more than {limit} levels deep"),
            "Flatten it, or raise limits.body_depth in the gateway's config.",
        ),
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

fn parse_form(content: &[u8], limits: &Limits) -> Result<Document, Refusal> {
    let not_text = || {
        Refusal::bad_request(
            "the form is not UTF-8",
            "Encode it in UTF-8, or send the Content-Type that the body really has.",
        )
    };
    let pairs =
        form_pairs(str::from_utf8(content).map_err(|_| not_text())?).take(limits.body_values + 1);
    let pairs =
        pairs.map(|(name, value)| String::from_utf8(name).ok().zip(String::from_utf8(value).ok()));
    form(pairs.collect::<Option<_>>().ok_or_else(not_text)?, limits)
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
