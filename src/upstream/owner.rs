//! Keeps clients from sharing an upstream connection on which one of them has logged in.
//!
//! NTLM and Negotiate log in a connection, not a request: the server treats whatever comes later on
//! that connection as the same user's. So the pool lends a connection that has carried such a login
//! only to the client that logged in.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use http::{HeaderMap, header};

use crate::model::ids::AgentName;

/// The `Authorization` schemes that log in a whole connection.
const CONNECTION_SCHEMES: [&str; 4] = ["NTLM", "Negotiate", "Kerberos", "Nego2"];

/// Remembers whether one client's connection to the gateway has carried such a login.
#[derive(Default)]
pub struct LoginTracker {
    has_logged_in: AtomicBool,
}

/// The client that may use an upstream connection which has carried a login. A request carries its
/// owner as an extension.
#[derive(Clone)]
pub struct Owner {
    client: Weak<LoginTracker>,
    /// A proxy in front of the gateway may send several agents' requests on one connection.
    agent: Option<AgentName>,
}

impl LoginTracker {
    /// Returns `None` until a request on this connection logs in. Later requests have an owner
    /// too, since they rely on that login without repeating it.
    pub fn owner_of(
        self: &Arc<Self>,
        headers: &HeaderMap,
        agent: Option<&AgentName>,
    ) -> Option<Owner> {
        if logs_in(headers) {
            self.has_logged_in.store(true, Ordering::Relaxed);
        }
        let owner = || Owner { client: Arc::downgrade(self), agent: agent.cloned() };
        self.has_logged_in.load(Ordering::Relaxed).then(owner)
    }
}

fn logs_in(headers: &HeaderMap) -> bool {
    headers.get_all(header::AUTHORIZATION).iter().any(|value| {
        let value = value.as_bytes().trim_ascii();
        CONNECTION_SCHEMES.iter().any(|scheme| {
            value
                .get(..scheme.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
        })
    })
}

impl Owner {
    /// Whether the owner's connection to the gateway has closed.
    pub fn has_left(&self) -> bool {
        self.client.strong_count() == 0
    }
}

/// A `Weak` keeps its allocation, so no later client can have the same address.
impl PartialEq for Owner {
    fn eq(&self, other: &Self) -> bool {
        self.client.ptr_eq(&other.client) && self.agent == other.agent
    }
}

impl Eq for Owner {}

impl Hash for Owner {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.client.as_ptr().hash(state);
    }
}
