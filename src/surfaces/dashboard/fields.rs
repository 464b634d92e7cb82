//! Reads URL-encoded fields, such as `a=1&b=two`, from a form's body or a URL's query.

use std::str::FromStr;

use http::Uri;

use crate::protocol::path::form_pairs;

/// Fields beyond this many are ignored.
const MAX_FIELDS: usize = 32;

/// The names and values of a form or a query, decoded and with the space around them trimmed.
pub struct FormFields(Vec<(String, String)>);

impl FormFields {
    pub fn parse(encoded: &str) -> Self {
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).trim().to_owned();
        let pairs = form_pairs(encoded).take(MAX_FIELDS);
        Self(pairs.map(|(name, value)| (text(name), text(value))).collect())
    }

    pub fn of_query(uri: &Uri) -> Self {
        Self::parse(uri.query().unwrap_or_default())
    }

    /// Returns the first value of a field, or an empty string if the field is absent.
    pub fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(field, _)| field == name).map_or("", |(_, value)| value)
    }

    /// Returns the value of a field, or `None` if it is not a valid `T`.
    pub fn parsed<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get(name).parse().ok()
    }

    /// Returns where to send the browser after this form: the field `back`, or else `/`.
    ///
    /// The result is never on another site. Browsers read both `//host` and `/\host` as one.
    pub fn return_path(&self) -> &str {
        let path = self.get("back");
        let is_local = path.starts_with('/')
            && !path.starts_with("//")
            && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
        if is_local { path } else { "/" }
    }
}
