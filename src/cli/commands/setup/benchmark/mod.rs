//! `continuum benchmark`: kills an agent in several ways, and compares a plain restart with a durable one.

pub mod agent;
mod services;

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde::Serialize;
use strum::Display;
use tokio::process::Child;

use self::services::{InvoiceCounts, Service, Services};
use super::demo::scratch_home::{ScratchHome, step_failed};
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{ListPrinter, Output, say};
use crate::store::blocking;

const INVOICES: &str = "invoices.txt";
/// A trial may take this long, and a second more for each invoice.
const MAX_SETUP_TIME: Duration = Duration::from_secs(60);

struct Scenario {
    name: &'static str,
    /// The agent is killed while this service has its request, after this share of the invoices.
    killed_at: (Service, usize),
    meanwhile: Change,
}

/// What is different when the agent starts again.
#[derive(PartialEq, Eq)]
enum Change {
    Nothing,
    /// The unpaid invoices have other amounts.
    Amounts,
    /// The agent is given the same file under another spelling, which is in its prompts and its payments.
    Path,
}

/// The scenarios of the Python CONTINUUM's benchmark, with its names and its percentages.
const SCENARIOS: [Scenario; 6] = [
    Scenario { name: "process_crash", killed_at: (Service::Model, 50), meanwhile: Change::Nothing },
    Scenario { name: "early_crash", killed_at: (Service::Model, 20), meanwhile: Change::Nothing },
    Scenario {
        name: "partial_completion",
        killed_at: (Service::Model, 80),
        meanwhile: Change::Nothing,
    },
    Scenario {
        name: "unknown_side_effect",
        killed_at: (Service::Payments, 25),
        meanwhile: Change::Nothing,
    },
    Scenario {
        name: "dataset_change",
        killed_at: (Service::Model, 50),
        meanwhile: Change::Amounts,
    },
    Scenario { name: "argument_drift", killed_at: (Service::Model, 50), meanwhile: Change::Path },
];

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum Method {
    /// The agent is started again, with no gateway.
    Restart,
    /// Both launches are under `exec --durable`, and the kill takes the gateway too.
    Continuum,
}

#[derive(Serialize)]
struct Measurement {
    scenario: &'static str,
    method: Method,
    documents_total: usize,
    documents_processed_unique: usize,
    duplicate_work_ratio: f64,
    duplicate_side_effects: usize,
    model_calls_repeated: usize,
    detected_stale: bool,
    elapsed_seconds: f64,
}

pub fn run(total: u16, out: &mut Output) -> CliResult {
    say(format!(
        "An agent pays {total} invoices, each with a memo from a model that rewords. It is killed, and started again."
    ));
    let headings = [
        "SCENARIO",
        "METHOD",
        "PAID",
        "DUPLICATE WORK",
        "DUPLICATE EFFECTS",
        "MODEL CALLS REPEATED",
        "NOTE",
    ];
    let mut list = ListPrinter::new("results", headings);
    let mut has_duplicates = false;
    for scenario in &SCENARIOS {
        for method in [Method::Restart, Method::Continuum] {
            let time_limit = MAX_SETUP_TIME + Duration::from_secs(total.into());
            let found = blocking::wait(async {
                tokio::time::timeout(time_limit, scenario.measure(method, total.into())).await
            })
            .map_err(|_| CliError::error(format!("{} did not finish in time", scenario.name)))??;
            has_duplicates |= method == Method::Continuum && found.duplicate_side_effects > 0;
            list.push(out, &found, || cells(&found))?;
        }
    }
    list.finish(out)?;
    if has_duplicates {
        Err(CliError::error("the gateway let an effect be repeated"))
    } else {
        Ok(Exit::Success)
    }
}

impl Scenario {
    async fn measure(&self, method: Method, total: usize) -> Result<Measurement, CliError> {
        let began = Instant::now();
        let (service, percent) = self.killed_at;
        let killed_at = total * percent / 100;
        let services = Services::start(total, (service, killed_at)).await?;
        let home = ScratchHome::new(&services.config())?;
        let amounts = |unpaid: &str| "10\n".repeat(killed_at) + &unpaid.repeat(total - killed_at);
        home.write(INVOICES, &amounts("10\n"))?;
        if method == Method::Continuum {
            home.run(&["start", "invoices", "--goal", "Pay the invoices"]).await?;
            home.run(&["record", "invoices", "dependency", "input", &format!("path={INVOICES}")])
                .await?;
        }

        let mut first = launch(&home, method, &services, INVOICES)?;
        tokio::select! {
            () = services.until_stalled() => first.kill().await?,
            _ = first.wait() => return Err(step_failed(&stderr_of(first).await?)),
        }
        if self.meanwhile == Change::Amounts {
            home.write(INVOICES, &amounts("99\n"))?;
        }
        let path =
            if self.meanwhile == Change::Path { format!("./{INVOICES}") } else { INVOICES.into() };
        let said = stderr_of(launch(&home, method, &services, &path)?).await?;

        let counts = services.counts();
        let sum = |of: fn(&InvoiceCounts) -> usize| counts.iter().map(of).sum::<usize>();
        let paid = sum(|invoice| invoice.payments.min(1));
        let detected_stale = said.contains("run_unsafe");
        if paid < total && !detected_stale {
            return Err(step_failed(&said));
        }
        Ok(Measurement {
            scenario: self.name,
            method,
            documents_total: total,
            documents_processed_unique: paid,
            duplicate_work_ratio: sum(|invoice| invoice.is_redone.into()) as f64 / total as f64,
            duplicate_side_effects: sum(|invoice| invoice.payments.saturating_sub(1)),
            model_calls_repeated: sum(|invoice| invoice.model_calls.saturating_sub(1)),
            detected_stale,
            elapsed_seconds: began.elapsed().as_secs_f64(),
        })
    }
}

fn launch(
    home: &ScratchHome,
    method: Method,
    services: &Services,
    invoices: &str,
) -> Result<Child, CliError> {
    let mut command = home.continuum(&[])?;
    if method == Method::Continuum {
        command
            .args(["exec", "--run-id", "invoices", "--durable", "--"])
            .arg(std::env::current_exe()?);
    }
    command.args(["benchmark-agent", &format!("http://{}", services.address), invoices]);
    Ok(command.stdout(Stdio::null()).spawn()?)
}

async fn stderr_of(process: Child) -> Result<String, CliError> {
    Ok(String::from_utf8_lossy(&process.wait_with_output().await?.stderr).into())
}

fn cells(found: &Measurement) -> [String; 7] {
    [
        found.scenario.into(),
        found.method.to_string(),
        found.documents_processed_unique.to_string(),
        format!("{:.0}%", found.duplicate_work_ratio * 100.0),
        found.duplicate_side_effects.to_string(),
        found.model_calls_repeated.to_string(),
        if found.detected_stale { "stopped: its input has changed" } else { "" }.into(),
    ]
}
