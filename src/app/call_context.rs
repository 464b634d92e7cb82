//! Connects the hooks, the MCP server, the sidecar and the dashboard to a ledger.
//!
//! A server outlives edits of the config, and may start before `continuum init` has run. So it is
//! not given a config and a store, but an [`ContextOpener`] that it calls for each request.

use std::sync::{Arc, Mutex, PoisonError};

use super::errors::{AppError, VariableError};
use super::home::Home;
use super::variables::{gateway_for_calls, run_or_inherited};
use crate::model::ids::RunId;
use crate::model::refusal::{Code, Refusal};
use crate::ops::agent::calls::{CallContext, CallerKind};
use crate::policy::Policy;
use crate::store::{Access, Store};
use crate::surfaces::api::call_target::{CallRoute, CallTarget, ContextOpener};

/// The kind of process that makes the calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProcessKind {
    /// A hook makes one call and exits.
    Hook,
    /// A server lives long, so it keeps checking the ledger for damage in the background.
    Server,
    /// The dashboard is a server that also needs the config's secrets, to log operators in.
    Dashboard,
}

/// Returns where calls go: to the gateway at `CONTINUUM_URL` if that is set, or else straight to
/// the ledger. Calls that name no run are put in `run`, or else in `CONTINUUM_RUN`.
pub fn call_target(
    home: &Home,
    run: Option<RunId>,
    kind: ProcessKind,
) -> Result<CallTarget, VariableError> {
    let way = match gateway_for_calls()? {
        Some(gateway) => CallRoute::Gateway(gateway),
        None => CallRoute::Ledger(opener(home, kind)),
    };
    Ok(CallTarget { route: way, run: run_or_inherited(run)? })
}

/// Returns a function that loads the config afresh each time, and opens the store the first time
/// that it can.
pub fn opener(home: &Home, kind: ProcessKind) -> ContextOpener {
    let source = ContextSource { home: home.clone(), kind, store: Mutex::new(None) };
    Arc::new(move || {
        source.open().map_err(|error| Refusal::new(Code::StoreUnavailable, error.to_string(), ""))
    })
}

struct ContextSource {
    home: Home,
    kind: ProcessKind,
    /// `None` until the store has been opened.
    store: Mutex<Option<Arc<Store>>>,
}

impl ContextSource {
    fn open(&self) -> Result<CallContext, AppError> {
        let config = self.home.config()?;
        if self.kind == ProcessKind::Dashboard {
            config.fill_readable_secrets();
        }
        Ok(CallContext {
            store: self.store(&config.policy)?,
            policy: Arc::new(config.policy),
            workspace: self.home.workspace()?,
            program: self.home.program.clone(),
            caller_kind: CallerKind::Local,
        })
    }

    fn store(&self, policy: &Policy) -> Result<Arc<Store>, AppError> {
        let mut opened = self.store.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(store) = &*opened {
            return Ok(store.clone());
        }
        let store = self.home.store_for(Access::Write, policy)?;
        if self.kind != ProcessKind::Hook {
            // The check runs on its own. A call does not wait for its first round.
            drop(store.keep_checking()?);
        }
        Ok(opened.insert(Arc::new(store)).clone())
    }
}
