//! The messages of SOCKS5 (RFC 1928) and of its password step (RFC 1929).

use std::net::IpAddr;

use super::host::{Endpoint, Host};

pub const VERSION: u8 = 5;
pub const LOGIN_VERSION: u8 = 1;
/// The longest message: a login with both parts full.
pub const MAX_MESSAGE_BYTES: usize = 513;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Anonymous = 0,
    Password = 2,
    NoneAcceptable = 0xff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Succeeded = 0,
    Failed = 1,
    NotAllowed = 2,
    HostUnreachable = 4,
    UnsupportedCommand = 7,
    UnsupportedAddress = 8,
}

impl Reply {
    /// The bound address is left empty: it would tell the client about the gateway's network.
    pub fn bytes(self) -> [u8; 10] {
        [VERSION, self as u8, 0, 1, 0, 0, 0, 0, 0, 0]
    }
}

/// Why bytes are not a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unread {
    #[error("it is cut short")]
    Partial,
    #[error("it has the wrong version")]
    Version,
    #[error("only CONNECT is carried, not BIND or UDP")]
    Command,
    #[error("its host or port is not valid")]
    Address,
}

impl Unread {
    pub fn reply(self) -> Reply {
        match self {
            Self::Partial | Self::Version => Reply::Failed,
            Self::Command => Reply::UnsupportedCommand,
            Self::Address => Reply::UnsupportedAddress,
        }
    }
}

/// Reads one message off the front of its argument.
pub type Parser<T> = fn(&mut &[u8]) -> Result<T, Unread>;

/// The method to go on with. A password is preferred, since its user name may name a run.
pub fn greeting(rest: &mut &[u8]) -> Result<Method, Unread> {
    expect(rest, VERSION)?;
    let offered = counted(rest)?;
    let mut known = [Method::Password, Method::Anonymous].into_iter();
    Ok(known.find(|method| offered.contains(&(*method as u8))).unwrap_or(Method::NoneAcceptable))
}

/// The user name and the password.
pub fn login(rest: &mut &[u8]) -> Result<[Vec<u8>; 2], Unread> {
    expect(rest, LOGIN_VERSION)?;
    Ok([counted(rest)?.into(), counted(rest)?.into()])
}

/// Where the client wants to connect.
pub fn request(rest: &mut &[u8]) -> Result<Endpoint, Unread> {
    expect(rest, VERSION)?;
    let [command, _reserved, kind] = take(rest)?;
    let address = |ip: IpAddr| Host::Ip(ip.to_canonical());
    let host = match kind {
        1 => Some(address(take::<4>(rest)?.into())),
        4 => Some(address(take::<16>(rest)?.into())),
        // Some clients send an IPv6 address as a name, with no brackets.
        3 => str::from_utf8(counted(rest)?)
            .ok()
            .and_then(|name| name.parse().ok().map(address).or_else(|| Host::parse(name))),
        _ => return Err(Unread::Address),
    };
    match (u16::from_be_bytes(take(rest)?), command, host) {
        (port @ 1.., 1, Some(host)) => Ok(Endpoint { host, port }),
        (_, 1, _) => Err(Unread::Address),
        _ => Err(Unread::Command),
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], Unread> {
    let (taken, after) = rest.split_first_chunk().ok_or(Unread::Partial)?;
    *rest = after;
    Ok(*taken)
}

fn expect(rest: &mut &[u8], version: u8) -> Result<(), Unread> {
    if take(rest)? == [version] { Ok(()) } else { Err(Unread::Version) }
}

/// Bytes behind their length.
fn counted<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], Unread> {
    let [length] = take(rest)?;
    rest.split_off(..usize::from(length)).ok_or(Unread::Partial)
}
