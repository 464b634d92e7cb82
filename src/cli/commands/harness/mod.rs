//! The commands that an agent's harness runs.

mod hooks;
mod install;
mod servers;

use std::sync::{Arc, Mutex, PoisonError};

use crate::app::home::{Home, named_gateway, run_or_inherited};
use crate::cli::args::harness::{Command, Hooks};
use crate::cli::exit::{Failure, Outcome};
use crate::cli::output::Out;
use crate::model::ids::RunId;
use crate::model::refusal::{Code, Refusal};
use crate::ops::agent::calls::{CallerKind, Context};
use crate::store::{Access, Store};
use crate::surfaces::api::call_target::{CallTarget, Opener, Way};

pub async fn run(home: Result<Home, Failure>, command: Command, out: &mut Out) -> Outcome {
    match command {
        Command::Gate(args) => hooks::gate(home, args, out).await,
        Command::Observe(args) => hooks::observe(home, args, out).await.map_err(hooks::unblocking),
        Command::Briefing(args) => {
            hooks::briefing(home, args, out).await.map_err(hooks::unblocking)
        }
        Command::Precompact(args) => {
            hooks::precompact(home, args, out).await.map_err(hooks::unblocking)
        }
        Command::Mcp { .. } => servers::mcp(&home?).await,
        Command::Serve(args) => servers::serve(&home?, &args).await,
        Command::Hooks(Hooks::Install(args)) => install::install(&home?, &args, out),
        Command::Hooks(Hooks::Remove(target)) => install::remove(&home?, &target, out),
    }
}

/// How long the process lives. A server keeps checking the ledger in the background.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    OneCall,
    Server,
}

/// A server outlives edits of the config, and may start before `continuum init`.
pub fn opener(home: &Home, needs_secrets: bool, lifetime: Lifetime) -> Opener {
    let (home, opened) = (home.clone(), Mutex::new(None::<Arc<Store>>));
    let open = move || {
        let config = home.config(false)?;
        if needs_secrets {
            config.fill_what_can_be_read();
        }
        let policy = Arc::new(config.policy);
        let mut opened = opened.lock().unwrap_or_else(PoisonError::into_inner);
        let store = match &*opened {
            Some(store) => store.clone(),
            None => {
                let store = home.store(Access::Write, &policy.limits)?;
                if lifetime == Lifetime::Server {
                    drop(store.keep_checking()?);
                }
                opened.insert(Arc::new(store)).clone()
            }
        };
        Ok(Context {
            store,
            policy,
            workspace: home.workspace()?,
            program: home.program.clone(),
            seat: CallerKind::Local,
        })
    };
    Arc::new(move || {
        open().map_err(|it: Failure| Refusal::new(Code::StoreUnavailable, it.message, ""))
    })
}

fn desk(home: &Home, run: Option<RunId>, lifetime: Lifetime) -> Result<CallTarget, Failure> {
    let way =
        named_gateway()?.map_or_else(|| Way::Ledger(opener(home, false, lifetime)), Way::Gateway);
    Ok(CallTarget { way, run: run_or_inherited(run)? })
}
