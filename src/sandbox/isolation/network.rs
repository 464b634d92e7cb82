//! Sets up an isolated command's network, from inside its namespace. The only interface is loopback.
//! Upstreams' addresses are routed to it, so a connection to one arrives at a socket of the gateway.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;
use netlink_packet_core::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_REPLACE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{LinkFlags, LinkMessage};
use netlink_packet_route::route::{
    RouteAttribute, RouteHeader, RouteMessage, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use socket2::{Domain, Socket, Type};

use crate::policy::rules::transparent::{SHARED_ADDRESS, STAND_INS};

const LOOPBACK_INDEX: u32 = 1;
const ACCEPT_BACKLOG: i32 = 4096;

/// Brings loopback up, and routes to it `networks` and the addresses that the gateway's name server
/// hands out. Every other address is left with no route.
pub fn configure(networks: impl Iterator<Item = IpNet>) -> io::Result<()> {
    let mut link = LinkMessage::default();
    link.header.index = LOOPBACK_INDEX;
    link.header.flags = LinkFlags::Up;
    link.header.change_mask = LinkFlags::Up;
    ask_kernel(RouteNetlinkMessage::SetLink(link))?;

    // Loopback gets a second address, because with only 127.0.0.1 getaddrinfo (with AI_ADDRCONFIG)
    // concludes that the machine has no IPv4, and returns no IPv4 addresses.
    let mut address = AddressMessage::default();
    address.header.family = AddressFamily::Inet;
    address.header.prefix_len = 32;
    address.header.index = LOOPBACK_INDEX;
    address.attributes.push(AddressAttribute::Local(SHARED_ADDRESS.into()));
    ask_kernel(RouteNetlinkMessage::NewAddress(address))?;

    for network in networks.chain([STAND_INS.into()]) {
        if network.addr().is_loopback() {
            continue;
        }
        let routed = route_to_loopback(network);
        // The system may have no IPv6, so only a failure for IPv4 is an error.
        if network.addr().is_ipv4() {
            routed?;
        }
    }
    Ok(())
}

/// Makes every address in `network` count as an address of this machine.
fn route_to_loopback(network: IpNet) -> io::Result<()> {
    let mut route = RouteMessage::default();
    route.header = RouteHeader {
        address_family: if network.addr().is_ipv4() {
            AddressFamily::Inet
        } else {
            AddressFamily::Inet6
        },
        destination_prefix_length: network.prefix_len(),
        table: libc::RT_TABLE_LOCAL,
        scope: RouteScope::Host,
        kind: RouteType::Local,
        ..RouteHeader::default()
    };
    route.attributes = vec![
        RouteAttribute::Destination(network.addr().into()),
        RouteAttribute::Oif(LOOPBACK_INDEX),
    ];
    ask_kernel(RouteNetlinkMessage::NewRoute(route))
}

/// Sends one netlink request, and waits for the kernel to acknowledge it.
fn ask_kernel(request: RouteNetlinkMessage) -> io::Result<()> {
    let mut message = NetlinkMessage::from(request);
    message.header.flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);

    let socket = Socket::new(libc::AF_NETLINK.into(), Type::DGRAM, None)?;
    socket.send(&bytes)?;
    let mut reply = [0; 4096];
    let length = io::Read::read(&mut &socket, &mut reply)?;
    let reply = NetlinkMessage::<RouteNetlinkMessage>::deserialize(&reply[..length]);
    match reply.map_err(io::Error::other)?.payload {
        NetlinkPayload::Error(error) if error.code.is_some() => Err(error.to_io()),
        _ => Ok(()),
    }
}

/// Opens the proxy's port, which the command's proxy variables name.
pub fn proxy_listener(port: u16) -> io::Result<Socket> {
    listen(Ipv4Addr::LOCALHOST.into(), port)
}

/// Listens on `port` at every address that has a route, to catch connections meant for upstreams.
pub fn transparent_listener(port: u16) -> io::Result<Socket> {
    listen(Ipv6Addr::UNSPECIFIED.into(), port)
        .or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into(), port))
}

/// Opens the socket of the name server that the command's `/etc/resolv.conf` names.
pub fn dns_socket() -> io::Result<Socket> {
    bind((Ipv4Addr::LOCALHOST, 53).into(), Type::DGRAM)
}

fn listen(address: IpAddr, port: u16) -> io::Result<Socket> {
    let socket = bind((address, port).into(), Type::STREAM)?;
    socket.listen(ACCEPT_BACKLOG)?;
    Ok(socket)
}

fn bind(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
