//! `continuum doctor`: looks at everything that a set-up can get wrong, and changes nothing.

mod clients;
mod files;
mod reach;

use serde::{Deserialize, Serialize};
use std::path::Path;
use strum::{Display, IntoStaticStr, VariantArray};

use serde_json::json;

use crate::app::home::{Home, variable};
use crate::cli::exit::{Exit, Outcome};
use crate::cli::output::Out;
use crate::model::text::counted;
use crate::sandbox::environment::ISOLATED;
use crate::sandbox::runtimes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    Ok,
    Warning,
    Failure,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Standing,
    detail: String,
    fix: Option<String>,
}

#[derive(Default)]
struct Report(Vec<Check>);

impl Report {
    fn ok(&mut self, name: &'static str, detail: impl ToString) {
        self.0.push(Check { name, status: Standing::Ok, detail: detail.to_string(), fix: None });
    }

    fn warn(&mut self, name: &'static str, detail: impl ToString, fix: impl Into<String>) {
        let (detail, fix) = (detail.to_string(), Some(fix.into()));
        self.0.push(Check { name, status: Standing::Warning, detail, fix });
    }

    fn fail(&mut self, name: &'static str, detail: impl ToString, fix: impl Into<String>) {
        let (detail, fix) = (detail.to_string(), Some(fix.into()));
        self.0.push(Check { name, status: Standing::Failure, detail, fix });
    }

    fn count(&self, status: Standing) -> u64 {
        self.0.iter().filter(|check| check.status == status).count() as u64
    }
}

pub async fn run(home: &Home, out: &mut Out) -> Outcome {
    let mut report = Report::default();
    // As in an agent's container, or under isolation.
    let is_elsewhere = variable("CONTINUUM_URL").is_some()
        && !home.db.file().map_or(home.directory.exists(), Path::exists);
    let authority = if is_elsewhere {
        report.ok("home", "the gateway's files are not here, so they are not checked");
        None
    } else {
        files::check(home, &mut report).await
    };
    let gateways = reach::gateways(home, authority.as_ref(), &mut report).await;
    reach::variables(&gateways, &mut report);
    if !is_elsewhere {
        reach::isolation(&mut report).await;
    }
    // An isolated command has no way around.
    if variable(ISOLATED).is_none() {
        clients::check(home, &mut report);
    }
    let runtimes =
        if variable(ISOLATED).is_some() { Vec::new() } else { runtimes::installed().await };
    for runtime in runtimes {
        match runtime.finding {
            Ok(detail) => report.ok(runtime.name, detail),
            Err(flaw) => report.warn(runtime.name, flaw.cause, flaw.fix),
        }
    }

    let (failures, warnings) = (report.count(Standing::Failure), report.count(Standing::Warning));
    if out.is_json {
        out.json(&json!({"ok": failures == 0, "checks": report.0}))?;
    } else {
        for Check { name, status, detail, fix } in &report.0 {
            let mut label = format!("{status:9}{name}");
            for line in
                detail.lines().map(String::from).chain(fix.iter().map(|it| format!("fix: {it}")))
            {
                out.line(format!("{:20}{line}", std::mem::take(&mut label)))?;
            }
        }
        out.line(format!("{}, {}", counted(failures, "failure"), counted(warnings, "warning")))?;
    }
    Ok(if failures == 0 { Exit::Fine } else { Exit::Error })
}
