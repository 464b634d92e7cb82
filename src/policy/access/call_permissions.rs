//! Who may call what, over MCP and on the sidecar.

use std::collections::BTreeMap;

use super::agents::Token;
use crate::model::refusal::{Code, Refusal};

/// What a call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Reads,
    Writes,
    /// It can end a doubt, so the gateway's port does not have it.
    Reconciles,
    /// It speaks for a person.
    Confirms,
}

/// The settings of one surface, each under the name of its variable.
pub struct Settings<'a> {
    pub prefix: &'static str,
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

impl Settings<'_> {
    fn get(&self, name: &str) -> Option<String> {
        let value = (self.read)(&format!("{}{name}", self.prefix))?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn token(&self, name: &str, secret: &str) -> Result<Token, PermissionsError> {
        Token::of(secret.trim().as_bytes()).ok_or_else(|| PermissionsError::SecretTooShort {
            variable: format!("{}{name}", self.prefix),
        })
    }

    fn single(&self, name: &str) -> Result<Option<Token>, PermissionsError> {
        self.get(name).map(|secret| self.token(name, &secret)).transpose()
    }

    /// It must be nobody else's, or an agent could confirm its own reports.
    fn confirm_token(
        &self,
        others: impl IntoIterator<Item = Token>,
    ) -> Result<Option<Token>, PermissionsError> {
        match self.single("CONFIRM_TOKEN")? {
            Some(own) if others.into_iter().any(|other| other.is(own)) => {
                Err(PermissionsError::SharedConfirmToken { prefix: self.prefix })
            }
            token => Ok(token),
        }
    }
}

fn denied(reason: impl Into<String>, advice: impl Into<String>) -> Refusal {
    Refusal::new(Code::RequestDenied, reason, advice)
}

fn is_given(wanted: Option<Token>, given: Option<Token>) -> bool {
    wanted.zip(given).is_some_and(|(wanted, given)| wanted.is(given))
}

fn check_confirm(prefix: &str, wanted: Option<Token>, given: Option<Token>) -> Result<(), Refusal> {
    is_given(wanted, given).then_some(()).ok_or_else(|| {
        denied(
            format!("only a person may do this, with the secret of {prefix}CONFIRM_TOKEN"),
            "Ask one to use the command line: `continuum confirm` or `continuum resolve`.",
        )
    })
}

pub fn names(list: &str) -> impl Iterator<Item = String> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|it| !it.is_empty()).map(Into::into)
}

pub struct McpClearance {
    allowed: Vec<String>,
    client_tokens: BTreeMap<String, Token>,
    shared_token: Option<Token>,
    confirm_token: Option<Token>,
    pub is_slim: bool,
}

impl McpClearance {
    pub const PREFIX: &str = "CONTINUUM_MCP_";

    /// `of_file` reads the policy file, if no variable has the allowlist.
    pub fn new(
        settings: &Settings<'_>,
        of_file: impl FnOnce() -> Result<Vec<String>, String>,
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
        let shared_token = settings.single("TOKEN")?;
        let allowed = match listed {
            Some(list) => names(&list).collect(),
            None => of_file().map_err(PermissionsError::PolicyFile)?,
        };
        let confirm_token =
            settings.confirm_token(client_tokens.values().copied().chain(shared_token))?;
        let is_slim = settings
            .get("SLIM")
            .is_some_and(|value| matches!(value.to_lowercase().as_str(), "1" | "true" | "yes"));
        Ok(Self { allowed, client_tokens, shared_token, confirm_token, is_slim })
    }

    pub fn allows_anyone(&self) -> bool {
        !self.allowed.is_empty()
    }

    pub fn check(&self, reach: Reach, client: &str, token: Option<Token>) -> Result<(), Refusal> {
        if reach == Reach::Reads {
            return Ok(());
        }
        if !self.allowed.iter().any(|name| name == client) {
            return Err(denied(
                format!("the client '{client}' is not permitted to change the ledger"),
                "An operator can add that name to CONTINUUM_MCP_MUTATING_CLIENTS or .continuum/mcp-policy.json, and restart this server.",
            ));
        }
        let is_known = match (reach, self.client_tokens.is_empty()) {
            (Reach::Confirms, _) => return check_confirm(Self::PREFIX, self.confirm_token, token),
            (_, true) => self.shared_token.is_none() || is_given(self.shared_token, token),
            (_, false) => is_given(self.client_tokens.get(client).copied(), token),
        };
        is_known.then_some(()).ok_or_else(|| {
            denied(
                format!("the client '{client}' did not give its token"),
                "Send it as authToken in the _meta of `initialize`, or of the call.",
            )
        })
    }
}

pub struct SidecarClearance {
    tokens: Vec<Token>,
    confirm_token: Option<Token>,
}

impl SidecarClearance {
    pub const PREFIX: &str = "CONTINUUM_SERVE_";

    pub fn new(settings: &Settings<'_>) -> Result<Self, PermissionsError> {
        let mut tokens = Vec::from_iter(settings.single("TOKEN")?);
        let listed = settings.get("CLIENT_TOKENS").unwrap_or_default();
        for secret in listed.split(',').filter(|secret| !secret.trim().is_empty()) {
            tokens.push(settings.token("CLIENT_TOKENS", secret)?);
        }
        Ok(Self { confirm_token: settings.confirm_token(tokens.iter().copied())?, tokens })
    }

    pub fn is_open(&self) -> bool {
        self.tokens.is_empty()
    }

    pub fn check(&self, reach: Reach, token: Option<Token>) -> Result<(), Refusal> {
        if reach == Reach::Confirms {
            return check_confirm(Self::PREFIX, self.confirm_token, token);
        }
        let is_known =
            self.tokens.iter().fold(false, |found, it| is_given(Some(*it), token) | found);
        (self.is_open() || is_known).then_some(()).ok_or_else(|| {
            denied(
                "the sidecar needs its token",
                "Send it as auth_token, or as Authorization: Bearer TOKEN.",
            )
        })
    }
}
