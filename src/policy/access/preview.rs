//! Builds the preview of a request that approvers are shown. The preview states whatever it leaves
//! out, because otherwise an agent could hide an amount behind padding.

use std::borrow::Cow;

use http::Method;

use super::masking::{MASK, without_secrets, without_tokens};
use crate::model::approval::{Preview, PreviewField};
use crate::model::text::{clipped, counted};
use crate::policy::Policy;
use crate::policy::keys::effect::{RoutedRequest, deciding_headers};
use crate::policy::keys::template::ValueSource;
use crate::policy::rules::request_fields::RequestFields;
use crate::policy::rules::rule::Route;
use crate::protocol::body::document::Document;
use crate::protocol::body::field::{ANY_STEP, FieldPath, dotted, folded};
use crate::protocol::body::json::Json;
use crate::protocol::mcp;
use crate::protocol::operation::Operation;
use crate::protocol::path::form_pairs;

const MAX_FIELDS: usize = 500;
const MAX_NAME_CHARS: usize = 200;
const MAX_VALUE_CHARS: usize = 4000;
const MAX_SHOWN_CHARS: usize = 200;
const MAX_TOTAL_BYTES: usize = 128 * 1024;
/// Case folding shrinks a name's bytes by at most this factor.
const MAX_UNFOLDED_RATIO: usize = 3;

/// Lists the request's deciding headers, query parameters and body fields, with secrets masked.
pub fn of(
    policy: &Policy,
    route: &Route,
    request: &RoutedRequest<'_>,
    fields: &RequestFields<'_>,
) -> Preview {
    let risk_fields =
        route.risk_rules.raised.iter().flat_map(|(condition, _)| condition.body_fields());
    let summed = policy.caps_on(&route.action_type).filter_map(|cap| match &cap.sum {
        Some(ValueSource::Body(field)) => Some(field.clone()),
        _ => None,
    });
    let risk_fields: Vec<_> =
        risk_fields.chain(summed).map(|field| folded(field.as_str())).collect();
    let key_fields: Vec<_> =
        route.key_template.body_fields().map(|field| folded(field.as_str())).collect();

    let mut builder = PreviewBuilder::new(policy, request);
    if let Some(name) = request.head.operation_for(&route.rule).and_then(Operation::name) {
        builder.add("@operation", name, true);
    }
    for (name, value) in deciding_headers(route, request.headers) {
        builder.add(&format!("@header.{name}"), &String::from_utf8_lossy(value.as_bytes()), false);
    }
    // The fields that decide the risk or the key go first, so that padding cannot push them out.
    for wants_important in [true, false] {
        for_each_field(request.query, fields, &mut |name, value| {
            let decides_risk = is_among(name, &risk_fields);
            let is_important = decides_risk || is_among(name, &key_fields);
            if is_important == wants_important {
                builder.add(name, value, decides_risk);
            }
        });
    }
    if let Some(Document::Json(input)) = request.tool_input(&route.rule, &policy.limits) {
        let mut name = format!("@{}", mcp::INPUT_RESPONSES);
        for_each_leaf(&input, &mut name, &mut |name, value| builder.add(name, value, false));
    }
    let is_opaque = matches!(fields.document, Document::Opaque(_));
    builder.finish(is_opaque.then_some(request.body.len()))
}

/// Lists the route's `show` fields that the request has, masked. A field that is repeated, or that is
/// a list or an object, shows all its values.
pub fn shown(
    policy: &Policy,
    route: &Route,
    request: &RoutedRequest<'_>,
    fields: &RequestFields<'_>,
) -> Vec<PreviewField> {
    let mut texts = vec![String::new(); route.show.len()];
    let add = |text: &mut String, name: &str, value: &str| {
        if text.chars().count() <= MAX_SHOWN_CHARS {
            text.extend([
                if text.is_empty() { "" } else { ", " },
                &mask(policy, name, value, false),
            ]);
        }
    };
    if route.show.iter().any(|source| matches!(source, ValueSource::Body(_))) {
        for_each_field("", fields, &mut |name, value| {
            let name = dotted(name);
            for (source, text) in route.show.iter().zip(&mut texts) {
                if matches!(source, ValueSource::Body(field) if lies_within(&name, field)) {
                    add(text, &name, value);
                }
            }
        });
    }
    for (source, text) in route.show.iter().zip(&mut texts) {
        if !matches!(source, ValueSource::Body(_))
            && let Ok(value) = fields.value(source, &route.rule, request.head)
        {
            add(text, &source.name(), value.as_str());
        }
    }
    let field = |(source, text): (&ValueSource, String)| PreviewField {
        name: source.name(),
        value: clipped(&text, MAX_SHOWN_CHARS).into(),
    };
    route.show.iter().zip(texts).filter(|(_, text)| !text.is_empty()).map(field).collect()
}

/// Whether a dotted name is that of the field, or of something inside it.
fn lies_within(name: &str, field: &FieldPath) -> bool {
    let mut steps = name.split('.');
    field.steps().all(|wanted| steps.next().is_some_and(|step| [step, ANY_STEP].contains(&wanted)))
}

/// Masks a value. Approvers need to see a field that decides the risk, so such a field is masked
/// only if `approvals.mask` lists it or it holds one of the config's secrets.
fn mask<'v>(policy: &Policy, name: &str, value: &'v str, decides_risk: bool) -> Cow<'v, str> {
    let name = name.trim_start_matches('?');
    let is_listed = |step: &str| policy.approvals.mask.iter().any(|listed| listed == step);
    if folded(name).split('.').any(is_listed)
        || policy.secrets().any(|secret| secret.appears_in(value.as_bytes()))
    {
        return MASK.into();
    }
    if decides_risk { value.into() } else { without_secrets(name, value) }
}

