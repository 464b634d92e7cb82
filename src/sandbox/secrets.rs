//! Keeps the gateway's secrets out of the environment of an agent.
//!
//! A command inherits the environment of the gateway that starts it. That environment may hold
//! the config's secrets and the database's password, under their own names or as copies.

use std::ffi::{OsStr, OsString};
use std::process::Command;

use crate::policy::Policy;
use crate::store::Address;

/// A password no longer than this could be the value of an unrelated variable by chance.
const MAX_COINCIDENTAL_BYTES: usize = 8;

/// Removes the variables that the config's secrets and people's tokens are read from, and every
/// other variable that holds a copy of a secret. Only secrets that have been filled can be
/// recognised in a copy.
pub fn remove_config_secrets(command: &mut Command, policy: &Policy) {
    for (name, value) in std::env::vars_os() {
        if policy.secrets().any(|secret| secret.is_copied_in(value.as_encoded_bytes())) {
            command.env_remove(name);
        }
    }
    for name in policy.secret_variables() {
        command.env_remove(name);
    }
}

/// Removes every variable that holds the database's password, alone or in a URL.
pub fn remove_database_password(command: &mut Command, database: &Address) {
    for (name, value) in std::env::vars_os() {
        if variable_holds_password(&name, &value, database) {
            command.env_remove(name);
        }
    }
    // The command is still told which ledger this is. Otherwise a `continuum` that it runs would
    // create a new, empty one.
    command.env("CONTINUUM_DB", database.without_password());
}

/// Returns whether the database's password is among a process's `arguments`, where any user can
/// read it with `ps`.
pub fn arguments_hold_password(
    mut arguments: impl Iterator<Item = OsString>,
    database: &Address,
) -> bool {
    arguments.any(|argument| {
        let argument = argument.to_string_lossy();
        let value = argument.strip_prefix("--db=").unwrap_or(&argument);
        argument.contains("://") && holds_password(value.as_ref(), database)
    })
}

/// A short value counts only if the variable's name suggests a password, as `PGPASSWORD` does.
fn variable_holds_password(name: &OsStr, value: &OsStr, database: &Address) -> bool {
    let is_no_coincidence =
        value.len() > MAX_COINCIDENTAL_BYTES || name.to_string_lossy().contains("PASS");
    is_no_coincidence && holds_password(value, database)
}

/// Returns whether `value` is the database's password, or a PostgreSQL URL with that password.
fn holds_password(value: &OsStr, database: &Address) -> bool {
    let Some(password) = database.password() else { return false };
    match Address::parse(&value.to_string_lossy(), |_| None) {
        Ok(Some(url)) => url.password() == Some(password),
        Ok(None) | Err(_) => value.as_encoded_bytes() == password,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const URL: &str = "postgres://app:short@localhost/ledger";

    fn database() -> Address {
        Address::parse(URL, |_| None).unwrap().unwrap()
    }

    #[test]
    fn a_short_password_is_recognised_in_a_url_or_under_a_telling_name() {
        for (name, value, expected) in [
            ("PGPASSWORD", "short", true),
            ("DATABASE_URL", "postgres://other:short@localhost/other", true),
            ("DATABASE_URL", "postgres://app:another@localhost/ledger", false),
            ("FORMAT", "short", false),
        ] {
            let found = variable_holds_password(name.as_ref(), value.as_ref(), &database());
            assert_eq!(found, expected, "{name}={value}");
        }
    }

    #[test]
    fn only_a_url_counts_as_a_password_among_the_arguments() {
        let holds = |word: &str| arguments_hold_password([word.into()].into_iter(), &database());
        assert!(holds(URL));
        assert!(holds(&format!("--db={URL}")));
        assert!(!holds("short"));
    }
}
