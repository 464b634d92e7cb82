//! `continuum demo`: agents crash and retry, and the services that they call count the effects.

pub mod agent;
mod mailing;
mod payments;
pub(super) mod scratch_home;
pub(super) mod server;

use std::io::Write;
use std::time::Duration;

use serde_json::{Value, json};

use self::mailing::{MailServices, RECIPIENTS};
use self::payments::PaymentApi;
use self::scratch_home::{GatewayProcess, ScratchHome, output_of, step_failed};
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, say};
use crate::model::text::counted;
use crate::store::blocking;

const MAX_TIME: Duration = Duration::from_secs(120);

pub fn run(out: &mut Output) -> CliResult {
    let api = blocking::wait(PaymentApi::start())?;
    let config = format!(
        "[[routes]]\nhost = \"http://{}\"\npath = \"/v1/charges\"\naction_type = \"charge\"\n\
         key_template = \"charge:{{order}}\"\nclaim = \"auto\"\n",
        api.address
    );
    let mail = blocking::wait(MailServices::start())?;
    let home = ScratchHome::new(&format!("{config}{}", mail.config()))?;
    let mut demo = Demo { api, mail, home, out };
    blocking::wait(tokio::time::timeout(MAX_TIME, demo.play(&config)))
        .map_err(|_| CliError::error("the demo did not finish in two minutes"))?
}

/// The parts of a running demo: its services, the home of its processes, and its output.
struct Demo<'a> {
    api: PaymentApi,
    mail: MailServices,
    home: ScratchHome,
    out: &'a mut Output,
}

