//! Prepares the watcher's judge. It reads what agents and upstreams wrote, so it gets no secret of the
//! gateway's, and no place in the run that it judges.

use std::process::Command;
use std::sync::Arc;

use super::home::Home;
use super::variables::variable;
use crate::ops::shell::remove_own_proxy_variables;
use crate::ops::watch::judge::Judge;
use crate::policy::Policy;
use crate::policy::access::address::OwnPorts;
use crate::sandbox::environment::{JUDGE, PROXY_VARIABLES};
use crate::sandbox::secrets;
use crate::store::Location;

impl Home {
    /// Returns the config's judge, if it has one. `gateways` are this ledger's, on this machine.
    pub fn judge(&self, policy: &Arc<Policy>, gateways: OwnPorts) -> Option<Arc<Judge>> {
        let command = policy.watch_settings().judge.clone()?;
        let policy = policy.clone();
        let db = self.db.clone();
        let prepare = move |command: &mut Command| {
            secrets::remove_config_secrets(command, &policy);
            if let Location::Postgres(database) = &db {
                secrets::remove_database_password(command, database);
            }
            remove_own_proxy_variables(command, &gateways);
            // The private gateway of an `exec` above this process is known only by these variables.
            for name in PROXY_VARIABLES
                .into_iter()
                .filter(|name| variable(name) == variable("CONTINUUM_URL"))
            {
                command.env_remove(name);
            }
            command.env_remove("CONTINUUM_URL").env_remove("CONTINUUM_RUN").env(JUDGE, "1");
        };
        Some(Arc::new(Judge { command, project: self.project(), prepare: Box::new(prepare) }))
    }
}
