//! Where the database is and how to connect to it, read as libpq reads them.

pub mod address;
pub mod error;
pub mod libpq;
pub mod tls;
