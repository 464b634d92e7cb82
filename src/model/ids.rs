//! Names and ids. Each is checked once, where it enters.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::digest::{Digest, Parts, hex_in};
use super::text::normalise;

const MAX_NAME_BYTES: usize = 128;
const MAX_KEY_BYTES: usize = 1024;
const SYSTEM: &str = "_system";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadId(String);

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident, $what:literal, $max:expr, $banned:expr) => {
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
                checked(text, $what, $max, $banned).map(Self)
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

fn checked(text: &str, what: &str, max: usize, banned: fn(char) -> bool) -> Result<String, BadId> {
    let text = normalise(text);
    if text.is_empty() {
        Err(BadId(format!("{what} cannot be empty")))
    } else if text.len() > max {
        Err(BadId(format!("{what} cannot be longer than {max} bytes")))
    } else if let Some(c) = text.chars().find(|c| banned(*c)) {
        Err(BadId(format!("{what} cannot contain {c:?}")))
    } else {
        Ok(text)
    }
}

text_id!(
    /// Names a run and its chain. It travels as a proxy user name, which ends at a colon.
    RunId, "a run id", MAX_NAME_BYTES, |c| c.is_control() || c == ':'
);
text_id!(
    /// Names an agent, and the run that it has unless it names another.
    AgentName, "an agent's name", MAX_NAME_BYTES, |c| c.is_control() || c == ':' || c == ','
);
text_id!(ActionType, "an action type", MAX_NAME_BYTES, char::is_control);
text_id!(Tenant, "a tenant", MAX_NAME_BYTES, char::is_control);
text_id!(
    /// What makes two requests the same effect. A NUL could not be passed to `continuum claim`.
    Key, "a key", MAX_KEY_BYTES, |c| c == '\0'
);

text_id!(
    /// Something that may be used once, such as an approval's token.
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

text_id!(OperatorName, "an operator's name", MAX_NAME_BYTES, |c| c.is_control() || c == ',');
text_id!(Role, "a role", MAX_NAME_BYTES, |c| c.is_control() || c == ',');
text_id!(
    /// Something that a run may do, which a rule can ask for.
    Capability, "a capability", MAX_NAME_BYTES,
    |c| !(c.is_lowercase() || c.is_ascii_digit() || "_.:".contains(c))
);

impl Capability {
    /// Letter case does not count, nor a dash for an underscore.
    pub fn read(text: &str) -> Result<Self, BadId> {
        text.to_lowercase().replace('-', "_").parse()
    }
}

/// A memory key names a record in a store that tenants share.
pub fn is_memory_key(text: &str) -> bool {
    text.starts_with("mem:") || text.starts_with("memory:")
}

impl Key {
    /// Whose record a memory key is: its third segment, as in `mem:STORE:TENANT:RECORD`.
    pub fn memory_tenant(&self) -> Option<Tenant> {
        let mut segments = self.0.split(':').skip(2);
        segments
            .next()
            .filter(|_| is_memory_key(&self.0) && segments.next().is_some())?
            .parse()
            .ok()
    }
}

impl RunId {
    /// The chain for events that belong to no run.
    pub fn system() -> Self {
        Self(SYSTEM.into())
    }

    pub fn is_system(&self) -> bool {
        self.0 == SYSTEM
    }

    /// The run that is made when one is needed and none is open.
    pub fn fallback() -> Self {
        Self("default".into())
    }
}

impl AgentName {
    pub fn own_run(&self) -> RunId {
        RunId(self.0.clone())
    }
}

impl Default for Tenant {
    fn default() -> Self {
        Self("default".into())
    }
}

/// What an action is. `run` is set only when its type's scope is `run`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub tenant: Tenant,
    pub action_type: ActionType,
    pub key: Key,
    #[serde(rename = "scope_run", default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
}

impl Identity {
    /// An action of the Python CONTINUUM, which kept only a `hash` of its key and scope. No claim
    /// can have this identity, since nothing is claimed in `_system`.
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

    /// The id that this key has whatever the run.
    pub fn global_id(&self) -> ActionId {
        self.id_in(&self.tenant, None)
    }

    /// The id that this key has with no tenant and no run.
    pub fn bare_id(&self) -> ActionId {
        self.id_in(&Tenant::default(), None)
    }

    fn id_in(&self, tenant: &Tenant, run: Option<&RunId>) -> ActionId {
        let digest = Parts::new("action")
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

/// Derived from the [`Identity`], so every process names an action alike without asking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(description = "")]
pub struct ActionId(pub [u8; 16]);

impl fmt::Display for ActionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("action_")?;
        f.write_str(hex_in(&self.0, &mut [0; 32]))
    }
}

impl FromStr for ActionId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let digits = text.trim().strip_prefix("action_");
        digits.and_then(|digits| hex::FromHex::from_hex(digits).ok()).map(Self).ok_or_else(|| {
            BadId(
                "an action id is action_ and 32 hex digits; `continuum actions` lists them".into(),
            )
        })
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
        ["action_", hex_in(&id.0, &mut [0; 32])].concat()
    }
}

/// Its first twelve bytes come of the request, and name its row. The rest are random, so that a
/// decision on an approval that is gone cannot count for the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ApprovalId(pub [u8; 16]);

impl ApprovalId {
    pub fn new(request: Digest, nonce: Nonce) -> Self {
        Self(std::array::from_fn(|at| if at < 12 { request.0[at] } else { nonce.0.as_bytes()[at] }))
    }

    pub fn slot(&self) -> String {
        hex::encode(&self.0[..12])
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
        let digits = text.trim().strip_prefix("approval_");
        digits.and_then(|digits| hex::FromHex::from_hex(digits).ok()).map(Self).ok_or_else(|| {
            BadId(
                "an approval's id is approval_ and 32 hex digits; `continuum approvals` lists them"
                    .into(),
            )
        })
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

/// One life of one gateway process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatewayId(#[serde(with = "hex")] pub [u8; 8]);

impl fmt::Display for GatewayId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// Sixteen random bytes, written as a version 4 UUID, which is what some APIs insist on for a key.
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
