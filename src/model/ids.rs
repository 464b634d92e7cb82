//! Names and ids. Each is validated once, when it is parsed, so code that holds one need not check
//! it.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::digest::{Digest, PartsHasher, Salt, encode_hex};
use super::text::normalise;

const MAX_NAME_BYTES: usize = 128;
const MAX_KEY_BYTES: usize = 1024;
const SYSTEM: &str = "_system";

/// Why a text is not a valid name or id. `noun` is what was being read, such as "a run id".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadId {
    #[error("{noun} cannot be empty")]
    Empty { noun: &'static str },
    #[error("{noun} cannot be longer than {max_bytes} bytes")]
    TooLong { noun: &'static str, max_bytes: usize },
    #[error("{noun} cannot contain {character:?}")]
    BannedCharacter { noun: &'static str, character: char },
    #[error("an action id is action_ and 32 hex digits; `continuum actions` lists them")]
    NotActionId,
    #[error("an approval's id is approval_ and 32 hex digits; `continuum approvals` lists them")]
    NotApprovalId,
}

/// Declares a string type that can only hold a valid value. The arguments are the type's name, what
/// errors call it, its greatest length in bytes, and a test for the characters that it may not have.
macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident, $noun:literal, $max:expr, $banned:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        #[schemars(description = "")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = BadId;

            fn from_str(text: &str) -> Result<Self, BadId> {
                checked(text, $noun, $max, $banned).map(Self)
            }
        }

        impl TryFrom<String> for $name {
            type Error = BadId;

            fn try_from(text: String) -> Result<Self, BadId> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

/// Normalises `text`, and then checks its length and its characters.
fn checked(
    text: &str,
    noun: &'static str,
    max_bytes: usize,
    is_banned: fn(char) -> bool,
) -> Result<String, BadId> {
    let text = normalise(text);
    if text.is_empty() {
        return Err(BadId::Empty { noun });
    }
    if text.len() > max_bytes {
        return Err(BadId::TooLong { noun, max_bytes });
    }
    if let Some(character) = text.chars().find(|c| is_banned(*c)) {
        return Err(BadId::BannedCharacter { noun, character });
    }
    Ok(text)
}

text_id!(
    /// Names a run and its chain. A run id may be sent as a proxy user name, so it cannot have a colon.
    RunId, "a run id", MAX_NAME_BYTES, |c| c.is_control() || c == ':'
);
text_id!(
    /// Names an agent. The agent's requests go to the run of the same name, unless they name another.
    AgentName, "an agent's name", MAX_NAME_BYTES, |c| c.is_control() || c == ':' || c == ','
);
text_id!(
    /// A kind of side effect, such as `stripe.charge`. Each type has its own set of keys.
    ActionType, "an action type", MAX_NAME_BYTES, char::is_control
);
text_id!(
    /// A customer or team whose actions are kept apart. Two tenants can each perform the same key.
    Tenant, "a tenant", MAX_NAME_BYTES, char::is_control
);
text_id!(
    /// The text that makes two requests the same effect, such as `charge:42`. A key cannot have a NUL,
    /// which could not be passed to `continuum claim` as an argument.
    Key, "a key", MAX_KEY_BYTES, |c| c == '\0'
);

text_id!(
    /// The id of an authority: a credential that may be used only once, such as a payment token.
    AuthorityId, "an authority id", MAX_NAME_BYTES, char::is_control
);
text_id!(
    /// A grant's id or scope, or a pinned version.
    Label, "a grant or a pin", 256, char::is_control
);
text_id!(
    /// Names a part of a run's state, or a file.
    Name, "a name", MAX_KEY_BYTES, char::is_control
);

text_id!(
    /// Names a cap, and so its totals.
    CapName, "a cap's name", MAX_NAME_BYTES, char::is_control
);
text_id!(
    /// Names a step of a plan. The id is plain enough to stand in a command or a diagram as it is.
    StepId, "a step's id", 64, |c| !(c.is_alphanumeric() || "_-.".contains(c))
);
text_id!(
    /// A name that advice may quote to an agent. It has no spaces or quotes, so it cannot pass for
    /// a sentence of the advice.
    PlainName, "a plain name", 160, |c| !(c.is_ascii_alphanumeric() || "_.:/-".contains(c))
);
text_id!(
    /// Names an operator: a person who approves requests and logs in to the dashboard.
    OperatorName, "an operator's name", MAX_NAME_BYTES, |c| c.is_control() || c == ','
);
text_id!(
    /// A role in which an operator can approve, such as `project_lead`.
    Role, "a role", MAX_NAME_BYTES, |c| c.is_control() || c == ','
);
text_id!(
    /// A permission that is granted to a run and that a rule can require, such as `network_access`.
    Capability, "a capability", MAX_NAME_BYTES,
    |c| !(c.is_lowercase() || c.is_ascii_digit() || "_.:".contains(c))
);

impl StepId {
    /// Parses an id as a person or a model may write it, so that `Pay` and `pay` are one step.
    pub fn read(text: &str) -> Result<Self, BadId> {
        text.to_lowercase().parse()
    }
}

impl Capability {
    /// Parses a capability as a person may write it: `Network-Access` becomes `network_access`.
    pub fn read(text: &str) -> Result<Self, BadId> {
        text.to_lowercase().replace('-', "_").parse()
    }
}

/// Whether a key starts with `mem:` or `memory:`. Such a key names a record in an agent's memory
/// store, which tenants share, and so it includes its tenant.
pub fn is_memory_key(text: &str) -> bool {
    text.starts_with("mem:") || text.starts_with("memory:")
}

/// What a concealed key begins with. The rest is a digest.
const CONCEALED_PREFIX: &str = "concealed:";

impl Key {
    /// Returns the form in which the key of a route with `conceal_key` is logged. A key that is in
    /// that form already stays as it is, so that people can name an action as listings show it.
    pub fn concealed(&self, salt: &Salt) -> Self {
        if self.is_concealed() {
            return self.clone();
        }
        let digest = PartsHasher::new("key").add(self.as_str()).finish();
        Self(format!("{CONCEALED_PREFIX}{}", salt.conceal(digest)))
    }

    pub fn is_concealed(&self) -> bool {
        self.as_str().strip_prefix(CONCEALED_PREFIX).and_then(Digest::from_hex).is_some()
    }

    /// Returns the tenant that a memory key names in its third segment, as in
    /// `mem:STORE:TENANT:RECORD`. Returns `None` for any other key.
    pub fn memory_tenant(&self) -> Option<Tenant> {
        if !is_memory_key(&self.0) {
            return None;
        }
        let mut segments = self.0.split(':').skip(2);
        let tenant = segments.next()?;
        let _record = segments.next()?;
        tenant.parse().ok()
    }
}

impl RunId {
    /// Returns the id of the chain that holds events which belong to no run.
    pub fn system() -> Self {
        Self(SYSTEM.into())
    }

    pub fn is_system(&self) -> bool {
        self.0 == SYSTEM
    }

    /// Returns the id of the run that is started when a run is needed and none is open.
    pub fn fallback() -> Self {
        Self("default".into())
    }
}

impl AgentName {
    /// Returns the run that the agent's requests go to unless they name another.
    pub fn own_run(&self) -> RunId {
        RunId(self.0.clone())
    }
}

impl Default for Tenant {
    fn default() -> Self {
        Self("default".into())
    }
}

/// What makes an action unique. Two requests with the same identity are the same side effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub tenant: Tenant,
    pub action_type: ActionType,
    pub key: Key,
    /// The run that the key is scoped to. This is set only if the type has `scope = "run"`.
    #[serde(rename = "scope_run", default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
}

impl Identity {
    /// Returns the identity of an action imported from the Python CONTINUUM, which kept only a
    /// `hash` of its key and scope. No claim can have this identity, since nothing is claimed in
    /// `_system`.
    pub fn imported(action_type: &ActionType, hash: Digest) -> Self {
        Self {
            tenant: Tenant::default(),
            action_type: action_type.clone(),
            key: Key(format!("sha256:{hash}")),
            run: Some(RunId::system()),
        }
    }

    pub fn is_imported(&self) -> bool {
        self.run.as_ref().is_some_and(RunId::is_system)
    }

    pub fn id(&self) -> ActionId {
        self.id_in(&self.tenant, self.run.as_ref())
    }

    /// Returns the id that the action would have if its key were not scoped to a run. This links
    /// the actions that different runs have for one key.
    pub fn global_id(&self) -> ActionId {
        self.id_in(&self.tenant, None)
    }

    /// Returns the id that the action would have under the default tenant, with no run.
    pub fn bare_id(&self) -> ActionId {
        self.id_in(&Tenant::default(), None)
    }

    fn id_in(&self, tenant: &Tenant, run: Option<&RunId>) -> ActionId {
        let digest = PartsHasher::new("action")
            .add(tenant.as_str())
            .add(self.action_type.as_str())
            .add(self.key.as_str())
            .add(run.map_or("", RunId::as_str))
            .finish();
        ActionId(std::array::from_fn(|i| digest.0[i]))
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}'", self.action_type, self.key)
    }
}

