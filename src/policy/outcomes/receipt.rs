//! Receipts. A receipt is the upstream's own id for an effect, such as `ch_123`. The config and the
//! ledger call it `external_id`.

use crate::model::ids::Key;
use crate::policy::keys::template::{Template, ValueSource};
use crate::protocol::body::document::{Document, Scalar, sole};
use crate::protocol::response::UpstreamResponse;

/// Fills an `external_id` template from a response, whose parsed body is `document`. Returns `None`
/// if a value is missing. The effect then has no receipt, and is settled just the same.
pub fn from_response(
    template: &Template,
    response: &UpstreamResponse<'_>,
    document: Option<&Document>,
) -> Option<String> {
    from_text(template.fill_from(&|source| value_in(source, response, document))?.as_str())
}

/// Returns a body field or a header of a response.
pub fn value_in(
    source: &ValueSource,
    response: &UpstreamResponse<'_>,
    document: Option<&Document>,
) -> Option<Scalar> {
    match source {
        ValueSource::Body(field) => document?.scalar(field).ok(),
        ValueSource::Header(name) => {
            let sections = [response.headers].into_iter().chain(response.trailers);
            let value = sole(sections.flat_map(|section| section.get_all(name))).ok()?;
            Scalar::text(value.to_str().ok()?).ok()
        }
        ValueSource::Path(_)
        | ValueSource::Query(_)
        | ValueSource::Operation
        | ValueSource::Fingerprint => None,
    }
}

/// Normalises a receipt as a key is normalised. Returns `None` if it breaks the limits of a key.
pub fn from_text(text: &str) -> Option<String> {
    text.parse::<Key>().ok().map(|receipt| receipt.to_string())
}
