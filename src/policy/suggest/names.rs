//! Guesses from a write's method, host, path and operation what to call its action type, and
//! whether it is safe to send again.

use heck::ToSnakeCase;
use http::HeaderMap;

/// AWS's JSON APIs send every call as `POST /`, and name the operation in this header.
pub const OPERATION_HEADER: &str = "X-Amz-Target";
const MAX_OPERATION_BYTES: usize = 100;
pub const MAX_TYPE_BYTES: usize = 100;

/// An operation that starts with one of these only reads or sets a state. `Put` and `Update` are
/// not listed, because `PutRecord` and `UpdateItem` can add to what is already there.
const REPEATABLE: [&str; 17] = [
    "Get",
    "BatchGet",
    "TransactGet",
    "List",
    "Describe",
    "Query",
    "Scan",
    "Search",
    "Lookup",
    "Receive",
    "PutItem",
    "Delete",
    "Set",
    "Tag",
    "Untag",
    "Enable",
    "Disable",
];

/// Returns the request's `X-Amz-Target`, if it looks like the name of an operation, such as
/// `DynamoDB_20120810.GetItem`.
pub fn operation(headers: &HeaderMap) -> Option<String> {
    let value = headers.get(OPERATION_HEADER)?.to_str().ok()?.trim();
    let is_plain = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
    (is_plain && (1..=MAX_OPERATION_BYTES).contains(&value.len())).then(|| value.into())
}

/// What the requests that one route would match have in common.
pub struct WriteShape<'a> {
    /// The host as a rule writes it, which may include a scheme and a port.
    pub host: &'a str,
    pub method: &'a str,
    /// The path's segments, with `*` for each that looked like an id.
    pub segments: &'a [&'a str],
    pub operation: Option<&'a str>,
}

/// Returns the service's name: `stripe` for api.stripe.com, and `dynamodb` for
/// dynamodb.us-east-1.amazonaws.com.
pub fn service(host: &str) -> String {
    let authority = host.rsplit("://").next().unwrap_or_default();
    let labels: Vec<_> = authority.split(':').next().unwrap_or_default().split('.').collect();
    let label = match labels.as_slice() {
        [first, .., "amazonaws" | "googleapis", "com"] => first,
        [.., name, "co" | "com", country] if country.len() == 2 => name,
        [.., name, top] if top.parse::<u8>().is_err() => name,
        _ => "",
    };
    label.to_snake_case()
}

impl WriteShape<'_> {
    /// Returns the operation without its service, such as `GetItem`.
    fn operation_name(&self) -> Option<&str> {
        self.operation?.rsplit('.').next()
    }

    /// Whether sending the write twice does no more than sending it once. Replaying a stored
    /// response to such a write could only do harm.
    pub fn is_repeatable(&self) -> bool {
        match self.operation_name() {
            // `SetAlarmState` begins with the word `Set`, and `SettleInvoice` does not.
            Some(name) => REPEATABLE
                .iter()
                .filter_map(|start| name.strip_prefix(start))
                .any(|rest| !rest.starts_with(char::is_lowercase)),
            None => matches!(self.method, "PUT" | "PATCH" | "DELETE"),
        }
    }

    /// Returns names for the action type, from the shortest to the most exact:
    /// `stripe.create_refund`, then the same with the path, and then with the path and the whole
    /// host.
    pub fn type_names(&self) -> [String; 3] {
        let service = service(self.host);
        let action = self.action();
        let path = self.segments.iter().map(|segment| if *segment == "*" { "id" } else { segment });
        let path_words = path.collect::<Vec<_>>().join("_").to_snake_case();
        let exact = format!("{action}_at_{path_words}");
        let exact = exact.trim_end_matches("_at_");
        let host = self.host.rsplit("://").next().unwrap_or_default().to_snake_case();
        [(service.as_str(), action.as_str()), (&service, exact), (&host, exact)].map(
            |(service, action)| {
                let name = format!("{service}.{action}");
                name.trim_start_matches('.')
                    .chars()
                    .filter(char::is_ascii)
                    .take(MAX_TYPE_BYTES)
                    .collect()
            },
        )
    }

    /// Returns what the write does: `create_refund` for `POST /v1/refunds`, and `cancel_order` for
    /// `POST /orders/*/cancel`.
    fn action(&self) -> String {
        if let Some(name) = self.operation_name() {
            return name.to_snake_case();
        }
        let words = self.segments.iter().filter(|segment| !is_boilerplate(segment));
        let words: Vec<_> =
            words.map(|word| word.trim_end_matches(".json").to_snake_case()).collect();
        let (last, before) = match words.as_slice() {
            [] => ("resource".into(), None),
            [last] => (last.clone(), None),
            [.., before, last] => (last.clone(), Some(before)),
        };
        let verb = match self.method {
            "PUT" => "set",
            "PATCH" => "update",
            "DELETE" => "delete",
            "POST" if words.is_empty() => return "call".into(),
            "POST" if self.segments.last() == Some(&"*") => "update",
            "POST" if singular(&last) != last => "create",
            // A last word that is not a plural is usually the verb, as in /orders/7/cancel.
            "POST" => {
                return before.map_or(last.clone(), |noun| format!("{last}_{}", singular(noun)));
            }
            other => other,
        };
        format!("{}_{}", verb.to_snake_case(), singular(&last))
    }
}

/// Whether a path segment says nothing about the action: an id, `api`, or a version such as `v1` or
/// `2010-04-01`.
fn is_boilerplate(segment: &str) -> bool {
    let rest = segment.strip_prefix(['v', 'V']).unwrap_or(segment);
    segment == "api" || !rest.starts_with(|first: char| first.is_ascii_alphabetic())
}

/// Makes a regular English plural singular, and leaves other words as they are.
fn singular(word: &str) -> String {
    if let Some(stem) = word.strip_suffix("ies") {
        return format!("{stem}y");
    }
    if ["sses", "xes", "ches", "tuses"].iter().any(|ending| word.ends_with(ending)) {
        return word[..word.len() - 2].into();
    }
    let stem = word.strip_suffix('s').filter(|stem| !stem.ends_with(['s', 'u']));
    stem.unwrap_or(word).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_named_after_what_the_call_does() {
        for (method, host, path, operation, name) in [
            ("POST", "api.stripe.com", "v1/refunds", None, "stripe.create_refund"),
            ("POST", "shop.example.co.uk:8443", "orders/*/cancel", None, "example.cancel_order"),
            ("POST", "slack.com", "api/chat.postMessage", None, "slack.chat_post_message"),
            (
                "POST",
                "api.twilio.com",
                "2010-04-01/Accounts/*/Messages.json",
                None,
                "twilio.create_message",
            ),
            ("PUT", "http://127.0.0.1:9000", "policies/*", None, "set_policy"),
            ("DELETE", "http://localhost", "addresses/*", None, "delete_address"),
            (
                "POST",
                "dynamodb.us-east-1.amazonaws.com",
                "",
                Some("DynamoDB_20120810.GetItem"),
                "dynamodb.get_item",
            ),
            ("POST", "hooks.example.com", "*", None, "example.call"),
        ] {
            let segments = Vec::from_iter(path.split('/').filter(|segment| !segment.is_empty()));
            assert_eq!(
                WriteShape { host, method, segments: &segments, operation }.type_names()[0],
                name
            );
        }
    }
}
