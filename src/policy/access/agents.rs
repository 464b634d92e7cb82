//! Authenticates the clients of the proxy: works out which agent a client is from its token and its
//! address.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use subtle::ConstantTimeEq;

use crate::model::digest::Digest;
use crate::model::ids::{AgentName, Tenant};
use crate::model::refusal::{Code, Refusal};
use crate::model::run::Caller;
use crate::policy::Policy;
use crate::policy::rules::secret::Secret;

/// Some clients send a user name only if it has a password. A password this short, such as `-`, is
/// a placeholder and counts as no token.
const MAX_PLACEHOLDER_BYTES: usize = 1;
/// A shorter token works, but causes a warning.
const MIN_STRONG_TOKEN_BYTES: usize = 16;

/// An `[agents.NAME]` table. If it has both a token and networks, a client must satisfy both.
#[derive(Debug)]
pub struct Agent {
    pub name: AgentName,
    pub token: Option<Secret>,
    pub networks: Vec<IpNet>,
    pub tenant: Option<Tenant>,
}

/// The only agent that a private gateway serves, such as the one that `continuum exec` starts.
#[derive(Clone, Debug)]
pub struct Guest {
    pub agent: AgentName,
    /// The token that clients must give, if any. It is separate from the agent's configured token,
    /// which they never see.
    pub token: Option<Token>,
}

/// A proxy password, kept only as its digest.
#[derive(Clone, Copy, Debug)]
pub struct Token(pub Digest);

/// What is wrong with the tokens in a config. The strings are names of agents or operators.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("the token of '{0}' is too short to be one")]
    TooShort(String),
    #[error("'{0}' and '{1}' have the same token; give each its own")]
    Shared(String, String),
}

impl Token {
    /// Makes a token from a password, or returns `None` if the password is only a placeholder.
    pub fn of(password: &[u8]) -> Option<Self> {
        (password.len() > MAX_PLACEHOLDER_BYTES).then(|| Self(Digest::of(password)))
    }

    /// Compares two tokens in constant time.
    pub fn matches(self, other: Self) -> bool {
        self.0.0.ct_eq(&other.0.0).into()
    }
}

impl Agent {
    /// Whether the agent has a tenant other than the one that the gateway is `bound` to.
    pub fn is_outside(&self, bound: Option<&Tenant>) -> bool {
        bound.zip(self.tenant.as_ref()).is_some_and(|(bound, own)| bound != own)
    }

    fn has_token(&self, token: Token) -> bool {
        self.token.as_ref().is_some_and(|own| own.has_digest(&token.0))
    }

    /// Returns the prefix length of the agent's narrowest network that contains `peer`, if any
    /// does.
    fn narrowest_prefix(&self, peer: Option<IpAddr>) -> Option<u8> {
        let peer = peer?.to_canonical();
        self.networks.iter().filter(|network| network.contains(&peer)).map(IpNet::prefix_len).max()
    }
}

impl Policy {
    /// Identifies a client by its token or, if it has none, by the narrowest network that it is in.
    /// Returns `Ok(None)` if the config names no agents.
    ///
    /// A client with a wrong token never falls back to an agent that needs no token. That agent may
    /// have another tenant, under which an effect could be performed a second time.
    pub fn authenticate(
        &self,
        token: Option<Token>,
        peer: Option<IpAddr>,
    ) -> Result<Option<Caller>, Refusal> {
        if self.agents.is_empty() && self.guest.is_none() {
            return Ok(None);
        }
        let agent = match (&self.guest, token) {
            (Some(guest), _) => self.guest_agent(guest, token),
            (None, Some(token)) => self.agent_by_token(token, peer),
            (None, None) => self.agent_by_network(peer),
        };
        if let Some(agent) = agent {
            return Ok(Some(self.caller(agent)));
        }
        let reason = match token {
            Some(_) => "the token is not that of an agent at this address",
            None => "the gateway needs an agent's token",
        };
        Err(Refusal::new(
            Code::AuthRequired,
            reason,
            "Give it as the proxy's password, as in http://AGENT:TOKEN@HOST:PORT.",
        ))
    }

    fn guest_agent(&self, guest: &Guest, token: Option<Token>) -> Option<&Agent> {
        let agent = self.agent(guest.agent.as_str())?;
        let is_admitted =
            guest.token.is_none_or(|expected| token.is_some_and(|given| given.matches(expected)));
        is_admitted.then_some(agent)
    }

    fn agent_by_token(&self, token: Token, peer: Option<IpAddr>) -> Option<&Agent> {
        // Every token is compared, so that the time taken does not reveal which one matched.
        let mut found = None;
        for agent in &self.agents {
            if agent.has_token(token) {
                found = Some(agent);
            }
        }
        found.filter(|agent| agent.networks.is_empty() || agent.narrowest_prefix(peer).is_some())
    }

