//! Which addresses a server may listen on.
