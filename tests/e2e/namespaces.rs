//! `exec --isolate` for a user who is not root, on a machine whose network has a test host.

use std::process::Stdio;

use crate::clients::PROGRAMS;
use crate::harness::*;

pub const EVERY_WAY: &str = "tcp\nhttps\nudp\ndns\nname\n";
const HOST: &str = "10.87.66.2";

/// The rules for `host.py`.
pub fn rules(key: &str) -> String {
    format!(
        "[[allow]]\nhost = 'pay.test'\nallow_private = true\n\
         [[routes]]\nhost = 'pay.test'\naction_type = 'charge'\nkey_template = '{{order}}'\n{AUTO}\n\
         allow_private = true\nset_headers = {{ Authorization = '{key}' }}\n"
    )
}

/// Two network namespaces, joined to each other and to nothing else.
struct Lab {
    world: World,
    name: String,
    host: Option<Process>,
}

impl Lab {
    fn new() -> Self {
        let (world, ca) = (World::on_file(), TestCa::new());
        world.configure(&format!("upstream_ca = 'roots.pem'\n{}", rules("${KEY}")));
        world.write(".continuum/roots.pem", ca.pem());
        world.write("server.pem", ca.server_pem(&["pay.test"]));
        world.write("resolv.conf", format!("nameserver {HOST}\n"));
        let mut lab = Self { world, name: format!("continuum-{}", std::process::id()), host: None };
        let Self { world, name, .. } = &lab;
        world.shell(&format!(
            "ip netns add {name}-a; ip netns add {name}-b
             ip -n {name}-a link add wire type veth peer name wire netns {name}-b
             ip -n {name}-a address add 10.87.66.1/24 dev wire; ip -n {name}-b address add {HOST}/24 dev wire
             for end in a b; do ip -n {name}-$end link set wire up; ip -n {name}-$end link set lo up; done
             cp \"$(command -v continuum)\" {PROGRAMS}/agent.py .; touch log; chown -R 65534:65534 ."
        )).exits(0);
        let host = format!(
            "exec ip netns exec {name}-b python3 {PROGRAMS}/host.py server.pem {HOST} >>log"
        );
        lab.host = Some(Process(
            world.program("sh").args(["-c", &host]).stderr(Stdio::null()).spawn().unwrap(),
        ));
        wait_until("the host is ready", || lab.world.read("log").contains("ready"));
        lab
    }

    /// What it printed, and what reached the host meanwhile.
    fn run(&self, flags: &str, script: &str) -> (Ran, String) {
        self.world.write("log", "");
        let enter = "mount --bind resolv.conf /etc/resolv.conf; \
                     exec setpriv --reuid 65534 --regid 65534 --clear-groups env PATH=\"$PWD:/usr/bin:/bin\" \"$@\"";
        let mut command = self.world.program("ip");
        command.args([
            "netns",
            "exec",
            &format!("{}-a", self.name),
            "sh",
            "-ec",
            enter,
            "-",
            "continuum",
            "exec",
        ]);
        command
            .args(flags.split_whitespace())
            .args(["sh", "-ec", script])
            .env("KEY", "the-real-key");
        (Ran::of(&mut command), self.world.read("log"))
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.host = None;
        self.world.shell(&format!("ip netns delete {0}-a; ip netns delete {0}-b", self.name));
    }
}

#[test]
#[ignore = "needs root, iproute2, and the system's Node and aiohttp"]
fn an_unprivileged_agent_reaches_the_host_only_under_the_rules() {
    let lab = Lab::new();
    let direct = format!("python3 agent.py direct {HOST}; getent ahosts leak.pay.test >&2");
    let (ran, reached) = lab.run("", &direct);
    assert_eq!(ran.exits(0).stdout, EVERY_WAY);
    assert!(reached.contains("dns leak.pay.test"), "{reached}");
    let (ran, reached) =
        lab.run("--isolate", &format!("id -u; {direct}; python3 agent.py call http://leak.test/"));
    assert_eq!((ran.exits(0).stdout.as_str(), reached.as_str()), ("65534\n403 host_denied\n", ""));

    let fetch = r#"node -e 'fetch(process.argv[1], { method: "POST", body: JSON.stringify({ order: process.argv[2] }) })
        .then((it) => console.log(it.status + " " + (it.headers.get("idempotent-replayed") ?? "")))'"#;
    let clients = [
        (fetch, "node"),
        ("python3 agent.py aiohttp", "aiohttp"),
        ("python3 agent.py call", "urllib"),
    ];
    for (client, order) in clients {
        // A newer Node would obey the variables.
        let send = format!("NODE_USE_ENV_PROXY=0 {client} https://pay.test/ {order}");
        let (ran, reached) = lab
            .run("--isolate", &format!("{send}; {send}; python3 agent.py call https://pay.test/"));
        assert_eq!(ran.exits(0).stdout, "200 \n200 true\n200 \n");
        let requests: Vec<_> = reached.lines().filter(|line| *line != "dns pay.test").collect();
        assert_eq!(requests, [&format!("charge {order} the-real-key"), "read"]);
    }

    let id = lab.world.action("node")["action_id"].as_str().unwrap().to_owned();
    for script in ["cat .continuum/ca.key", &format!("continuum resolve {id} --compensated")] {
        assert_ne!(lab.run("--isolate", script).0.code, 0, "{script}");
        lab.run("", script).0.exits(0);
    }
}
