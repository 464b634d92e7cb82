//! `continuum demo`: an agent crashes and retries, and the payment API counts the charges.

pub mod agent;
mod payments;
mod stage;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use payments::Payments;
use serde_json::{Value, json};
use stage::{Gateway, Stage, printed};

use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{Out, say};
use crate::model::text::counted;

const MAX_TIME: Duration = Duration::from_secs(120);

pub async fn run(out: &mut Out) -> Outcome {
    let api = Payments::start().await?;
    let config = format!(
        "[[routes]]\nhost = \"http://{}\"\npath = \"/v1/charges\"\naction_type = \"charge\"\n\
         key_template = \"charge:{{order}}\"\nclaim = \"auto\"\n",
        api.address
    );
    let mut demo = Demo {
        stage: Stage::new(format!("http://{}/v1/charges", api.address), &config)?,
        api,
        out,
    };
    tokio::time::timeout(MAX_TIME, demo.play(&config))
        .await
        .map_err(|_| Failure::error("the demo did not finish in two minutes"))?
}

struct Demo<'a> {
    api: Arc<Payments>,
    stage: Stage,
    out: &'a mut Out,
}

impl Demo<'_> {
    async fn play(&mut self, config: &str) -> Outcome {
        self.tell(format!(
            "A payment API is listening on {}. It charges for every request.",
            self.api.address
        ))?;
        self.tell("\n1. The agent crashes and retries, with no gateway")?;
        let without = self.agent_crashes(1, None).await?;

        let mut gateway = self.stage.gateway().await?;
        self.tell(format!(
            "\n2. The same agent, with http_proxy=http://{} and this rule:\n",
            gateway.address
        ))?;
        config.lines().try_for_each(|line| self.tell(format!("       {line}")))?;
        self.tell("")?;
        let with = self.agent_crashes(2, Some(&gateway)).await?;

        self.tell("\n3. The gateway itself crashes")?;
        let after_kill = self.gateway_crashes(3, &mut gateway).await?;
        gateway.process.kill().await?;

        self.tell("\nEvery step is in a hash-chained log.")?;
        let verified = self.stage.run(&["verify"]).await?;
        self.step("you", format!("continuum verify -> {verified}"))?;
        self.tell(format!(
            "\nCharges that the API counted for one order: {without} without the gateway, {with} with it, {after_kill} when it was killed."
        ))?;
        self.tell("To guard your own API, run `continuum init`.")?;
        if self.out.is_json {
            self.out.json(&json!({"charges": {"without_gateway": without, "with_gateway": with, "gateway_killed": after_kill}}))?;
        }
        if (with, after_kill) == (1, 1) {
            Ok(Exit::Fine)
        } else {
            Err(Failure::error("the gateway did not keep an order to one charge"))
        }
    }

    /// Starts an agent, and returns once the API has charged but not yet answered.
    async fn charge_slowly(
        &mut self,
        order: u32,
        gateway: Option<&Gateway>,
    ) -> Result<tokio::process::Child, Failure> {
        self.api.set_slow(true);
        let agent = self.stage.agent(order, gateway)?;
        self.step("agent", format!("POST /v1/charges for order {order}"))?;
        self.api.until_charged(order).await;
        self.step("API", format!("charges the card: {}", self.api.charges(order).join(", ")))?;
        Ok(agent)
    }

    async fn retry(&mut self, order: u32, gateway: Option<&Gateway>) -> Result<(), Failure> {
        let answer = printed(self.stage.agent(order, gateway)?).await?;
        self.step("agent", format!("restarts and sends it again -> {answer}"))
    }

    async fn agent_crashes(
        &mut self,
        order: u32,
        gateway: Option<&Gateway>,
    ) -> Result<usize, Failure> {
        self.charge_slowly(order, gateway).await?.kill().await?;
        self.step("agent", "is killed before the answer arrives")?;
        self.api.set_slow(false);
        self.retry(order, gateway).await?;
        self.count(order)
    }

    async fn gateway_crashes(
        &mut self,
        order: u32,
        gateway: &mut Gateway,
    ) -> Result<usize, Failure> {
        let agent = self.charge_slowly(order, Some(gateway)).await?;
        gateway.process.kill().await?;
        self.step("gateway", "is killed before the answer arrives")?;
        self.api.set_slow(false);
        self.step("agent", format!("gets {}", printed(agent).await?))?;
        *gateway = self.stage.gateway().await?;
        self.step("gateway", "restarts")?;
        self.retry(order, Some(gateway)).await?;

        let listed: Value = serde_json::from_str(
            &self.stage.run(&["actions", "--status", "unknown", "--json"]).await?,
        )
        .map_err(Failure::error)?;
        let (action_id, receipt) = (
            listed["actions"][0]["action_id"].as_str().unwrap_or_default(),
            self.api.charges(order).join(","),
        );
        let resolved = self
            .stage
            .run(&["resolve", action_id, "--occurred", "--external-id", &receipt])
            .await?;
        self.step(
            "you",
            format!(
                "find {receipt} at the API, then: continuum resolve ... --occurred -> {resolved}"
            ),
        )?;
        self.retry(order, Some(gateway)).await?;
        self.count(order)
    }

    fn count(&mut self, order: u32) -> Result<usize, Failure> {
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

    fn step(&mut self, who: &str, what: impl std::fmt::Display) -> Result<(), Failure> {
        self.tell(format!("   {who:9}{what}"))
    }

    fn tell(&mut self, text: impl std::fmt::Display) -> Result<(), Failure> {
        if self.out.is_json {
            say(text);
            return Ok(());
        }
        writeln!(self.out, "{text}")?;
        Ok(self.out.flush()?)
    }
}
