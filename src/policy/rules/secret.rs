//! Values that a config names and does not hold: `"Bearer ${STRIPE_KEY}"`, `"${file:token.txt}"`.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::OnceLock;

use http::HeaderValue;
use subtle::ConstantTimeEq;

use crate::model::digest::Digest;
use crate::model::mistake::Mistake;
use crate::policy::Policy;

/// A shorter value could turn up in any response by chance.
const MIN_RECOGNISED_BYTES: usize = 8;
pub const OPERATOR_VARIABLE: &str = "CONTINUUM_OPERATOR_TOKEN";
const PERSONS_VARIABLES: [&str; 4] = [
    OPERATOR_VARIABLE,
    "CONTINUUM_MCP_CONFIRM_TOKEN",
    "CONTINUUM_SERVE_CONFIRM_TOKEN",
    crate::policy::access::webhooks::SECRET_VARIABLE,
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Variable(String),
    /// As written: relative to the config file.
    File(PathBuf),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) => write!(f, "${{{name}}}"),
            Self::File(path) => write!(f, "${{file:{}}}", path.display()),
        }
    }
}

/// Why a secret cannot be filled. `E` is the error of the function that reads its sources.
#[derive(Debug, thiserror::Error)]
pub enum SecretError<E> {
    #[error("{0}: {1}")]
    Unreadable(Source, E),
    #[error("{0}: it must hold one line of text")]
    NotOneLine(Source),
    #[error("{sources} is not text")]
    NotText { sources: String },
}

enum Part {
    Text(String),
    From(Source),
}

struct Filled {
    whole: HeaderValue,
    digest: Digest,
    /// What the sources held.
    values: Vec<String>,
}

/// It shows only its sources, since the text around them may be a secret that was written out.
pub struct Secret {
    parts: Vec<Part>,
    filled: OnceLock<Filled>,
}

impl Secret {
    /// No error quotes `written`.
    pub fn parse(written: &str) -> Result<Self, Mistake> {
        let wrong = |cause: &str| {
            Mistake::new(cause, "write ${NAME} or ${file:PATH}, or $$ for a plain dollar sign")
        };
        let (mut parts, mut rest) = (Vec::new(), written);
        while let Some((text, after)) = rest.split_once('$') {
            parts.push(Part::Text(text.into()));
            rest = if let Some(inside) = after.strip_prefix('{') {
                let (name, after) =
                    inside.split_once('}').ok_or_else(|| wrong("a ${ is not closed"))?;
                let source =
                    source(name.trim()).ok_or_else(|| wrong("this names no variable or file"))?;
                parts.push(Part::From(source));
                after
            } else if after.starts_with(|c: char| c.is_ascii_uppercase()) {
                return Err(wrong("a variable needs braces here"));
            } else {
                parts.push(Part::Text("$".into()));
                after.strip_prefix('$').unwrap_or(after)
            };
        }
        parts.push(Part::Text(rest.into()));
        if written.contains(char::is_control) {
            return Err(Mistake::new(
                "this value has a line break or a control character",
                "remove it",
            ));
        }
        Ok(Self { parts, filled: OnceLock::new() })
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.parts.iter().filter_map(|part| match part {
            Part::From(source) => Some(source),
            Part::Text(_) => None,
        })
    }

    /// `read` gives a source's content, or why it cannot. No error quotes a value.
    pub fn fill<E>(
        &self,
        read: impl Fn(&Source) -> Result<String, E>,
    ) -> Result<(), SecretError<E>> {
        let mut whole = String::new();
        let mut values = Vec::new();
        for part in &self.parts {
            match part {
                Part::Text(text) => whole.push_str(text),
                Part::From(source) => {
                    let content = read(source)
                        .map_err(|cause| SecretError::Unreadable(source.clone(), cause))?;
                    let value = content.trim();
                    if value.is_empty() || value.contains(char::is_control) {
                        return Err(SecretError::NotOneLine(source.clone()));
                    }
                    whole.push_str(value);
                    values.push(value.into());
                }
            }
        }
        let digest = Digest::of(whole.as_bytes());
        let mut whole = HeaderValue::try_from(whole)
            .map_err(|_| SecretError::NotText { sources: self.to_string() })?;
        whole.set_sensitive(true);
        self.filled.get_or_init(|| Filled { whole, digest, values });
        Ok(())
    }

    /// `None` until it is filled, which only a process that needs it does.
    pub fn value(&self) -> Option<&HeaderValue> {
        self.filled.get().map(|filled| &filled.whole)
    }

    /// Compares digests, so that the time taken tells nothing of the value or its length.
    pub fn has_digest(&self, digest: &Digest) -> bool {
        self.filled.get().is_some_and(|filled| filled.digest.0.ct_eq(&digest.0).into())
    }

    /// Whether `bytes` spell out what one of its sources held.
    pub fn shows_in(&self, bytes: &[u8]) -> bool {
        self.recognisable().any(|value| memchr::memmem::find(bytes, value).is_some())
    }

    /// Whether `bytes` are just that.
    pub fn is_copied_in(&self, bytes: &[u8]) -> bool {
        self.recognisable().any(|value| value == bytes.trim_ascii())
    }

    fn recognisable(&self) -> impl Iterator<Item = &[u8]> {
        let values = self.filled.get().into_iter().flat_map(|filled| &filled.values);
        values.map(String::as_bytes).filter(|value| value.len() >= MIN_RECOGNISED_BYTES)
    }
}

fn source(name: &str) -> Option<Source> {
    match name.split_once(':') {
        Some((kind, path)) => (kind.trim().eq_ignore_ascii_case("file") && !path.trim().is_empty())
            .then(|| Source::File(path.trim().into())),
        None => (!name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_'))
            .then(|| Source::Variable(name.into())),
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sources: Vec<_> = self.sources().map(ToString::to_string).collect();
        match sources.as_slice() {
            [] => f.write_str("(hidden)"),
            sources => write!(f, "(from {})", sources.join(", ")),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Policy {
    /// The environment variables that no agent may have.
    pub fn secret_variables(&self) -> BTreeSet<&str> {
        let named = self.secrets().flat_map(Secret::sources).filter_map(|source| match source {
            Source::Variable(name) => Some(name.as_str()),
            Source::File(_) => None,
        });
        named.chain(PERSONS_VARIABLES).collect()
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        (self.passages().flat_map(|(_, passage)| &passage.set_headers).map(|(_, secret)| secret))
            .chain(self.agents.iter().filter_map(|agent| agent.token.as_ref()))
            .chain(self.operators.iter().filter_map(|operator| operator.secret.as_ref()))
            .chain(self.webhooks.endpoints.iter().flat_map(|it| it.secret.iter().chain([&it.url])))
            .chain(self.upstream_proxy.iter().filter_map(|proxy| proxy.credentials.as_ref()))
    }
}
