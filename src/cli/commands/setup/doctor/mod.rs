//! `continuum doctor`: checks everything that a set-up can get wrong, and says how to fix it. It
//! changes nothing.

mod clients;
mod files;
mod traffic;

use std::io;
use std::path::Path;

use serde::Serialize;
use serde_json::json;

use crate::app::home::Home;
use crate::app::variables::variable;
use crate::cli::exit::{CliResult, Exit};
use crate::cli::output::Output;
use crate::model::text::counted;
use crate::sandbox::environment::ISOLATED;
use crate::sandbox::runtimes;
use crate::store::blocking;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum CheckStatus {
    Ok,
    Warning,
    Failure,
}

/// One line of the report.
#[derive(Serialize)]
struct CheckResult {
    /// What was checked, such as `config` or `store`. Several results may share a name.
    name: &'static str,
    status: CheckStatus,
    detail: String,
    fix: Option<String>,
}

/// The results so far, in the order in which the checks ran.
#[derive(Default)]
struct DoctorReport {
    checks: Vec<CheckResult>,
}

impl DoctorReport {
    fn ok(&mut self, name: &'static str, detail: impl ToString) {
        self.add(name, CheckStatus::Ok, detail.to_string(), None);
    }

    fn warn(&mut self, name: &'static str, detail: impl ToString, fix: impl Into<String>) {
        self.add(name, CheckStatus::Warning, detail.to_string(), Some(fix.into()));
    }

    fn fail(&mut self, name: &'static str, detail: impl ToString, fix: impl Into<String>) {
        self.add(name, CheckStatus::Failure, detail.to_string(), Some(fix.into()));
    }

    fn add(
        &mut self,
        name: &'static str,
        status: CheckStatus,
        detail: String,
        fix: Option<String>,
    ) {
        self.checks.push(CheckResult { name, status, detail, fix });
    }

    fn count(&self, status: CheckStatus) -> u64 {
        self.checks.iter().filter(|check| check.status == status).count() as u64
    }

    fn print(&self, out: &mut Output) -> io::Result<()> {
        for CheckResult { name, status, detail, fix } in &self.checks {
            // Only the first line of a result has the label.
            let mut label = format!("{status:9}{name}");
            let fix = fix.as_ref().map(|fix| format!("fix: {fix}"));
            for line in detail.lines().chain(fix.as_deref()) {
                out.line(format!("{:20}{line}", std::mem::take(&mut label)))?;
            }
        }
        let failures = counted(self.count(CheckStatus::Failure), "failure");
        let warnings = counted(self.count(CheckStatus::Warning), "warning");
        out.line(format!("{failures}, {warnings}"))
    }
}

pub fn run(home: &Home, out: &mut Output) -> CliResult {
    let mut report = DoctorReport::default();
    // In an agent's container, or under isolation, there is a gateway but none of its files.
    let has_files = home.db.file().map_or(home.directory.exists(), Path::exists);
    let is_gateway_elsewhere = variable("CONTINUUM_URL").is_some() && !has_files;
    let authority = if is_gateway_elsewhere {
        report.ok("home", "the gateway's files are not here, so they are not checked");
        None
    } else {
        files::check(home, &mut report)
    };
    let gateways = traffic::check_gateways(home, authority.as_ref(), &mut report);
    traffic::check_variables(&gateways, &mut report);
    if !is_gateway_elsewhere {
        traffic::check_isolation(&mut report);
    }
    // These checks look for ways around the gateway, and an isolated command has none.
    if variable(ISOLATED).is_none() {
        clients::check(home, &mut report);
        for runtime in blocking::wait(runtimes::check_installed()) {
            match runtime.finding {
                Ok(detail) => report.ok(runtime.name, detail),
                Err(problem) => report.warn(runtime.name, problem.cause, problem.fix),
            }
        }
    }

    let is_ok = report.count(CheckStatus::Failure) == 0;
    if out.is_json {
        out.json(&json!({"ok": is_ok, "checks": report.checks}))?;
    } else {
        report.print(out)?;
    }
    Ok(if is_ok { Exit::Success } else { Exit::Error })
}
