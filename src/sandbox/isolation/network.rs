//! Sets up the command's network: loopback, the addresses that land on the gateway, and its sockets.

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

/// Every other address is left with no route.
pub fn configure(networks: impl Iterator<Item = IpNet>) -> io::Result<()> {
    let mut link = LinkMessage::default();
    link.header.index = LOOPBACK_INDEX;
    (link.header.flags, link.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
    ask_kernel(RouteNetlinkMessage::SetLink(link))?;

    // With only 127.0.0.1, getaddrinfo's AI_ADDRCONFIG takes the machine to have no IPv4.
    let mut address = AddressMessage::default();
    (address.header.family, address.header.prefix_len) = (AddressFamily::Inet, 32);
    address.header.index = LOOPBACK_INDEX;
    address.attributes.push(AddressAttribute::Local(SHARED_ADDRESS.into()));
    ask_kernel(RouteNetlinkMessage::NewAddress(address))?;

    for network in networks.chain([STAND_INS.into()]).filter(|it| !it.addr().is_loopback()) {
        // The system may have no IPv6.
        make_local(network)
            .or_else(|error| if network.addr().is_ipv6() { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

fn make_local(network: IpNet) -> io::Result<()> {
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

pub fn proxy(port: u16) -> io::Result<Socket> {
    listen(Ipv4Addr::LOCALHOST.into(), port)
}

/// At every address that has a route.
pub fn landing(port: u16) -> io::Result<Socket> {
    listen(Ipv6Addr::UNSPECIFIED.into(), port)
        .or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into(), port))
}

pub fn name_server() -> io::Result<Socket> {
    bind((Ipv4Addr::LOCALHOST, 53).into(), Type::DGRAM)
}

fn listen(address: IpAddr, port: u16) -> io::Result<Socket> {
    let socket = bind((address, port).into(), Type::STREAM)?;
    socket.listen(ACCEPT_BACKLOG).map(|()| socket)
}

fn bind(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into()).map(|()| socket)
}
