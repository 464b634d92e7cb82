//! Which clients may make which calls, on the MCP server and on the HTTP sidecar. These permissions
//! come from environment variables and not from the config.

use std::collections::BTreeMap;

use super::agents::Token;
use crate::model::refusal::{Code, Refusal};

/// What a call does, which decides who may make it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallAccess {
    /// The call changes nothing.
    Reads,
    /// The call changes the ledger.
    Writes,
    /// The call can settle an action whose outcome is unknown, so the gateway's own port does not
    /// offer it.
    Reconciles,
    /// The call records a person's decision, so it needs the confirm token.
    Confirms,
}

/// The environment variables of one surface, which all have the same prefix.
pub struct SurfaceVariables<'a> {
    pub prefix: &'static str,
    /// Returns the value of the variable with this full name.
    pub read: &'a dyn Fn(&str) -> Option<String>,
}

/// What is wrong with the variables that set a surface's permissions.
#[derive(Debug, thiserror::Error)]
pub enum PermissionsError {
    #[error(
        "{variable} has a secret that is too short to be one; `openssl rand -hex 24` makes a good one"
    )]
    SecretTooShort { variable: String },
    #[error("{prefix}CONFIRM_TOKEN is the same as an agent's token; give it a secret of its own")]
    SharedConfirmToken { prefix: &'static str },
    #[error("write {prefix}CLIENT_TOKENS like name:secret,other:secret")]
    MalformedClientTokens { prefix: &'static str },
    /// The policy file that holds the allowlist could not be read.
    #[error("{0}")]
    PolicyFile(String),
}

impl SurfaceVariables<'_> {
    /// Returns a variable's trimmed value. A blank variable counts as unset.
    fn get(&self, name: &str) -> Option<String> {
        let value = (self.read)(&format!("{}{name}", self.prefix))?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// Makes a token from a `secret` that was found in the variable `name`.
    fn token(&self, name: &str, secret: &str) -> Result<Token, PermissionsError> {
        Token::of(secret.trim().as_bytes()).ok_or_else(|| PermissionsError::SecretTooShort {
            variable: format!("{}{name}", self.prefix),
        })
    }

    /// Reads a variable that holds one token, if it is set.
    fn optional_token(&self, name: &str) -> Result<Option<Token>, PermissionsError> {
        self.get(name).map(|secret| self.token(name, &secret)).transpose()
    }

    /// Reads the confirm token. It must differ from the agents' tokens in `others`, or an agent
    /// could confirm its own reports.
    fn confirm_token(
        &self,
        others: impl IntoIterator<Item = Token>,
    ) -> Result<Option<Token>, PermissionsError> {
        match self.optional_token("CONFIRM_TOKEN")? {
            Some(own) if others.into_iter().any(|other| other.matches(own)) => {
                Err(PermissionsError::SharedConfirmToken { prefix: self.prefix })
            }
            token => Ok(token),
        }
    }
}

fn denied(reason: impl Into<String>, advice: impl Into<String>) -> Refusal {
    Refusal::new(Code::RequestDenied, reason, advice)
}

/// Whether a token is configured, and the client gave that token.
fn is_expected(expected: Option<Token>, given: Option<Token>) -> bool {
    expected.zip(given).is_some_and(|(expected, given)| expected.matches(given))
}

fn check_confirm(
    prefix: &str,
    expected: Option<Token>,
    given: Option<Token>,
) -> Result<(), Refusal> {
    if is_expected(expected, given) {
        return Ok(());
    }
    Err(denied(
        format!("only a person may do this, with the secret of {prefix}CONFIRM_TOKEN"),
        "Ask one to use the command line: `continuum confirm` or `continuum resolve`.",
    ))
}

/// Splits a list of client names at commas and whitespace.
pub fn names(list: &str) -> impl Iterator<Item = String> {
    list.split(|c: char| c == ',' || c.is_whitespace())
        .filter(|name| !name.is_empty())
        .map(Into::into)
}

/// The permissions of the MCP server. Any client may read, and only listed clients may write.
pub struct McpPermissions {
    /// The names of the clients that may change the ledger.
    allowed: Vec<String>,
    /// Each client's own token. If there are any, `shared_token` is not accepted.
    client_tokens: BTreeMap<String, Token>,
    shared_token: Option<Token>,
    confirm_token: Option<Token>,
    /// Whether the server offers only the tools that read.
    pub is_slim: bool,
}

impl McpPermissions {
    pub const PREFIX: &str = "CONTINUUM_MCP_";

    /// Reads the permissions. `read_policy_file` supplies the allowlist if no variable has one.
    pub fn new(
        settings: &SurfaceVariables<'_>,
        read_policy_file: impl FnOnce() -> Result<Vec<String>, String>,
    ) -> Result<Self, PermissionsError> {
        let listed = settings.get("MUTATING_CLIENTS").or_else(|| settings.get("ALLOW"));
        let mut client_tokens = BTreeMap::new();
        let pairs = settings.get("CLIENT_TOKENS").unwrap_or_default();
        for pair in pairs.split(',').filter(|pair| !pair.trim().is_empty()) {
            let (name, secret) = pair
                .split_once(':')
                .ok_or(PermissionsError::MalformedClientTokens { prefix: Self::PREFIX })?;
            client_tokens.insert(name.trim().to_owned(), settings.token("CLIENT_TOKENS", secret)?);
        }
        let shared_token = settings.optional_token("TOKEN")?;
        let allowed = match listed {
            Some(list) => names(&list).collect(),
            None => read_policy_file().map_err(PermissionsError::PolicyFile)?,
        };
        let confirm_token =
            settings.confirm_token(client_tokens.values().copied().chain(shared_token))?;
        let is_slim = settings
            .get("SLIM")
            .is_some_and(|value| matches!(value.to_lowercase().as_str(), "1" | "true" | "yes"));
        Ok(Self { allowed, client_tokens, shared_token, confirm_token, is_slim })
    }

    /// Whether at least one client may change the ledger.
    pub fn allows_anyone(&self) -> bool {
        !self.allowed.is_empty()
    }

    /// Checks that the client with this name and token may make a call.
    pub fn check(
        &self,
        reach: CallAccess,
        client: &str,
        token: Option<Token>,
    ) -> Result<(), Refusal> {
        if reach == CallAccess::Reads {
            return Ok(());
        }
        if !self.allowed.iter().any(|name| name == client) {
            return Err(denied(
                format!("the client '{client}' is not permitted to change the ledger"),
                "An operator can add that name to CONTINUUM_MCP_MUTATING_CLIENTS or .continuum/mcp-policy.json, and restart this server.",
            ));
        }
        if reach == CallAccess::Confirms {
            return check_confirm(Self::PREFIX, self.confirm_token, token);
        }
        let is_authenticated = if self.client_tokens.is_empty() {
            self.shared_token.is_none() || is_expected(self.shared_token, token)
        } else {
            is_expected(self.client_tokens.get(client).copied(), token)
        };
        if !is_authenticated {
            return Err(denied(
                format!("the client '{client}' did not give its token"),
                "Send it as authToken in the _meta of `initialize`, or of the call.",
            ));
        }
        Ok(())
    }
}

/// The permissions of the HTTP sidecar. If any token is set, every call needs one, even a read.
pub struct SidecarPermissions {
    tokens: Vec<Token>,
    confirm_token: Option<Token>,
}

impl SidecarPermissions {
    pub const PREFIX: &str = "CONTINUUM_SERVE_";

    pub fn new(settings: &SurfaceVariables<'_>) -> Result<Self, PermissionsError> {
        let mut tokens = Vec::from_iter(settings.optional_token("TOKEN")?);
        let listed = settings.get("CLIENT_TOKENS").unwrap_or_default();
        for secret in listed.split(',').filter(|secret| !secret.trim().is_empty()) {
            tokens.push(settings.token("CLIENT_TOKENS", secret)?);
        }
        Ok(Self { confirm_token: settings.confirm_token(tokens.iter().copied())?, tokens })
    }

    /// Whether clients need no token.
    pub fn is_open(&self) -> bool {
        self.tokens.is_empty()
    }

    /// Checks that a client with this token may make a call.
    pub fn check(&self, reach: CallAccess, token: Option<Token>) -> Result<(), Refusal> {
        if reach == CallAccess::Confirms {
            return check_confirm(Self::PREFIX, self.confirm_token, token);
        }
        // Every token is compared, so that the time taken does not reveal which one matched.
        let mut is_authenticated = false;
        for expected in &self.tokens {
            is_authenticated |= is_expected(Some(*expected), token);
        }
        if self.is_open() || is_authenticated {
            return Ok(());
        }
        Err(denied(
            "the sidecar needs its token",
            "Send it as auth_token, or as Authorization: Bearer TOKEN.",
        ))
    }
}
