//! Where the database is and how to connect to it, read as libpq reads them.

pub mod address;
pub mod error;
pub mod libpq;
mod password_file;
pub mod tls;
mod url;
