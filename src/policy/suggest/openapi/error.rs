//! The reasons for which a whole document, or one of its operations, gets no rules.
//!
//! These messages quote the document, so whoever shows one must escape its control characters.

use super::limits::{
    MAX_DEPTH, MAX_OPERATIONS, MAX_PATH_BYTES, MAX_SEGMENTS, MAX_TEXT_BYTES, MAX_URL_BYTES,
    MAX_VALUES,
};

/// Why no rules can be drafted from a document.
#[derive(Debug, thiserror::Error)]
pub enum OpenApiError {
    #[error("this is not valid JSON: {0}; correct it, or download the document again")]
    Json(serde_json::Error),
    #[error("this is not valid YAML: {}; correct it, or download the document again", .0.render_with_formatter(&serde_saphyr::UserMessageFormatter))]
    Yaml(Box<serde_saphyr::Error>),
    #[error("the document {0}; remove the parts that you do not need, such as its examples")]
    TooLarge(#[from] Excess),
    #[error(
        "this is a Swagger 2.0 or older document; convert it to OpenAPI 3 first, for example with swagger2openapi"
    )]
    Swagger,
    #[error(
        "this is not an OpenAPI document, since it has no `openapi` field; give the API's description in JSON or YAML"
    )]
    NotOpenApi,
    #[error("OpenAPI version `{0}` is not supported; convert the document to 3.0 or 3.1")]
    Version(String),
    #[error("the document has no operations under `paths`; give one that describes requests")]
    NoOperations,
    #[error("{0}; give the API's base URL, as in --server https://api.example.com/v1")]
    Server(#[from] ServerError),
    #[error("no operation has the tag `{tag}`; {}", tag_advice(similar))]
    UnknownTag { tag: String, similar: Vec<String> },
    #[error("no operation is at or below `{path}`; give the start of a path, such as `{example}`")]
    UnknownPath { path: String, example: String },
    #[error("no operation matches both --tag and --path; leave one of them out")]
    NothingSelected,
}

fn tag_advice(similar: &[String]) -> String {
    match similar {
        [] => "the document has no tags, so use --path".into(),
        tags => format!("try {}", tags.join(", ")),
    }
}

/// A limit that a document exceeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Excess {
    #[error("is nested more than {MAX_DEPTH} levels deep")]
    Depth,
    #[error("has more than {MAX_VALUES} values, counting each copy that a YAML alias makes")]
    Values,
    #[error("has more than {} MiB of text, counting each copy that a YAML alias makes", MAX_TEXT_BYTES >> 20)]
    Text,
    #[error("has more than {MAX_OPERATIONS} operations")]
    Operations,
}

/// Why it is not known where an operation is served.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ServerError {
    #[error("the document names no server")]
    Missing,
    #[error("the server URL `{0}` is relative")]
    Relative(String),
    #[error("the server variable `{0}` has no default")]
    NoDefault(String),
    #[error("the server URL is longer than {MAX_URL_BYTES} bytes")]
    TooLong,
    #[error("the server URL is not an http or https URL with a plain host name")]
    Unusable,
}

/// Why a path cannot be written in a rule, not even in a broader form.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error("its path has more than {MAX_PATH_BYTES} bytes or {MAX_SEGMENTS} segments")]
    TooLong,
    #[error("servers could read the path segment `{0}` in different ways")]
    Ambiguous(String),
}

/// Why one operation, or all the operations of one path, got no rule.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Omission {
    #[error(transparent)]
    Server(#[from] ServerError),
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("its `$ref` is broken or leads to another file; bundle the document into one file")]
    Reference,
    #[error("it is not a mapping; check its indentation")]
    Malformed,
    #[error("TRACE sends a request's credentials back")]
    Trace,
}
