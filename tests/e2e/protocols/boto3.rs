//! boto3 with dummy keys, through the `aws` preset, to moto with its signature check on.

use serde_json::{Value, json};

use crate::harness::*;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdks");
const SERVICES: [&str; 7] = ["s3", "sqs", "sns", "email", "dynamodb", "lambda", "ec2"];

struct Cloud {
    world: World,
    address: String,
    /// The temporary key's id, its secret and its token.
    keys: Vec<String>,
    _moto: Process,
}

impl Cloud {
    fn start() -> Self {
        let (world, ca) = (World::empty(), TestCa::new());
        let regional = SERVICES.map(|service| format!("{service}.us-east-1.amazonaws.com"));
        let hosts: Vec<_> =
            regional.iter().map(String::as_str).chain(["s3.amazonaws.com"]).collect();
        world.write("server.pem", ca.server_pem(&hosts));
        let (moto, address) = world.python_server(&format!("{SCRIPTS}/serve.py"), "moto");
        world.pin_presets(
            "aws",
            &ca,
            &Vec::from_iter(hosts.iter().map(|host| (*host, &*address))),
            "",
        );
        let mut cloud = Self { world, address, keys: Vec::new(), _moto: moto };
        cloud.keys = cloud.directly("setup").split_whitespace().map(String::from).collect();
        cloud
    }

    fn directly(&self, steps: &str) -> String {
        let script =
            format!("python3 -W ignore {SCRIPTS}/cloud.py {steps} https://{}", self.address);
        self.world.shell(&format!("AWS_EC2_METADATA_DISABLED=true {script}")).exits(0).stdout
    }

    fn exec(&self, flags: &str, steps: &str) -> Ran {
        let names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
        let mut command =
            self.world.command(&format!("exec {flags} -- python3 {SCRIPTS}/cloud.py {steps}"));
        Ran::of(command.envs(names.into_iter().zip(&self.keys)))
    }

    fn counts(&self) -> Value {
        serde_json::from_str(&self.directly("count")).unwrap()
    }

    fn requests(&self, words: &str) -> usize {
        self.world.read("requests.log").matches(words).count()
    }
}

#[test]
#[ignore = "needs Python with boto3 and moto"]
fn a_rerun_repeats_no_effect_and_refusals_are_shown_and_not_retried() {
    let mut cloud = Cloud::start();
    let receipts = cloud.exec("", "work,add").exits(0).stdout;
    assert_eq!(cloud.exec("", "work").exits(0).stdout, receipts);
    cloud.exec("", "add").exits(1).says("(already_completed)");
    // A plain rerun sets each state again, so each object has a second version.
    let expected = json!({"messages": 2, "emails": 2, "instances": 1, "versions": 4, "counter": 1});
    assert_eq!(cloud.counts(), expected);
    assert_eq!((cloud.requests("/invocations"), cloud.requests("POST sns.")), (1, 3));
    for action in cloud.world.actions() {
        let has_receipt = ["aws.sns.message", "aws.ses.email", "aws.ec2.launch"]
            .contains(&action["action_type"].as_str().unwrap());
        assert!(
            !has_receipt || receipts.contains(action["external_id"].as_str().unwrap()),
            "{action}"
        );
    }
    cloud.exec("", "stream").exits(0);

    let refusals = cloud.exec("", "refused").exits(0).stdout;
    assert_eq!(
        refusals.matches("0 request_denied continuum: no rule admits ").count(),
        6,
        "{refusals}"
    );
    assert!(cloud.keys.iter().skip(1).all(|secret| !cloud.world.store_holds(secret)));

    // This shows that moto checks the gateway's signatures.
    cloud.keys[1] = "not the secret".into();
    cloud.exec("", "stream").exits(1).says("SignatureDoesNotMatch");
}

#[test]
#[ignore = "needs Python with boto3 and moto"]
fn a_durable_rerun_sends_nothing_at_all() {
    let cloud = Cloud::start();
    let receipts = cloud.exec("--run-id job --durable", "work,add").exits(0).stdout;
    let sent = cloud.requests("\n");
    assert_eq!(cloud.exec("--run-id job --durable", "work,add").exits(0).stdout, receipts);
    assert_eq!(cloud.requests("\n"), sent);
    let expected = json!({"messages": 2, "emails": 2, "instances": 1, "versions": 2, "counter": 1});
    assert_eq!(cloud.counts(), expected);
}