/// Names an action. The id is a hash of the action's [`Identity`], so every process computes the
/// same id without asking the store.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
#[schemars(description = "")]
pub struct ActionId(pub [u8; 16]);

impl fmt::Display for ActionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("action_")?;
        f.write_str(encode_hex(&self.0, &mut [0; 32]))
    }
}

impl FromStr for ActionId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let digits = text.trim().strip_prefix("action_").ok_or(BadId::NotActionId)?;
        hex::FromHex::from_hex(digits).map(Self).map_err(|_| BadId::NotActionId)
    }
}

impl TryFrom<String> for ActionId {
    type Error = BadId;

    fn try_from(text: String) -> Result<Self, BadId> {
        text.parse()
    }
}

impl From<ActionId> for String {
    fn from(id: ActionId) -> Self {
        ["action_", encode_hex(&id.0, &mut [0; 32])].concat()
    }
}

/// Names one approval of one request.
///
/// The first twelve bytes come from the request's digest, so a retry of the request finds its
/// approval. The rest are random, so that a decision on an expired approval cannot count for the
/// next approval of the same request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ApprovalId(pub [u8; 16]);

impl ApprovalId {
    /// How many of the id's bytes come from the request.
    const REQUEST_BYTES: usize = 12;

    pub fn new(request: Digest, nonce: Nonce) -> Self {
        let mut bytes = *nonce.0.as_bytes();
        bytes[..Self::REQUEST_BYTES].copy_from_slice(&request.0[..Self::REQUEST_BYTES]);
        Self(bytes)
    }

