//! A relay between a gateway and its database, which a test can break.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Database;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Up,
    /// Connections are closed.
    Cut,
    /// Connections stay open, and whatever they carry is lost. They never work again.
    Silent,
    /// Each connection carries 400 KB a second.
    Slow,
    /// The next `COMMIT` reaches the database, and its sender hears nothing more.
    LosingCommit,
}

#[derive(Default)]
struct Shared {
    state: State,
    sockets: Vec<TcpStream>,
}

pub struct Link {
    pub url: String,
    shared: Arc<Mutex<Shared>>,
}

impl Link {
    pub fn to(database: &Database) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (near, far) = (listener.local_addr().unwrap(), database.address());
        let url = database.url().replace(&far.to_string(), &near.to_string());
        let link = Self { url: format!("{url}?sslmode=disable"), shared: Arc::default() };
        let shared = link.shared.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|client| drop(join(&shared, client, far)));
        });
        link
    }

    pub fn state(&self) -> State {
        self.shared.lock().unwrap().state
    }

    pub fn set(&self, state: State) {
        let mut shared = self.shared.lock().unwrap();
        shared.state = state;
        if state == State::Cut {
            shared.sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        }
    }
}

fn join(shared: &Arc<Mutex<Shared>>, client: TcpStream, far: SocketAddr) -> std::io::Result<()> {
    let mut known = shared.lock().unwrap();
    if known.state == State::Cut {
        return Ok(());
    }
    let server = TcpStream::connect(far)?;
    let is_broken = Arc::new(AtomicBool::new(false));
    for (from, to, is_outward) in [(&client, &server, true), (&server, &client, false)] {
        to.set_nodelay(true)?;
        let (from, to) = (from.try_clone()?, to.try_clone()?);
        let (shared, is_broken) = (shared.clone(), is_broken.clone());
        std::thread::spawn(move || carry(&shared, (from, to), is_outward, &is_broken));
    }
    known.sockets.retain(|socket| socket.peer_addr().is_ok());
    known.sockets.extend([client, server]);
    Ok(())
}

fn carry(
    shared: &Mutex<Shared>,
    (mut from, mut to): (TcpStream, TcpStream),
    is_outward: bool,
    is_broken: &AtomicBool,
) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let (bytes, mut known) = (&buffer[..count], shared.lock().unwrap());
        let is_commit = is_outward && bytes.ends_with(b"COMMIT\0");
        if known.state == State::LosingCommit && is_commit {
            known.state = State::Up;
            is_broken.store(true, Ordering::SeqCst);
            drop((from.shutdown(Shutdown::Both), to.write_all(bytes)));
            return;
        }
        is_broken.fetch_or(known.state == State::Silent, Ordering::SeqCst);
        let pause = Duration::from_micros(if known.state == State::Slow {
            count as u64 * 5 / 2
        } else {
            0
        });
        drop(known);
        std::thread::sleep(pause);
        if !is_broken.load(Ordering::SeqCst) && to.write_all(bytes).is_err() {
            break;
        }
    }
    if !is_broken.load(Ordering::SeqCst) {
        drop(to.shutdown(Shutdown::Both));
    }
}
