//! The upstream and the proxies, each on loopback. Access logs are off, unless they are asked for.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::harness::{Call, Connection, Database, Gateway, Ran, TestCa, World, wait_until};
use crate::load::Load;

pub const RECEIPT: &str = r#"{"id":"ch_3MtwBwLkdIwHu7ix28a3tqPa","object":"charge","amount":1999,"currency":"usd","paid":true,"status":"succeeded"}"#;
pub const STREAMED_BYTES: u64 = 1_000_000_000;

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn loopback(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

/// It is asked to stop, so that it takes its own children with it.
struct Daemon(Child);

impl Daemon {
    fn start(command: &mut Command, port: u16) -> Self {
        let started = command.stdout(Stdio::null()).spawn();
        let mut daemon =
            Self(started.unwrap_or_else(|it| {
                panic!("{command:?}: {it}; see docs/internals/performance.md")
            }));
        wait_until("a server listens", || {
            assert!(daemon.0.try_wait().unwrap().is_none(), "{command:?} ended");
            TcpStream::connect(loopback(port)).is_ok()
        });
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        Ran::of(Command::new("sh").args(["-c", &format!("kill {}", self.0.id())]));
        drop(self.0.wait());
    }
}

/// nginx, and the directory that every peer's files are in. One CA signs for it and for every proxy.
pub struct Upstream {
    pub plain: u16,
    pub secure: u16,
    counter: u16,
    looks: std::cell::Cell<u64>,
    _nginx: Daemon,
    pub world: World,
}

impl Upstream {
    pub fn start() -> Self {
        let (world, [plain, secure, counter]) = (World::on_file(), [(); 3].map(|()| free_port()));
        world.run("init").exits(0);
        world.write("ca.pem", world.read(".continuum/ca.pem"));
        world.write("mitmproxy-ca.pem", world.read(".continuum/ca.key") + &world.read("ca.pem"));
        world.write("server.pem", TestCa::of(&world).server_pem(&["localhost", "pay.test"]));
        std::fs::File::create(world.path("large")).unwrap().set_len(STREAMED_BYTES).unwrap();
        // Started as root, nginx and Squid go on as other users.
        std::fs::set_permissions(world.path(""), PermissionsExt::from_mode(0o777)).unwrap();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path scratch;"));
        world.write(
            "nginx.conf",
            format!(
                "daemon off; pid nginx.pid; worker_rlimit_nofile 16384; events {{ worker_connections 8192; }}
                http {{
                    access_log off; sendfile on; keepalive_requests 1000000000; keepalive_timeout 600s; {}
                    server {{
                        listen 127.0.0.1:{plain} backlog=4096; listen 127.0.0.1:{secure} ssl backlog=4096;
                        ssl_certificate server.pem; ssl_certificate_key server.pem; ssl_protocols TLSv1.3;
                        default_type application/json;
                        location / {{ return 200 '{RECEIPT}'; }}
                        location = /large {{ root .; }}
                    }}
                    server {{ listen 127.0.0.1:{counter}; location / {{ stub_status; }} }}
                }}",
                temporary.join(" ")
            ),
        );
        let mut nginx = world.program("/usr/sbin/nginx");
        nginx.arg("-p").arg(world.path("")).args(["-c", "nginx.conf", "-e", "stderr"]);
        let _nginx = Daemon::start(&mut nginx, counter);
        Self { plain, secure, counter, looks: 0.into(), _nginx, world }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.world.path(name)
    }

    /// By nginx's own count.
    pub fn hits(&self) -> u64 {
        let status = Connection::to(loopback(self.counter)).send(&Call::get("http://counter/"));
        let line = status.text().lines().nth(2).unwrap();
        self.looks.set(self.looks.get() + 1);
        line.split_whitespace().nth(2).unwrap().parse::<u64>().unwrap() - self.looks.get()
    }

    pub fn direct(&self) -> Peer {
        Peer {
            load: Load::on(loopback(self.plain), self),
            address: loopback(self.plain),
            _daemon: None,
        }
    }

    fn peer(&self, program: &str, args: &str, port: u16) -> Peer {
        self.started(self.world.program(program).args(args.split(' ')), port)
    }

    fn started(&self, command: &mut Command, port: u16) -> Peer {
        let daemon = Daemon::start(command, port);
        Peer {
            load: Load::on(loopback(port), self),
            address: loopback(port),
            _daemon: Some(daemon),
        }
    }

    /// With one fixed backend, which is less than a forward proxy has to do.
    pub fn haproxy(&self, has_log: bool) -> Peer {
        let (port, plain) = (free_port(), self.plain);
        let log = if has_log { " log stderr format raw local0\n option httplog\n" } else { "" };
        let config = format!(
            "global\n maxconn 1000\nlisten proxy\n bind 127.0.0.1:{port}\n mode http\n http-reuse always\n\
             timeout connect 10s\n timeout client 60s\n timeout server 60s\n server upstream 127.0.0.1:{plain}\n{log}"
        );
        self.world.write("haproxy.cfg", config);
        let mut haproxy = self.world.program("/usr/sbin/haproxy");
        self.started(haproxy.args(["-db", "-f", "haproxy.cfg"]).stderr(self.log_file(port)), port)
    }

    /// A second gateway beside `ours`, which writes its access log to a file.
    pub fn logging(&self, ours: &Ours) -> Peer {
        let port = free_port();
        let mut gateway = ours.world.command(&format!("gateway --port {port}"));
        self.started(gateway.stderr(self.log_file(port)), port)
    }

    fn log_file(&self, port: u16) -> std::fs::File {
        std::fs::File::create(self.path(&format!("{port}.log"))).unwrap()
    }

    pub fn squid(&self) -> Peer {
        let (port, here) = (free_port(), self.path("").display().to_string());
        let config = format!(
            "http_port 127.0.0.1:{port} ssl-bump tls-cert={here}mitmproxy-ca.pem generate-host-certificates=on
            sslcrtd_program /usr/lib/squid/security_file_certgen
            acl hello at_step SslBump1\n ssl_bump peek hello\n ssl_bump bump all
            tls_outgoing_options cafile={here}ca.pem\n hosts_file {here}hosts\n dns_nameservers 127.0.0.1
            http_access allow all\n cache deny all\n access_log none\n cache_log /dev/null\n netdb_filename none
            pid_filename none\n pinger_enable off\n shutdown_lifetime 0 seconds\n visible_hostname squid\n"
        );
        self.world.write("hosts", "127.0.0.1 localhost\n");
        self.world.write("squid.conf", config);
        self.peer("/usr/sbin/squid", &format!("-N -n bench{port} -f {here}squid.conf"), port)
    }

    pub fn mitmproxy(&self) -> Peer {
        let port = free_port();
        let args = format!(
            "-q --listen-host 127.0.0.1 -p {port} --set confdir=. --set ssl_verify_upstream_trusted_ca=ca.pem"
        );
        self.peer(&python_tool("mitmdump"), &args, port)
    }

    /// A gateway with an empty ledger, and `allow` as the end of its rule for HTTPS.
    pub fn ours(&self, postgres: Option<Database>, allow: &str) -> Ours {
        self.gateway_in(World::with_ledger_in(postgres), allow)
    }

    /// Does the same as [`Self::ours`], in a world that the caller has made.
    pub fn gateway_in(&self, world: World, allow: &str) -> Ours {
        self.gateway_with_flags(world, allow, "")
    }

    pub fn gateway_with_flags(&self, world: World, allow: &str, flags: &str) -> Ours {
        let Self { plain, secure, .. } = self;
        for name in [".continuum/ca.pem", ".continuum/ca.key"] {
            std::fs::copy(self.path(name), world.path(name)).unwrap();
        }
        world.configure(&format!(
            "upstream_ca = 'ca.pem'
            connect_to = {{ 'pay.test:443' = '127.0.0.1:{secure}' }}
            [[routes]]\nhost = 'http://127.0.0.1:{plain}'\npath = '/v1/charges'\naction_type = 'charge'
            key_template = 'charge:{{order}}'\nclaim = 'auto'\nexternal_id = '{{id}}'
            [[routes]]\nhost = 'pay.test'\npath = '/v1/invoices'\naction_type = 'invoice'
            key_template = 'invoice:{{order}}'
            [[allow]]\nhost = 'http://127.0.0.1:{plain}'
            [[allow]]\nhost = 'localhost:{secure}'\n{allow}"
        ));
        let gateway = world.gateway(&format!("--no-access-log {flags}"));
        Ours { load: Load::on(gateway.address, self), gateway, world }
    }
}

pub struct Peer {
    pub load: Load,
    pub address: SocketAddr,
    _daemon: Option<Daemon>,
}

pub struct Ours {
    pub load: Load,
    pub gateway: Gateway,
    pub world: World,
}

/// A program from the peers' virtual environment, which is made on first use.
pub fn python_tool(name: &str) -> String {
    let (home, list) = (
        concat!(env!("CARGO_TARGET_TMPDIR"), "/peers"),
        concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/requirements.txt"),
    );
    let tool = format!("{home}/bin/{name}");
    if !std::fs::exists(&tool).unwrap() {
        Ran::of(Command::new("python3").args(["-m", "venv", home])).exits(0);
        Ran::of(Command::new(format!("{home}/bin/pip")).args(["install", "-qr", list])).exits(0);
    }
    tool
}
