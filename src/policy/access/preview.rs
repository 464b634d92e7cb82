//! What approvers are shown of a request. Whatever is left out is said, or an agent could hide an
//! amount behind padding.

use std::borrow::Cow;

use super::masking::{MASK, without_secrets, without_tokens};
use crate::model::approval::{Field, Preview};
use crate::model::text::{clipped, counted};
use crate::policy::Policy;
use crate::policy::keys::effect::{Guarded, deciding_headers};
use crate::policy::rules::readings::Readings;
use crate::policy::rules::rule::Route;
use crate::protocol::body::document::Document;
use crate::protocol::body::field::{FieldPath, folded};
use crate::protocol::body::json::Json;
use crate::protocol::path::form_pairs;

const MAX_FIELDS: usize = 500;
const MAX_NAME_CHARS: usize = 200;
const MAX_VALUE_CHARS: usize = 4000;
const MAX_TOTAL_BYTES: usize = 128 * 1024;
const MAX_UNFOLDED_RATIO: usize = 3;

pub fn of(
    policy: &Policy,
    route: &Route,
    request: &Guarded<'_>,
    readings: &Readings<'_>,
) -> Preview {
    let document = readings.document;
    let path =
        request.asked.path.decoded_once().map(|it| format!("/{}", String::from_utf8_lossy(&it)));
    let methods = request.asked.methods().map(|method| method.as_str());
    let preview = Preview {
        method: Vec::from_iter(methods).join(" as "),
        url: format!(
            "{}{}",
            request.origin,
            clipped(&without_tokens(&String::from_iter(path)), MAX_VALUE_CHARS)
        ),
        ..Preview::default()
    };
    let tested = route.stakes.raised.iter().flat_map(|(condition, _)| condition.body_fields());
    let tested = Vec::from_iter(tested.map(|it| folded(it.as_str())));
    let of_key = Vec::from_iter(route.key_template.body_fields().map(|it| folded(it.as_str())));
    // Folding is slow, and a path can be long.
    let is_among = |name: &str, names: &[String]| {
        names.iter().any(|it| name.len() <= it.len() * MAX_UNFOLDED_RATIO && folded(name) == *it)
    };
    let masked = u64::from(preview.url.contains(MASK));
    let mut showing = Showing { policy, preview, bytes: 0, left_out: 0, cut: 0, masked };
    for (name, value) in deciding_headers(route, request.headers) {
        showing.add(&format!("@header.{name}"), &String::from_utf8_lossy(value.as_bytes()), false);
    }
    for is_first in [true, false] {
        let mut show = |name: &str, value: &str| {
            let is_tested = is_among(name, &tested);
            if (is_tested || is_among(name, &of_key)) == is_first {
                showing.add(name, value, is_tested);
            }
        };
        for (name, value) in form_pairs(request.query) {
            show(&format!("?{}", String::from_utf8_lossy(&name)), &String::from_utf8_lossy(&value));
        }
        for (name, value) in readings.as_form.iter().skip(1) {
            if FieldPath::parse(name).is_ok() && !name.contains('"') {
                show(&format!("if_read_as_a_form.{name}"), value);
            }
        }
        match document {
            Document::Json(json) => each_leaf(json, &mut String::new(), &mut show),
            Document::Form(pairs) => pairs.iter().for_each(|(name, value)| show(name, value)),
            Document::Opaque(_) => {}
        }
    }
    let Showing { mut preview, left_out, cut, masked, .. } = showing;
    let is_opaque = matches!(document, Document::Opaque(_));
    let omissions = [
        is_opaque.then(|| {
            format!(
                "a body of {}, which is neither JSON nor a form",
                counted(request.body.len() as u64, "byte")
            )
        }),
        (left_out > 0).then(|| counted(left_out, "more field")),
        (cut > 0).then(|| format!("the ends of {}", counted(cut, "long field"))),
        (masked > 0).then(|| format!("{}, masked as secret", counted(masked, "value"))),
    ];
    preview.omissions = omissions.into_iter().flatten().collect();
    preview
}

fn each_leaf(json: &Json, name: &mut String, visit: &mut dyn FnMut(&str, &str)) {
    let mut below = |step: &str, json: &Json, name: &mut String| {
        let length = name.len();
        name.extend([if length == 0 { "" } else { "." }, &clipped(step, MAX_NAME_CHARS + 1)]);
        each_leaf(json, name, visit);
        name.truncate(length);
    };
    match json {
        Json::List(items) if !items.is_empty() => {
            items.iter().enumerate().for_each(|(at, item)| below(&at.to_string(), item, name))
        }
        Json::Object(members) if !members.is_empty() || name.is_empty() => {
            members.iter().for_each(|(step, member)| below(step, member, name))
        }
        Json::List(_) => visit(name, "[]"),
        Json::Object(_) => visit(name, "{}"),
        Json::Null => visit(name, "null"),
        Json::Bool(flag) => visit(name, if *flag { "true" } else { "false" }),
        Json::Number(text) | Json::Text(text) => visit(name, text),
    }
}

struct Showing<'a> {
    policy: &'a Policy,
    preview: Preview,
    bytes: usize,
    left_out: u64,
    cut: u64,
    masked: u64,
}

impl Showing<'_> {
    fn add(&mut self, name: &str, value: &str, is_tested: bool) {
        if self.preview.fields.len() == MAX_FIELDS || self.bytes > MAX_TOTAL_BYTES {
            self.left_out += 1;
            return;
        }
        let masked = self.masked(name, value, is_tested);
        self.masked += u64::from(masked != value);
        let (name, value) = (clipped(name, MAX_NAME_CHARS), clipped(&masked, MAX_VALUE_CHARS));
        self.cut += u64::from(matches!(name, Cow::Owned(_)) || matches!(value, Cow::Owned(_)));
        self.bytes += name.len() + value.len();
        self.preview.fields.push(Field { name: name.into(), value: value.into() });
    }

    /// What the risk turns on is masked only if the config says so.
    fn masked<'v>(&self, name: &str, value: &'v str, is_tested: bool) -> Cow<'v, str> {
        let name = name.trim_start_matches('?');
        let is_listed = |step: &str| self.policy.approvals.mask.iter().any(|it| it == step);
        if folded(name).split('.').any(is_listed)
            || self.policy.secrets().any(|it| it.shows_in(value.as_bytes()))
        {
            MASK.into()
        } else if is_tested {
            value.into()
        } else {
            without_secrets(name, value)
        }
    }
}
