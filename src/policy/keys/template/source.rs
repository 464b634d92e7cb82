//! The parts of a request that a template's placeholder or a condition's `field` can name.

use std::fmt;

use http::HeaderName;

use crate::model::mistake::Mistake;
use crate::model::text::closest;
use crate::protocol::body::field::FieldPath;

/// The headers that usually say whose account a request is for.
pub const ACCOUNT_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];
/// The header that does so for Google's APIs.
pub const GOOGLE_KEY_HEADER: &str = "x-goog-api-key";

/// Whether a header is known to hold a credential, which must never be written to the log.
pub fn is_credential(header: &HeaderName) -> bool {
    ACCOUNT_HEADERS.contains(&header.as_str())
        || matches!(header.as_str(), "proxy-authorization" | "cookie" | "set-cookie")
}

/// Where the value of a placeholder, or of a condition's `field`, comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ValueSource {
    /// A body field, such as `metadata.order_id`.
    Body(FieldPath),
    /// `@path.NAME`, a parameter in the rule's path.
    Path(String),
    /// `@query.NAME`, a query parameter.
    Query(String),
    /// `@header.NAME`, a header.
    Header(HeaderName),
    /// `@operation`, the name of the tool or of the AWS operation.
    Operation,
    /// `@fingerprint`, the digest of the whole request.
    Fingerprint,
}

impl ValueSource {
    /// Parses the `field` of a condition, and rejects likely mistakes, since they would never
    /// match. Unlike in a template, an unknown name that starts with `@` is a body field, as
    /// JSON-LD's `@type` is.
    pub fn parse_condition_field(name: &str) -> Result<Self, Mistake> {
        let name = name.trim();
        let (kind, rest) = name.split_once('.').unwrap_or((name, ""));
        let kind = kind.to_ascii_lowercase();
        let never_holds = |fix: String| {
            Mistake::new(format!("no message has a field `{name}`, so this could never hold"), fix)
        };
        if name.starts_with('{') && name.ends_with('}') {
            return Err(never_holds("leave the braces out".into()));
        }
        if name.starts_with("$.") || name.contains("[*]") || name.split('.').any(|step| step == "*")
        {
            return Err(never_holds("name one field, like amount or items.0.id".into()));
        }
        if kind == "@method" {
            return Err(never_holds("give the rule `methods`".into()));
        }
        // `@path` alone, `@header:X-Op` and `@header[X-Op]` all name a part of the request wrongly.
        let part = kind.split([':', '[', '(', ' ', '/']).next().unwrap_or_default();
        let names_a_part =
            matches!(part, "@header" | "@headers" | "@query" | "@path" | "@fingerprint");
        let is_misspelt = !rest.is_empty()
            && kind.starts_with('@')
            && closest(&kind, ["@header", "@query", "@path", "@body"]).is_some();
        match (kind.as_str(), rest.is_empty(), HeaderName::try_from(rest)) {
            ("@header", _, Ok(header)) => Ok(Self::Header(header)),
            ("@query", false, _) => Ok(Self::Query(rest.into())),
            ("@path", false, _) => Ok(Self::Path(rest.into())),
            _ if is_misspelt || names_a_part => Err(never_holds(
                "write @header.NAME, @query.NAME or @path.NAME, or a body field's name alone"
                    .into(),
            )),
            _ => FieldPath::parse(name).map(Self::Body),
        }
    }

    /// Returns the name as a config spells it.
    pub fn name(&self) -> String {
        match self {
            Self::Body(field) => field.to_string(),
            Self::Path(name) => format!("@path.{name}"),
            Self::Query(name) => format!("@query.{name}"),
            Self::Header(name) => format!("@header.{name}"),
            Self::Operation => "@operation".into(),
            Self::Fingerprint => "@fingerprint".into(),
        }
    }

    /// Parses the name in a template's placeholder.
    pub(super) fn parse(name: &str) -> Result<Self, Mistake> {
        let Some(special) = name.strip_prefix('@') else {
            return FieldPath::parse(name).map(Self::Body);
        };
        let (kind, rest) = special.split_once('.').unwrap_or((special, ""));
        match (kind.to_ascii_lowercase().as_str(), rest.is_empty(), HeaderName::try_from(rest)) {
            ("fingerprint", true, _) => Ok(Self::Fingerprint),
            ("operation", true, _) => Ok(Self::Operation),
            ("path", false, _) => Ok(Self::Path(rest.into())),
            ("query", false, _) => Ok(Self::Query(rest.into())),
            ("header", _, Ok(header)) if is_credential(&header) => Err(Mistake::new(
                format!(
                    "{{{name}}} would put a credential in the log, where keys and receipts are in clear"
                ),
                "use `account_headers` to tell accounts apart",
            )),
            ("header", _, Ok(header)) => Ok(Self::Header(header)),
            _ => Err(Mistake::new(
                format!("{{{name}}} is not a placeholder"),
                "use {field}, {@path.NAME}, {@query.NAME}, {@header.NAME}, {@operation} or {@fingerprint}",
            )),
        }
    }
}

impl fmt::Display for ValueSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Body(field) => write!(f, "the body field `{field}`"),
            Self::Path(name) => write!(f, "the path parameter `{name}`"),
            Self::Query(name) => write!(f, "the query parameter `{name}`"),
            Self::Header(name) => write!(f, "the header `{name}`"),
            Self::Operation => f.write_str("the operation's name"),
            Self::Fingerprint => f.write_str("the fingerprint"),
        }
    }
}