impl Demo<'_> {
    /// Plays the five scenes, and fails if an effect that the gateway should make once was repeated.
    async fn play(&mut self, config: &str) -> CliResult {
        self.narrate(format!(
            "A payment API is listening on {}. It charges for every request.",
            self.api.address
        ))?;
        self.narrate("\n1. The agent crashes and retries, with no gateway")?;
        let without = self.agent_crashes(1, None).await?;

        let mut gateway = self.home.start_gateway().await?;
        self.narrate(format!(
            "\n2. The same agent, with http_proxy=http://{} and this rule:\n",
            gateway.address
        ))?;
        for line in config.lines() {
            self.narrate(format!("       {line}"))?;
        }
        self.narrate("")?;
        let with = self.agent_crashes(2, Some(&gateway)).await?;

        self.narrate("\n3. The gateway itself crashes")?;
        let after_kill = self.gateway_crashes(3, &mut gateway).await?;
        gateway.process.kill().await?;

        self.narrate(
            "\n4. An agent with a model is to send two emails. It crashes, and the model rewords",
        )?;
        let reworded = self.mailer_crashes(&["--run-id", "november", "--restarts", "1"]).await?;
        self.narrate(
            "\n5. The same agent, with --durable and `record = true` on the model's rule",
        )?;
        let durable =
            self.mailer_crashes(&["--run-id", "december", "--restarts", "1", "--durable"]).await?;

        self.narrate("\nEvery step is in a hash-chained log.")?;
        let verified = self.home.run(&["verify"]).await?;
        self.step("you", format!("continuum verify -> {verified}"))?;
        self.narrate(format!(
            "\nCharges that the API counted for one order: {without} without the gateway, {with} with it, {after_kill} when it was killed."
        ))?;
        self.narrate(format!("Emails that arrived for two invoices: {reworded} after a restart, {durable} after a durable one."))?;
        self.narrate("To guard your own API, run `continuum init`.")?;
        if self.out.is_json {
            let charges = json!({
                "without_gateway": without,
                "with_gateway": with,
                "gateway_killed": after_kill,
            });
            let emails = json!({"not_durable": reworded, "durable": durable});
            self.out.json(&json!({"charges": charges, "emails": emails}))?;
        }
        if (with, after_kill, durable) == (1, 1, RECIPIENTS.len()) {
            Ok(Exit::Success)
        } else {
            Err(CliError::error("the gateway did not make each effect exactly once"))
        }
    }

    /// Starts an agent that charges `order`, through `gateway` if there is one.
    fn start_agent(
        &self,
        order: u32,
        gateway: Option<&GatewayProcess>,
    ) -> Result<tokio::process::Child, CliError> {
        let url = format!("http://{}/v1/charges", self.api.address);
        let mut command = self.home.continuum(&["demo-agent", &url, &order.to_string()])?;
        command.envs(gateway.map(|gateway| ("http_proxy", format!("http://{}", gateway.address))));
        Ok(command.spawn()?)
    }

    /// Runs the agent that sends emails under `exec` with `flags`. Returns what the two said.
    async fn exec_mailer(&self, flags: &[&str]) -> Result<String, CliError> {
        let crash_marker = tempfile::tempdir()?;
        let mut command = self.home.continuum(&["exec"])?;
        command.args(flags).arg("--").arg(std::env::current_exe()?).arg("demo-mailer");
        command
            .args([self.mail.model, self.mail.email].map(|address| format!("http://{address}/")));
        let output = command.arg(crash_marker.path().join("crashed")).output().await?;
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        if output.status.success() { Ok(said) } else { Err(step_failed(&said)) }
    }

    /// Starts an agent, and returns once the API has charged but not yet answered.
    async fn charge_slowly(
        &mut self,
        order: u32,
        gateway: Option<&GatewayProcess>,
    ) -> Result<tokio::process::Child, CliError> {
        self.api.set_slow(true);
        let agent = self.start_agent(order, gateway)?;
        self.step("agent", format!("POST /v1/charges for order {order}"))?;
        self.api.until_charged(order).await;
        self.step("API", format!("charges the card: {}", self.api.charges(order).join(", ")))?;
        Ok(agent)
    }

    /// Starts a new agent for the same order, and says what answer it gets.
    async fn retry(
        &mut self,
        order: u32,
        gateway: Option<&GatewayProcess>,
    ) -> Result<(), CliError> {
        let answer = output_of(self.start_agent(order, gateway)?).await?;
        self.step("agent", format!("restarts and sends it again -> {answer}"))
    }

    /// Kills an agent in the middle of its charge, and has it retry. Returns the number of charges.
    async fn agent_crashes(
        &mut self,
        order: u32,
        gateway: Option<&GatewayProcess>,
    ) -> Result<usize, CliError> {
        self.charge_slowly(order, gateway).await?.kill().await?;
        self.step("agent", "is killed before the answer arrives")?;
        self.api.set_slow(false);
        self.retry(order, gateway).await?;
        self.report_charges(order)
    }

    /// Kills the gateway in the middle of a charge, and resolves the unknown action as a person
    /// would. Returns the number of charges.
    async fn gateway_crashes(
        &mut self,
        order: u32,
        gateway: &mut GatewayProcess,
    ) -> Result<usize, CliError> {
        let agent = self.charge_slowly(order, Some(gateway)).await?;
        gateway.process.kill().await?;
        self.step("gateway", "is killed before the answer arrives")?;
        self.api.set_slow(false);
        self.step("agent", format!("gets {}", output_of(agent).await?))?;
        *gateway = self.home.start_gateway().await?;
        self.step("gateway", "restarts")?;
        self.retry(order, Some(gateway)).await?;

        let listed = self.home.run(&["actions", "--status", "unknown", "--json"]).await?;
        let listed: Value = serde_json::from_str(&listed).map_err(CliError::error)?;
        let action_id = listed["actions"][0]["action_id"].as_str().unwrap_or_default();
        let receipt = self.api.charges(order).join(",");
        let resolved =
            self.home.run(&["resolve", action_id, "--occurred", "--external-id", &receipt]).await?;
        self.step(
            "you",
            format!(
                "find {receipt} at the API, then: continuum resolve ... --occurred -> {resolved}"
            ),
        )?;
        self.retry(order, Some(gateway)).await?;
        self.report_charges(order)
    }

    /// Runs the agent that sends emails, which crashes once. Returns the number of emails.
    async fn mailer_crashes(&mut self, flags: &[&str]) -> Result<usize, CliError> {
        let emails_before = self.mail.emails();
        let calls_before = self.mail.model_calls();
        self.step("you", format!("continuum exec {} -- agent", flags.join(" ")))?;
        for line in self.exec_mailer(flags).await?.lines() {
            match line.split_once(": ") {
                Some((who @ ("model" | "agent"), what)) => self.step(who, what)?,
                Some(("continuum", what)) => self.step("gateway", what)?,
                _ => self.step("gateway", line.trim())?,
            }
        }
        let emails = self.mail.emails() - emails_before;
        let calls = self.mail.model_calls() - calls_before;
        self.step("API", format!("counted {emails} emails, and the model {calls} calls"))?;
        Ok(emails)
    }

    /// Says how many charges the API has made for the order, and returns that number.
    fn report_charges(&mut self, order: u32) -> Result<usize, CliError> {
        let charges = self.api.charges(order);
        self.step(
            "API",
            format!(
                "counted {} for order {order}: {}",
                counted(charges.len() as u64, "charge"),
                charges.join(", ")
            ),
        )?;
        Ok(charges.len())
    }

    /// Prints one thing that `who` does.
    fn step(&mut self, who: &str, what: impl std::fmt::Display) -> Result<(), CliError> {
        self.narrate(format!("   {who:9}{what}"))
    }

    /// Prints a line of the story at once. With `--json` it goes to stderr, to keep stdout JSON.
    fn narrate(&mut self, text: impl std::fmt::Display) -> Result<(), CliError> {
        if self.out.is_json {
            say(text);
            return Ok(());
        }
        writeln!(self.out, "{text}")?;
        Ok(self.out.flush()?)
    }
}