fn is_among(name: &str, folded_names: &[String]) -> bool {
    // Folding is slow and a name can be long, so the length is compared first.
    folded_names
        .iter()
        .any(|other| name.len() <= other.len() * MAX_UNFOLDED_RATIO && folded(name) == *other)
}

/// Calls `visit` with the name and the value of each query parameter and body field.
fn for_each_field(query: &str, fields: &RequestFields<'_>, visit: &mut dyn FnMut(&str, &str)) {
    for (name, value) in form_pairs(query) {
        visit(&format!("?{}", String::from_utf8_lossy(&name)), &String::from_utf8_lossy(&value));
    }
    // JSON that is labelled as a form can smuggle `&amount=9` inside a string. The first pair is
    // only the start of the JSON text.
    let json_pairs = usize::from(matches!(fields.document, Document::Json(_)));
    for (name, value) in fields.as_form.iter().skip(json_pairs) {
        if FieldPath::parse(name).is_ok() && !name.contains('"') {
            visit(&format!("if_read_as_a_form.{name}"), value);
        }
    }
    match fields.document {
        Document::Json(json) => for_each_leaf(json, &mut String::new(), visit),
        Document::Xml(xml, _) => for_each_leaf(xml.as_json(), &mut String::new(), visit),
        Document::Form(pairs) => {
            for (name, value) in pairs {
                visit(name, value);
            }
        }
        Document::Opaque(_) => {}
    }
}

/// Calls `visit` with each value in `json` that holds no other, and its dotted path. `name` is the
/// path to `json` itself.
fn for_each_leaf(json: &Json, name: &mut String, visit: &mut dyn FnMut(&str, &str)) {
    let mut below = |step: &str, json: &Json, name: &mut String| {
        let length = name.len();
        name.extend([if length == 0 { "" } else { "." }, &clipped(step, MAX_NAME_CHARS + 1)]);
        for_each_leaf(json, name, visit);
        name.truncate(length);
    };
    match json {
        Json::List(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                below(&index.to_string(), item, name);
            }
        }
        Json::Object(members) if !members.is_empty() || name.is_empty() => {
            for (step, member) in members {
                below(step, member, name);
            }
        }
        Json::List(_) => visit(name, "[]"),
        Json::Object(_) => visit(name, "{}"),
        Json::Null => visit(name, "null"),
        Json::Bool(flag) => visit(name, if *flag { "true" } else { "false" }),
        Json::Number(text) | Json::Text(text) => visit(name, text),
        Json::BrokenText(text) => visit(name, &text.lossy),
    }
}

/// A preview in the making, with counts of what it does not show.
struct PreviewBuilder<'a> {
    policy: &'a Policy,
    preview: Preview,
    bytes_shown: usize,
    fields_left_out: u64,
    fields_cut_short: u64,
    values_masked: u64,
}

impl<'a> PreviewBuilder<'a> {
    /// Starts a preview with the request's method and URL.
    fn new(policy: &'a Policy, request: &RoutedRequest<'_>) -> Self {
        let segments = request.head.path.decoded_once();
        let path: String =
            segments.map(|segment| format!("/{}", String::from_utf8_lossy(&segment))).collect();
        let url = format!("{}{}", request.origin, clipped(&without_tokens(&path), MAX_VALUE_CHARS));
        let methods: Vec<_> = request.head.methods().map(Method::as_str).collect();
        Self {
            policy,
            values_masked: u64::from(url.contains(MASK)),
            preview: Preview { method: methods.join(" as "), url, ..Preview::default() },
            bytes_shown: 0,
            fields_left_out: 0,
            fields_cut_short: 0,
        }
    }

    fn add(&mut self, name: &str, value: &str, decides_risk: bool) {
        if self.preview.fields.len() == MAX_FIELDS || self.bytes_shown > MAX_TOTAL_BYTES {
            self.fields_left_out += 1;
            return;
        }
        let masked = mask(self.policy, name, value, decides_risk);
        if masked != value {
            self.values_masked += 1;
        }
        let name = clipped(name, MAX_NAME_CHARS);
        let value = clipped(&masked, MAX_VALUE_CHARS);
        if matches!(name, Cow::Owned(_)) || matches!(value, Cow::Owned(_)) {
            self.fields_cut_short += 1;
        }
        self.bytes_shown += name.len() + value.len();
        self.preview.fields.push(PreviewField { name: name.into(), value: value.into() });
    }

    /// Adds the list of omissions. `opaque_body` is the size of a body that has no fields to show.
    fn finish(mut self, opaque_body: Option<usize>) -> Preview {
        let omissions = &mut self.preview.omissions;
        if let Some(bytes) = opaque_body {
            let size = counted(bytes as u64, "byte");
            omissions.push(format!("a body of {size}, which is neither JSON nor a form"));
        }
        if self.fields_left_out > 0 {
            omissions.push(counted(self.fields_left_out, "more field"));
        }
        if self.fields_cut_short > 0 {
            omissions.push(format!("the ends of {}", counted(self.fields_cut_short, "long field")));
        }
        if self.values_masked > 0 {
            omissions.push(format!("{}, masked as secret", counted(self.values_masked, "value")));
        }
        self.preview
    }
}