    fn agent_by_network(&self, peer: Option<IpAddr>) -> Option<&Agent> {
        self.agents
            .iter()
            .filter(|agent| agent.token.is_none() && agent.narrowest_prefix(peer).is_some())
            .max_by_key(|agent| agent.narrowest_prefix(peer))
    }

    /// Makes this the policy of a private gateway that admits only `guest`. The agents' own tokens
    /// are dropped, so their secrets need not be available.
    pub fn reserve_for(&mut self, guest: Guest) {
        for agent in &mut self.agents {
            agent.token = None;
        }
        self.guest = Some(guest);
    }

    /// Returns an agent's identity. Its tenant is its own, or else the gateway's, or else the
    /// default.
    pub fn caller(&self, agent: &Agent) -> Caller {
        let tenant = agent.tenant.as_ref().or(self.bound_tenant.as_ref());
        Caller { agent: agent.name.clone(), tenant: tenant.cloned().unwrap_or_default() }
    }

    /// Returns the tenants that this gateway's clients can act for.
    pub fn tenants(&self) -> BTreeSet<Tenant> {
        match self.agents.as_slice() {
            [] => [self.bound_tenant.clone().unwrap_or_default()].into(),
            agents => agents.iter().map(|agent| self.caller(agent).tenant).collect(),
        }
    }

    /// Returns the agent, if it must [share](crate::model::share) the limits with another one.
    pub fn sharer<'a>(&self, agent: Option<&'a AgentName>) -> Option<&'a AgentName> {
        agent.filter(|_| self.agents.len() > 1)
    }

    pub fn agent(&self, name: &str) -> Option<&Agent> {
        self.agents.iter().find(|agent| agent.name.as_str() == name)
    }

    /// Checks that no agent's or operator's token is a placeholder or is shared. Call this after
    /// the secrets are filled. Returns the names of those whose tokens are short enough to guess.
    pub fn check_tokens(&self) -> Result<Vec<&str>, TokenError> {
        let agents =
            self.agents.iter().map(|agent| (agent.name.as_str(), agent.token.as_ref(), None));
        let operators = self
            .operators
            .iter()
            .map(|operator| (operator.name.as_str(), operator.secret.as_ref(), operator.token()));
        let mut seen: Vec<(&str, Token)> = Vec::new();
        let mut weak = Vec::new();
        for (name, secret, digest) in agents.chain(operators) {
            let value = secret.and_then(Secret::value);
            let token = match (value, digest) {
                (Some(value), _) => {
                    Token::of(value.as_bytes()).ok_or_else(|| TokenError::TooShort(name.into()))?
                }
                (None, Some(token)) => token,
                (None, None) => continue,
            };
            if let Some((earlier, _)) = seen.iter().find(|(_, other)| other.matches(token)) {
                return Err(TokenError::Shared((*earlier).into(), name.into()));
            }
            seen.push((name, token));
            if value.is_some_and(|value| value.len() < MIN_STRONG_TOKEN_BYTES) {
                weak.push(name);
            }
        }
        Ok(weak)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::samples::policy;

    #[test]
    fn a_token_or_the_narrowest_network_names_the_agent() {
        let policy = policy(
            "[agents]\nroaming = { token = 'roaming-token' }\n\
             fixed = { token = 'fixed-token', networks = '10.1.0.0/16' }\n\
             wide = { networks = '10.0.0.0/8' }\nnarrow = { networks = ['10.2.0.7', 'fd00::/8'] }",
        );
        for secret in policy.secrets() {
            secret.fill(|_| Err("unused")).unwrap();
        }
        for (password, peer, expected) in [
            ("roaming-token", "", Some("roaming")),
            ("roaming-token", "10.2.0.7", Some("roaming")),
            ("fixed-token", "10.1.0.1", Some("fixed")),
            ("fixed-token", "10.2.0.7", None),
            ("fixed-token", "", None),
            ("", "10.1.0.1", Some("wide")),
            ("-", "::ffff:10.2.0.7", Some("narrow")),
            ("", "fd00::1", Some("narrow")),
            ("stale-token", "10.2.0.7", None),
            ("", "127.0.0.1", None),
            ("", "", None),
        ] {
            let caller = policy.authenticate(Token::of(password.as_bytes()), peer.parse().ok());
            let name = caller.ok().map(|caller| caller.unwrap().agent.to_string());
            assert_eq!(name.as_deref(), expected, "{password} from {peer}");
        }
    }
}