    /// Returns the part of the id that comes from the request, in hex. The approval's row is stored
    /// under this.
    pub fn request_prefix(&self) -> String {
        hex::encode(&self.0[..Self::REQUEST_BYTES])
    }
}

impl fmt::Display for ApprovalId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "approval_{}", hex::encode(self.0))
    }
}

impl FromStr for ApprovalId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let digits = text.trim().strip_prefix("approval_").ok_or(BadId::NotApprovalId)?;
        hex::FromHex::from_hex(digits).map(Self).map_err(|_| BadId::NotApprovalId)
    }
}

impl TryFrom<String> for ApprovalId {
    type Error = BadId;

    fn try_from(text: String) -> Result<Self, BadId> {
        text.parse()
    }
}

impl From<ApprovalId> for String {
    fn from(id: ApprovalId) -> Self {
        id.to_string()
    }
}

/// Names one gateway process. A gateway that restarts gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatewayId(#[serde(with = "hex")] pub [u8; 8]);

impl fmt::Display for GatewayId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// A random id. It is written as a version 4 UUID, which some APIs require of an idempotency key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Nonce(uuid::Uuid);

impl Nonce {
    pub fn from_random(bytes: [u8; 16]) -> Self {
        Self(uuid::Builder::from_random_bytes(bytes).into_uuid())
    }
}

impl fmt::Display for Nonce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
