//! git's pkt-line framing. A packet starts with its own length, as four hexadecimal digits.

/// The packet that ends a list.
pub const FLUSH: &[u8] = b"0000";
const LENGTH_BYTES: usize = 4;
/// The most data that one packet holds.
pub const MAX_DATA_BYTES: usize = 65_516;

#[derive(Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    Data(&'a [u8]),
    Flush,
}

#[derive(Debug, PartialEq, Eq)]
pub enum PacketError {
    /// The rest of the packet has not arrived.
    Partial,
    Malformed,
}

/// Reads one packet from the front of `bytes`.
pub fn read<'a>(bytes: &mut &'a [u8]) -> Result<Packet<'a>, PacketError> {
    let (digits, rest) = bytes.split_first_chunk::<LENGTH_BYTES>().ok_or(PacketError::Partial)?;
    let mut length = [0; 2];
    hex::decode_to_slice(digits, &mut length).map_err(|_| PacketError::Malformed)?;
    let length = usize::from(u16::from_be_bytes(length));
    if length == 0 {
        *bytes = rest;
        return Ok(Packet::Flush);
    }
    let data_length = length.checked_sub(LENGTH_BYTES).ok_or(PacketError::Malformed)?;
    let (data, rest) = rest.split_at_checked(data_length).ok_or(PacketError::Partial)?;
    *bytes = rest;
    Ok(Packet::Data(data))
}

/// Appends one packet. Data beyond [`MAX_DATA_BYTES`] is left out.
pub fn write(out: &mut Vec<u8>, data: &[u8]) {
    let data = &data[..data.len().min(MAX_DATA_BYTES)];
    out.extend(format!("{:04x}", data.len() + LENGTH_BYTES).bytes());
    out.extend(data);
}
