//! The gateway's sockets.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use tokio::net::{TcpListener, TcpSocket};

use crate::cli::args;
use crate::cli::exit::Failure;
use crate::gateway::listen::listener::{Listener, Listeners};

const ACCEPT_BACKLOG: u32 = 4096;

pub struct Bound {
    pub listeners: Listeners,
    pub address: SocketAddr,
    pub admin: Option<SocketAddr>,
    pub socket_file: Option<SocketFile>,
}

/// Removed when the gateway stops.
pub struct SocketFile(pub PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        // A gateway that started while this one drained has the path by now. If this fails, the
        // next one to start removes it.
        if is_stale_socket(&self.0) {
            let _ = std::fs::remove_file(&self.0);
        }
    }
}

pub fn bind(args: &args::Gateway) -> Result<Bound, Failure> {
    let tcp = on_tcp(SocketAddr::new(args.bind, args.port), "--port")?;
    let admin = args.admin.map(|address| on_tcp(address, "--admin")).transpose()?;
    let unix = args.socket.as_deref().map(|path| {
        on_unix(path).map_err(|error| {
            Failure::error(format!(
                "cannot listen on {}: {error}; choose another with --socket",
                path.display()
            ))
        })
    });
    Ok(Bound {
        address: tcp.local_addr()?,
        admin: admin.as_ref().map(TcpListener::local_addr).transpose()?,
        listeners: Listeners {
            agents: [Listener::Tcp(tcp)].into_iter().chain(unix.transpose()?).collect(),
            admin,
            dns: None,
        },
        socket_file: args.socket.clone().map(SocketFile),
    })
}

pub fn on_tcp(address: SocketAddr, flag: &str) -> Result<TcpListener, Failure> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(ACCEPT_BACKLOG)
    };
    bind().map_err(|error| {
        Failure::error(format!("cannot listen on {address}: {error}; choose another with {flag}"))
    })
}

#[cfg(unix)]
fn on_unix(path: &Path) -> std::io::Result<Listener> {
    if is_stale_socket(path) {
        std::fs::remove_file(path)?;
    }
    let socket = tokio::net::UnixSocket::new_stream()?;
    socket.bind(path)?;
    // Before it listens, so that nobody else gets in meanwhile.
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    socket.listen(ACCEPT_BACKLOG).map(Listener::Unix)
}

#[cfg(not(unix))]
fn on_unix(_: &Path) -> std::io::Result<Listener> {
    Err(std::io::Error::other("this system has no Unix sockets"))
}

/// Whether it is a socket, and one that nothing listens on.
#[cfg(unix)]
fn is_stale_socket(path: &Path) -> bool {
    use std::os::unix::fs::FileTypeExt;
    path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket())
        && std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused)
}

#[cfg(not(unix))]
fn is_stale_socket(_: &Path) -> bool {
    false
}
