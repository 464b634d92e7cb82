//! The image and the Compose file under `config/containers`.

use crate::clients::PROGRAMS;
use crate::harness::*;
use crate::namespaces::{EVERY_WAY, rules};

const CONTAINERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/containers");
const HOST: &str = "10.87.67.9";

/// The Compose file as it is shipped, with a test host on its outer network.
struct Stack(World, String, &'static str);

/// This machine's server in place of the `postgres` image, set up from the same variables.
fn stand_in_database() -> serde_json::Value {
    let script =
        "initdb -D /tmp/data -U $$POSTGRES_USER -E UTF8 -N --pwfile=<(echo $$POSTGRES_PASSWORD)
        echo host all all all scram-sha-256 >>/tmp/data/pg_hba.conf
        echo CREATE DATABASE $$POSTGRES_USER | postgres --single -D /tmp/data postgres
        exec postgres -D /tmp/data -k /tmp -h '*'";
    let versions = std::fs::read_dir("/usr/lib/postgresql").unwrap();
    let programs = versions.map(|it| it.unwrap().path().join("bin")).max().unwrap();
    serde_json::json!({"services": {"database": {
        "command": ["bash", "-c", script],
        "user": "nobody",
        "environment": {"PATH": format!("{}:/usr/bin", programs.display())},
        "volumes": ["/usr:/usr:ro"],
    }}})
}

impl Stack {
    /// `more` names further files for Compose.
    fn up(more: &'static str) -> Self {
        let (project, ca) = (format!("continuum{}", fastrand::u32(..)), TestCa::new());
        let stack = Self(World::on_file(), project, more);
        let Self(world, ..) = &stack;
        world.write("database.yaml", stand_in_database().to_string());
        world.shell(&format!("mkdir config; cp -r {CONTAINERS} config")).exits(0);
        let config = "config/containers/gateway/gateway.toml";
        world.write(
            config,
            format!(
                "upstream_ca = 'roots.pem'\napprovals = {{ hold = 0 }}\n{}{}",
                world.read(config),
                rules("${API_KEY}").replacen("allow_private", "record = 'read'\nallow_private", 1)
            ),
        );
        world.write("config/containers/gateway/roots.pem", ca.pem());
        world.write("server.pem", ca.server_pem(&["pay.test"]));
        let (programs, pem) = (
            format!("{PROGRAMS}:/programs:ro"),
            format!("{}:/server.pem:ro", world.path("server.pem").display()),
        );
        let additions = serde_json::json!({
            "services": {
                "agent": {"volumes": [programs], "user": "1000"},
                "pay": {
                    "image": "continuum-test-debian",
                    "command": ["python3", "/programs/host.py", "/server.pem", HOST],
                    "volumes": [programs, pem],
                    "dns": "127.0.0.1",
                    "networks": {"outside": {"aliases": ["pay.test"], "ipv4_address": HOST}},
                },
            },
            // Nothing in a test may leave the machine.
            "networks": {"outside": {"internal": true, "ipam": {"config": [{"subnet": "10.87.67.0/24"}]}}},
        });
        world.write("test.yaml", additions.to_string());
        stack.run("compose up -d --no-build gateway pay").exits(0);
        wait_until("the host is ready", || {
            stack.run("docker logs $(id_of pay)").stdout.contains("ready")
        });
        stack.wait_until_healthy();
        stack
    }

    fn run(&self, script: &str) -> Ran {
        let Self(world, project, more) = self;
        world.shell(&format!(
            "export GATEWAY_IMAGE=continuum-test-gateway AGENT_IMAGE=continuum-test-debian API_KEY=the-real-key
             export POSTGRES_IMAGE=continuum-test-debian POSTGRES_PASSWORD=the/real@password
             export RUN_ID=invoices AGENT_COMMAND=true
             project={project}
             compose() {{ docker-compose -p $project -f config/containers/compose.yaml -f test.yaml {more} \"$@\"; }}
             id_of() {{ docker ps -aq -f label=com.docker.compose.project=$project -f label=com.docker.compose.service=$1; }}
             agent() {{ compose run -T --rm --no-deps agent \"$@\"; }}
             {script}"
        ))
    }

    fn wait_until_healthy(&self) {
        let health = "docker inspect -f '{{.State.Health.Status}}' $(id_of gateway)";
        wait_until("the gateway is healthy", || {
            let states = self.run(health).stdout;
            !states.is_empty() && states.lines().all(|state| state == "healthy")
        });
    }

    fn agent(&self, args: &str) -> String {
        self.run(&format!("agent python3 /programs/agent.py {args}")).exits(0).stdout
    }

    fn reached(&self) -> String {
        self.run("docker logs $(id_of pay)").stdout.replace("ready\n", "")
    }

    /// Starts an agent whose charge is made, and not answered yet.
    fn begin(&self, order: &str) {
        let pay = format!("python3 /programs/agent.py call https://pay.test/ {order}");
        self.run(&format!("compose run -d --no-deps --name $project-{order} agent {pay}")).exits(0);
        wait_until("the charge is made", || self.reached().contains(order));
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        self.run("docker rm -f $(docker ps -aq -f label=com.docker.compose.project=$project); compose down -v");
    }
}

/// One after the other, since their networks have the same addresses.
#[test]
#[ignore = "needs Docker, Compose, PostgreSQL and the images of .ci/images"]
fn the_compose_files_keep_their_promises() {
    an_agent_has_no_other_way_out_and_a_kill_mid_charge_leaves_one_charge();
    two_gateways_share_a_ca_and_a_database_that_the_agent_cannot_reach();
    each_start_of_a_durable_agent_is_a_launch();
}

fn each_start_of_a_durable_agent_is_a_launch() {
    let stack = Stack::up("-f config/containers/durable.yaml");
    // The agent reads, charges under a new name, and crashes.
    let agent = "python3 /programs/agent.py call https://pay.test/; python3 /programs/agent.py call https://pay.test/ order-$0";
    let start =
        |number: u32| stack.run(&format!("agent sh -c '{agent}; exit 1' {number}")).exits(1).stdout;
    assert_eq!([start(1), start(2)], ["200 \n200 \n", "200 true\n403 possible_repeat\n"]);
    assert_eq!(stack.reached(), "read\ncharge order-1 the-real-key\n");
    stack.run("docker exec $(id_of gateway) continuum repeats invoices").says("order-2");
}

fn two_gateways_share_a_ca_and_a_database_that_the_agent_cannot_reach() {
    let stack = Stack::up("-f config/containers/fleet.yaml -f database.yaml");
    let gateways = stack.run("id_of gateway").stdout;
    let [first, second] = Vec::from_iter(gateways.lines())[..] else { panic!("{gateways}") };
    let pay = |order: &str| stack.agent(&format!("call https://pay.test/ {order}"));
    stack.run(&format!("docker stop {second}")).exits(0);
    assert_eq!(pay("plain"), "200 \n");
    stack.begin("slow-gateway");
    stack.run(&format!("docker kill {first}; docker start {second}")).exits(0);
    let operator = |args: &str| stack.run(&format!("docker exec {second} continuum {args}"));
    wait_until("the other gateway serves", || operator("ping").code == 0);
    assert_eq!([pay("slow-gateway"), pay("plain")], ["403 outcome_unknown\n", "200 true\n"]);
    assert_eq!(stack.reached(), "charge plain the-real-key\ncharge slow-gateway the-real-key\n");
    operator("verify").exits(0);
    operator("backup").exits(0);

    let address = "docker inspect -f '{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}' $(id_of database)";
    let address = stack.run(address).exits(0).stdout;
    let dial = format!(
        "python3 -c 'import socket; socket.create_connection((\"{}\", 5432), 2)'",
        address.trim()
    );
    stack.run(&format!("compose run -T --rm --no-deps agent {dial}")).exits(1);
    stack
        .run(&format!("docker run --rm --network ${{project}}_ledger continuum-test-debian {dial}"))
        .exits(0);
}

fn an_agent_has_no_other_way_out_and_a_kill_mid_charge_leaves_one_charge() {
    let stack = Stack::up("");
    assert_eq!((stack.agent(&format!("direct {HOST}")), stack.reached()), Default::default());
    let bridge = "ip -4 address show br-$(docker network ls -q -f name=${project}_inside)";
    assert_eq!(stack.run(bridge).exits(0).stdout, "");
    let seen = stack.run("agent sh -c 'ls /certs; env; ls /var/lib/continuum'").exits(2).stdout;
    assert!(
        seen.starts_with("bundle.pem\nca.pem\ntruststore.p12\nwgetrc\n")
            && !seen.contains("the-real-key")
    );
    stack.run("agent grep -r PRIVATE /certs").exits(1);
    assert_eq!(stack.agent("call http://continuum.internal/v1/resolve x"), "404 not_found\n");
    stack.run("docker top $(id_of gateway) -o uid,pid").exits(0).says("65532");

    let pay = |order: &str| stack.agent(&format!("call https://pay.test/ {order}"));
    assert_eq!([pay(""), pay("plain"), pay("plain")], ["200 \n", "200 \n", "200 true\n"]);

    stack.begin("slow-agent");
    stack.run("docker kill $project-slow-agent; docker kill -s USR1 $(id_of pay)").exits(0);
    assert_eq!(pay("slow-agent"), "200 true\n");

    stack.begin("slow-gateway");
    stack.run("docker kill $(id_of gateway); docker start $(id_of gateway)").exits(0);
    stack.wait_until_healthy();
    assert_eq!([pay("slow-gateway"), pay("plain")], ["403 outcome_unknown\n", "200 true\n"]);
    let operator =
        |args: &str| stack.run(&format!("docker exec $(id_of gateway) continuum {args}"));
    let unknown = operator("actions --status unknown --json").exits(20).json();
    operator(&format!("resolve {} --occurred", unknown["actions"][0]["action_id"])).exits(0);
    assert_eq!(pay("slow-gateway"), "403 already_completed\n");
    operator("verify").exits(0);
    operator("doctor").exits(0);
    assert_eq!(
        stack.reached(),
        "read\ncharge plain the-real-key\ncharge slow-agent the-real-key\ncharge slow-gateway the-real-key\n"
    );

    // The same attempts do reach the host from its own network.
    let beside = format!(
        "docker run --rm --network ${{project}}_outside -v {PROGRAMS}:/programs:ro continuum-test-debian \
         python3 /programs/agent.py direct {HOST}"
    );
    assert_eq!(stack.run(&beside).exits(0).stdout, EVERY_WAY);
}

#[test]
fn the_examples_hold_what_env_prints_and_configs_that_load() {
    let shipped = |name: &str| std::fs::read_to_string(format!("{CONTAINERS}/{name}")).unwrap();
    let kubernetes = shipped("kubernetes.yaml");
    let embedded = kubernetes.split_once("gateway.toml: |").unwrap().1.split_once("---").unwrap().0;
    World::new(embedded).run("check").exits(0).says("1 rule");

    let world = World::new(&shipped("gateway/gateway.toml"));
    world.run("init").exits(0);
    let printed = world.run("env --shell docker --gateway gateway:8765 --certs /certs").exits(0);
    assert_eq!((printed.stdout, printed.stderr.as_str()), (shipped("agent.env"), ""));
}
