//! What recording adds to a stream's time, and the memory that many open streams take.

use std::io::{BufReader, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{Call, Connection, Gate, Gateway, Message, World, raw_server};

const PROMPT_BYTES: usize = 32 * 1024;
const KIB_PER_MIB: usize = 1024;

/// A gateway in front of a model whose reply has `events` events of 1 KiB.
struct Rig {
    _world: World,
    gateway: Gateway,
    url: String,
    login: Option<String>,
}

impl Rig {
    /// The model calls `pause` before its last event.
    fn start(is_durable: bool, events: usize, pause: impl Fn() + Send + Sync + 'static) -> Self {
        let chunk = |data: &str| format!("{:x}\r\ndata: {data}\n\n\r\n", data.len() + 8);
        let event = json!({"choices": [{"delta": {"content": "x".repeat(980)}}]}).to_string();
        let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
        let start = Arc::new(head.to_owned() + &chunk(&event).repeat(events));
        let address = raw_server(move |mut socket| {
            socket.set_nodelay(true).unwrap();
            let mut reader = BufReader::new(socket.try_clone().unwrap());
            while let Some(mut request) = Message::read_head(&mut reader) {
                request.read_body(&mut reader);
                drop(socket.write_all(start.as_bytes()));
                pause();
                drop(socket.write_all((chunk("[DONE]") + "0\r\n\r\n").as_bytes()));
            }
        });
        let url = format!("http://{address}");
        let world =
            World::new(&format!("[[allow]]\nhost = '{url}'\nmethods = 'POST'\nrecord = true"));
        let gateway = world.gateway("--no-access-log");
        let begin = Call::post("http://continuum.internal/v1/launch").json(r#"{"run_id": "r"}"#);
        let login = is_durable
            .then(|| format!("{}:-", gateway.send(&begin).json()["proxy_user"].as_str().unwrap()));
        Self { _world: world, gateway, url, login }
    }

    fn request(&self, number: usize) -> Vec<u8> {
        let message = json!({"role": "user", "content": "y".repeat(PROMPT_BYTES / 64)});
        let body = json!({"seed": number, "messages": vec![message; 64]});
        let call = Call::post(&format!("{}/chat", self.url)).json(body.to_string());
        self.login.iter().fold(call, |call, login| call.login(login)).bytes()
    }

    fn peak_memory_mib(&self) -> usize {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.gateway.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() / KIB_PER_MIB
    }
}

/// Prints both tables, with `count` calls in the first and as many open streams in the second.
pub fn print(count: usize) {
    println!(
        "\n| Milliseconds | First byte, median | p99 | End, median | p99 |\n|---|---|---|---|---|"
    );
    for (name, is_durable) in [("Not recorded", false), ("Recorded", true)] {
        let [first, end] = stream_times(is_durable, count).map(|mut times| {
            times.sort();
            let at = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1000.0;
            format!("{:.2} | {:.2}", at(50), at(99))
        });
        println!("| {name} | {first} | {end} |");
    }
    println!("\n| Peak MiB with {count} streams open | Not recorded | Recorded |\n|---|---|---|");
    for kib in [32, 1024] {
        let [plain, recorded] = [false, true].map(|is_durable| peak_memory(is_durable, kib, count));
        println!("| {kib} KiB each | {plain} | {recorded} |");
    }
}

/// Returns the times to the first byte and to the end of calls that follow one another.
fn stream_times(is_durable: bool, calls: usize) -> [Vec<Duration>; 2] {
    let rig = Rig::start(is_durable, 16, || std::thread::sleep(Duration::from_millis(5)));
    let mut connection = rig.gateway.connect();
    let mut time = |request: Vec<u8>| {
        let began = Instant::now();
        let mut reply = connection.write(request).read_head();
        reply.read_chunk(&mut connection.0).unwrap();
        let first_byte = began.elapsed();
        reply.read_body(&mut connection.0);
        assert!(reply.text().ends_with("[DONE]\n\n"));
        (first_byte, began.elapsed())
    };
    let (first, end) = (0..calls).map(|number| time(rig.request(number))).unzip();
    [first, end]
}

/// Opens every stream and reads all but its end, and then lets them all end at once.
fn peak_memory(is_durable: bool, kib: usize, streams: usize) -> usize {
    let gate = Gate::default();
    let held = gate.clone();
    let rig = Rig::start(is_durable, kib, move || held.wait());
    let open = |number| {
        let mut connection = rig.gateway.connect();
        let mut reply = connection.write(rig.request(number)).read_head();
        assert_eq!(reply.status(), 200);
        while reply.body.len() < kib * 1000 {
            reply.read_chunk(&mut connection.0).unwrap();
        }
        reply.body = Vec::new();
        (connection, reply)
    };
    let open: Vec<(Connection, Message)> = (0..streams).map(open).collect();
    gate.open();
    for (mut connection, mut reply) in open {
        reply.read_body(&mut connection.0);
        assert!(reply.text().ends_with("[DONE]\n\n"));
    }
    // The replies are written to the store after their clients have them.
    std::thread::sleep(Duration::from_secs(3));
    rig.peak_memory_mib()
}
